//! Patterns in which `*` stands for any text.

/// If it matches, how many characters the pattern spells out. One without `*` is closer than any with.
pub(crate) fn by_glob(pattern: &str, text: &str) -> Option<usize> {
    if pattern == "*" {
        return Some(0);
    }
    let Some((start, rest)) = pattern.split_once('*') else {
        return (pattern == text).then_some(usize::MAX);
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inside = text.strip_prefix(start)?.strip_suffix(end)?;
    middle.split('*').try_fold(inside, |left, part| Some(left.split_once(part)?.1))?;
    Some(pattern.bytes().filter(|&byte| byte != b'*').count())
}
