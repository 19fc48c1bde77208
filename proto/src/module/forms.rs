//! What each kind of word in a manifest may look like.

use super::placeholders::placeholders;
use super::{Volume, path};
use crate::limits::MODULE_NAME_BYTES;
use crate::{Quoted, spelling_hint};

pub(super) type Verdict = Result<(), String>;

/// Whether it is letters, digits and `marks`, and starts with none of the marks but `_`.
pub(super) fn is_word(text: &str, marks: &str, max_bytes: usize) -> bool {
    text.len() <= max_bytes
        && text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

/// It names an identity, a directory and a Compose project.
pub fn is_module_name(name: &str) -> bool {
    is_word(name, "-", MODULE_NAME_BYTES) && !name.contains(|c: char| c.is_ascii_uppercase())
}

/// Of a resource, an access or a named volume.
pub fn is_id(id: &str) -> bool {
    is_word(id, "-_.", MODULE_NAME_BYTES)
}

/// Whether a host's tools would take it for the name of an account.
pub fn is_host_account(name: &str) -> bool {
    is_word(name, "-_.@", MODULE_NAME_BYTES) && !name.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn must(is_sound: impl Fn(&str) -> bool, be: &str) -> impl Fn(&str) -> Verdict {
    move |text| is_sound(text).then_some(()).ok_or_else(|| format!("{} must be {be}", Quoted(text)))
}

pub(super) fn any_text(_: &str) -> Verdict {
    Ok(())
}

pub(super) fn one_of<'a>(words: &'a [&str]) -> impl Fn(&str) -> Verdict {
    move |text| {
        if words.contains(&text) {
            Ok(())
        } else {
            Err(format!("cannot be {}{}", Quoted(text), spelling_hint(text, words.iter().copied())))
        }
    }
}

/// `None` if it starts with neither a placeholder nor a slash.
fn check_place(place: &str) -> Option<Verdict> {
    match placeholders(place).next().filter(|(span, ..)| span.start == 0) {
        Some((span, ..)) if span.end == place.len() => Some(Ok(())),
        Some((span, ..)) if place[span.end..].starts_with('/') => {
            Some(path::check(&place[span.end..]))
        }
        _ => place.starts_with('/').then(|| path::check(place)),
    }
}

pub(super) fn check_host_path(text: &str) -> Verdict {
    let be = "an absolute path, or start with ${dir:ID} or ${access:ID}";
    check_place(text).unwrap_or_else(|| must(|_| false, be)(text))
}

pub(super) fn check_volume(text: &str) -> Verdict {
    let volume = Volume::parse(text).ok_or_else(|| {
        format!("{} must be SOURCE:TARGET, such as ${{dir:config}}:/config", Quoted(text))
    })?;
    let Volume { source, target, .. } = volume;
    let sources = "${dir:ID}, ${access:ID}, an absolute path or the name of a volume";
    check_place(source)
        .unwrap_or_else(|| must(is_id, sources)(source))
        .map_err(|cause| format!("its source {cause}"))?;
    check_place(target)
        .unwrap_or_else(|| path::check(target))
        .map_err(|cause| format!("its target {cause}"))?;
    let known: &[&str] = match is_id(source) {
        true => &["ro", "rw", "z", "Z", "nocopy"],
        false => &["ro", "rw", "z", "Z", "rslave", "slave"],
    };
    volume.options().try_for_each(one_of(known)).map_err(|cause| format!("its option {cause}"))
}
