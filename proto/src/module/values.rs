//! Taking a JSON document apart, in a way that goes on after a problem.

use std::fmt::{self, Display};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::check::Problems;
use crate::v1::Reason;
use crate::{Quoted, limits, spelling_hint};

/// One value, and the name that its problems go by.
pub(super) struct Field {
    pub(super) name: String,
    pub(super) value: Value,
}

/// An object, whose keys are taken one by one.
pub(super) struct Fields {
    /// What each key's name starts with.
    pub(super) prefix: String,
    left: Map<String, Value>,
    known: Vec<&'static str>,
}

impl Fields {
    pub(super) fn of_document(text: &str, name: &str, problems: &mut Problems) -> Option<Self> {
        let bytes = text.len();
        let limit = limits::DOCUMENT_BYTES;
        if bytes > limit {
            problems.add(
                Reason::TooLarge,
                name,
                format_args!("has {bytes} bytes, and the limit is {limit}"),
            );
            return None;
        }
        let parsed = serde_json::from_str(text).and_then(|Unrepeated| serde_json::from_str(text));
        let value = parsed
            .map_err(|error| problems.invalid(name, format_args!("is not valid JSON: {error}")))
            .ok()?;
        let fields = Field { name: name.into(), value }.object(problems)?;
        Some(Self { prefix: String::new(), ..fields })
    }

    /// `null` counts as absent, as Go and YAML write an empty list so.
    pub(super) fn take(&mut self, key: &'static str) -> Option<Field> {
        self.known.push(key);
        let value = self.left.remove(key).filter(|value| !value.is_null())?;
        Some(Field { name: format!("{}{key}", self.prefix), value })
    }

    pub(super) fn require(&mut self, key: &'static str, problems: &mut Problems) -> Option<Field> {
        let field = self.take(key);
        if field.is_none() {
            self.refuse(key, "is required", problems);
        }
        field
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.left.contains_key(key)
    }

    /// Returns whether it was there. No hint will propose it.
    pub(super) fn discard(&mut self, key: &str) -> bool {
        self.left.remove(key).is_some()
    }

    pub(super) fn refuse(&self, key: &str, cause: impl Display, problems: &mut Problems) {
        problems.invalid(format_args!("{}{key}", self.prefix), cause);
    }

    /// Refuses each key that was not asked for. As in Compose, one that starts with `x-` is the user's
    /// own, and mostly holds what YAML's aliases repeat.
    pub(super) fn finish(self, problems: &mut Problems) {
        for key in self.left.keys().filter(|key| !key.starts_with("x-")) {
            let hint = spelling_hint(key, self.known.iter().copied());
            self.refuse(
                &Quoted(key).to_string(),
                format_args!("is not a key here{hint}"),
                problems,
            );
        }
    }

    /// For an object whose keys are the user's.
    pub(super) fn entries(self) -> impl Iterator<Item = (String, Field)> {
        self.left.into_iter().map(move |(key, value)| {
            let name = format!("{}{}", self.prefix, Quoted(&key));
            (key, Field { name, value })
        })
    }
}

impl Field {
    pub(super) fn object(self, problems: &mut Problems) -> Option<Fields> {
        let Value::Object(left) = self.value else {
            problems.invalid(self.name, "must be an object of keys and values");
            return None;
        };
        Some(Fields { prefix: format!("{}.", self.name), left, known: Vec::new() })
    }

    pub(super) fn list(self, problems: &mut Problems) -> Vec<Self> {
        let limit = limits::DOCUMENT_ITEMS;
        match self.value {
            Value::Array(items) if items.len() <= limit => {
                let named = |(at, value)| Self { name: format!("{}[{at}]", self.name), value };
                return items.into_iter().enumerate().map(named).collect();
            }
            Value::Array(_) => {
                problems.invalid(self.name, format_args!("has more than {limit} items"))
            }
            _ => problems.invalid(self.name, "must be a list"),
        }
        Vec::new()
    }

    /// Text that passes `check`. A whole number or a boolean counts as its one spelling.
    pub(super) fn text(
        self,
        problems: &mut Problems,
        check: impl FnOnce(&str) -> Result<(), String>,
    ) -> Option<String> {
        let text = match self.value {
            Value::String(text) if text.contains('\0') => Err("holds a NUL character".into()),
            Value::String(text) => Ok(text),
            Value::Bool(truth) => Ok(truth.to_string()),
            Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
            _ => Err("must be text; put it in quotes".into()),
        };
        let checked = text.and_then(|text| check(&text).map(|()| text));
        checked.map_err(|cause| problems.invalid(self.name, cause)).ok()
    }
}

/// A document in which no object has a key twice. [`Value`] would keep the last and say nothing.
struct Unrepeated;

impl<'de> Deserialize<'de> for Unrepeated {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! any_scalar {
    ($($method:ident($($value:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Unrepeated {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    any_scalar!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self) = items.next_element()? {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut keys = std::collections::BTreeSet::new();
        while let Some((key, Self)) = entries.next_entry::<String, _>()? {
            if let Some(key) = keys.replace(key) {
                return Err(de::Error::custom(format_args!(
                    "the key {} is repeated",
                    Quoted(&key)
                )));
            }
        }
        Ok(self)
    }
}
