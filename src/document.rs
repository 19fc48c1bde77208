//! A manifest, settings or a Compose file: from a user's file to JSON, and back to YAML.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use muster_client::Reason;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::UserMessageFormatter;

use crate::input::read_text;

/// A file that is named `*.json` is JSON, and any other is YAML.
pub(crate) fn read(path: &Path) -> Result<String> {
    let text = read_text(path)?;
    if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json")) {
        // `module show` begins with comments. Their lines stay, for the numbers in an error.
        let heading = text.lines().take_while(|line| line.starts_with('#')).count();
        return Ok("\n".repeat(heading) + text.splitn(heading + 1, '\n').nth(heading).unwrap_or(""));
    }
    let invalid = |error: serde_saphyr::Error| {
        let cause = error
            .without_snippet()
            .render_with_formatter(&UserMessageFormatter)
            .replace(char::is_control, " ");
        Reason::Invalid.because(format!("{} is not valid YAML: {cause}", path.display()))
    };
    Ok(from_yaml(&text).map_err(invalid)?.to_string())
}

pub(crate) fn to_yaml(document: &impl serde::Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(document)?)
}

/// A last `---` with nothing after it begins no second document.
fn without_empty_end(text: &str) -> &str {
    let is_blank = |line: &str| line.trim().is_empty() || line.trim().starts_with('#');
    match text.rsplit_once("\n---") {
        Some((before, after)) if after.lines().all(is_blank) => &text[..=before.len()],
        _ => text,
    }
}

/// Every scalar stays as it was typed, so that `UMASK: 022` and `VERSION: 1.10` reach a container
/// whole. The first reading finds out where the scalars are.
fn from_yaml(text: &str) -> Result<Value, serde_saphyr::Error> {
    let text = without_empty_end(text);
    let mut options = serde_saphyr::Options::default();
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    let shape: Value = serde_saphyr::from_str_with_options(text, options)?;
    serde_saphyr::with_deserializer_from_str(text, |yaml| AsTyped(&shape).deserialize(yaml))
}

struct AsTyped<'a>(&'a Value);

impl<'de> DeserializeSeed<'de> for AsTyped<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Value, D::Error> {
        match self.0 {
            Value::Null => IgnoredAny::deserialize(yaml).map(|_| Value::Null),
            Value::Array(_) | Value::Object(_) => yaml.deserialize_any(self),
            _ => String::deserialize(yaml).map(Value::String),
        }
    }
}

impl<'de> Visitor<'de> for AsTyped<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        (0..)
            .map_while(|at: usize| items.next_element_seed(AsTyped(&self.0[at])).transpose())
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = serde_json::Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = entries.next_value_seed(AsTyped(&self.0[&key]))?;
            object.insert(key, value);
        }
        Ok(object.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn yaml_keeps_each_scalar_as_it_was_typed() {
        let text = "a: &shared {UMASK: 022, VERSION: 1.10, ON: no, HEX: 0x1F, 80: .inf}\r\nb:\r\n  <<: *shared\r\nc: [22:22, ~, '']\r\nd:\r\n---\r\n# The end.";
        let shared =
            json!({"UMASK": "022", "VERSION": "1.10", "ON": "no", "HEX": "0x1F", "80": ".inf"});
        assert_eq!(
            from_yaml(text).unwrap(),
            json!({"a": shared, "b": shared, "c": ["22:22", null, ""], "d": null})
        );
    }

    #[test]
    fn yaml_that_could_be_read_two_ways_is_refused() {
        for text in ["a: 1\na: 2\n", "a: 1\n---\na: 2\n"] {
            assert!(from_yaml(text).is_err(), "{text}");
        }
    }
}
