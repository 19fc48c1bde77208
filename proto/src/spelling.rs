use crate::limits::NAME_BYTES;

/// The end of a message about an unknown word: the nearest spelling or, if none is near and they are
/// few, all of them.
pub fn spelling_hint<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> String {
    let (known, word): (Vec<&str>, String) =
        (known.collect(), word.chars().take(NAME_BYTES).collect());
    match known.iter().map(|known| (strsim::osa_distance(&word, known), known)).min() {
        Some((..=2, nearest)) => format!("; did you mean {nearest:?}?"),
        _ if known.len() <= 16 => format!("; expected one of {}", known.join(", ")),
        _ => String::new(),
    }
}
