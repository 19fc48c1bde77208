use crate::limits::NAME_BYTES;

/// The end of a message about an unknown word: the nearest spelling or, if none is near and they are
/// few, all of them.
pub fn spelling_hint<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> String {
    let (known, word): (Vec<&str>, String) =
        (known.collect(), word.chars().take(NAME_BYTES).collect());
    match known
        .iter()
        .map(|known| (strsim::osa_distance(&word.to_lowercase(), &known.to_lowercase()), known))
        .min()
    {
        Some((..=2, nearest)) => format!("; did you mean {nearest:?}?"),
        _ if known.len() <= 16 => format!("; expected one of {}", known.join(", ")),
        _ => String::new(),
    }
}

/// serde's message, with the nearest right name if it is about an unknown one.
pub fn with_nearest_name(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let word = quoted
        .next()
        .filter(|_| message.contains("unknown field") || message.contains("unknown variant"));
    let hint = word.map(|word| spelling_hint(word, quoted)).filter(|hint| hint.ends_with('?'));
    format!("{message}{}", hint.unwrap_or_default())
}
