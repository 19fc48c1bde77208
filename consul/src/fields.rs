//! Reads an object as Consul does: its keys match in any case and with or without underscores, and
//! `null` means absent.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use muster_proto::v1::{CheckStatus, Reason};
use muster_proto::{Error, Quoted, decode_text, parse_duration, spelling_hint};
use serde_json::Value;

use crate::request::invalid;

pub(crate) struct Fields {
    /// It stands before a key in a message.
    prefix: String,
    /// Each key as it was written, with its value.
    left: Vec<(String, Value)>,
    /// The keys that were asked for, for a hint at a misspelt one.
    known: Vec<&'static str>,
}

fn is_key(written: &str, key: &str) -> bool {
    let letters = written.bytes().filter(|byte| *byte != b'_');
    letters
        .map(|byte| byte.to_ascii_lowercase())
        .eq(key.bytes().map(|byte| byte.to_ascii_lowercase()))
}

/// Clients send each field of their types, and give those that are unset the type's zero.
fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Bool(true) => false,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => matches!(text.as_str(), "" | "0" | "0s" | "false"),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_unset),
    }
}

pub(crate) fn parse_body(body: &[u8]) -> Result<Value, Error> {
    let text =
        decode_text(body).ok_or_else(|| Reason::Invalid.because("the body is not UTF-8 text"))?;
    serde_json::from_str(&text).map_err(|error| invalid("Request decode failed", error))
}

pub(crate) fn status_named(field: &str, text: &str) -> Result<CheckStatus, Error> {
    let all = [CheckStatus::Passing, CheckStatus::Warning, CheckStatus::Critical];
    all.into_iter().find(|status| status.name() == text).ok_or_else(|| {
        invalid(field, format_args!("{} is none of passing, warning and critical", Quoted(text)))
    })
}

impl Fields {
    pub(crate) fn of_body(body: &[u8]) -> Result<Self, Error> {
        Self::new("", parse_body(body)?)
    }

    /// `name` is empty for a whole document.
    pub(crate) fn new(name: &str, value: Value) -> Result<Self, Error> {
        let prefix = if name.is_empty() { String::new() } else { format!("{name}.") };
        match value {
            Value::Object(fields) => {
                Ok(Self { prefix, left: fields.into_iter().collect(), known: Vec::new() })
            }
            _ => Err(invalid(if name.is_empty() { "the body" } else { name }, "must be an object")),
        }
    }

    pub(crate) fn is_unset(&self) -> bool {
        self.left.iter().all(|(_, value)| is_unset(value))
    }

    pub(crate) fn refusal(&self, key: &str, cause: impl Display) -> Error {
        invalid(&format!("{}{key}", self.prefix), cause)
    }

    fn take(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        let position = self.left.iter().position(|(written, _)| is_key(written, key))?;
        Some(self.left.swap_remove(position).1).filter(|value| !value.is_null())
    }

    fn scalar(&self, key: &str, value: Value) -> Result<String, Error> {
        match value {
            Value::String(text) => Ok(text),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(self.refusal(key, "must be text")),
        }
    }

    /// Empty if it is absent.
    pub(crate) fn text(&mut self, key: &'static str) -> Result<String, Error> {
        self.take(key).map_or(Ok(String::new()), |value| self.scalar(key, value))
    }

    pub(crate) fn given(&mut self, key: &'static str) -> Result<Option<String>, Error> {
        Ok(Some(self.text(key)?).filter(|text| !text.is_empty()))
    }

    pub(crate) fn required(&mut self, key: &'static str) -> Result<String, Error> {
        self.given(key)?.ok_or_else(|| self.refusal(key, "is required"))
    }

    pub(crate) fn flag(&mut self, key: &'static str) -> Result<bool, Error> {
        let given = self.given(key)?.map_or(Ok(false), |text| text.parse());
        given.map_err(|_| self.refusal(key, "must be true or false"))
    }

    pub(crate) fn number<T: TryFrom<u64>>(
        &mut self,
        key: &'static str,
    ) -> Result<Option<T>, Error> {
        let Some(text) = self.given(key)? else { return Ok(None) };
        let number = text.parse::<u64>().ok().and_then(|number| number.try_into().ok());
        let cause = format_args!("{} is not a whole number in range", Quoted(&text));
        number.map(Some).ok_or_else(|| self.refusal(key, cause))
    }

    /// A number counts nanoseconds, as in Go. Zero stands for none.
    pub(crate) fn duration(&mut self, key: &'static str) -> Result<Option<Duration>, Error> {
        let duration = match self.take(key) {
            Some(Value::Number(number)) => number.as_u64().map(Duration::from_nanos),
            Some(Value::String(text)) if text.is_empty() => None,
            Some(value) => {
                let text = self.scalar(key, value)?;
                Some(parse_duration(&text).map_err(|cause| self.refusal(key, cause))?)
            }
            None => None,
        };
        Ok(duration.filter(|duration| !duration.is_zero()))
    }

    pub(crate) fn status(&mut self, key: &'static str) -> Result<Option<CheckStatus>, Error> {
        let field = format!("{}{key}", self.prefix);
        self.given(key)?.map(|text| status_named(&field, &text)).transpose()
    }

    pub(crate) fn texts(&mut self, key: &'static str) -> Result<Vec<String>, Error> {
        self.texts_if_given(key).map(Option::unwrap_or_default)
    }

    pub(crate) fn texts_if_given(
        &mut self,
        key: &'static str,
    ) -> Result<Option<Vec<String>>, Error> {
        match self.take(key) {
            Some(Value::Array(items)) => {
                items.into_iter().map(|item| self.scalar(key, item).map(Some)).collect()
            }
            Some(_) => Err(self.refusal(key, "must be a list")),
            None => Ok(None),
        }
    }

    /// A header may have a list of values, which are joined as HTTP joins them.
    pub(crate) fn map(&mut self, key: &'static str) -> Result<BTreeMap<String, String>, Error> {
        let Some(Self { left, .. }) = self.object(key)? else { return Ok(BTreeMap::new()) };
        let entry = |(name, value)| {
            let values = match value {
                Value::Array(values) => values,
                Value::Null => Vec::new(),
                value => vec![value],
            };
            let texts: Result<Vec<_>, _> =
                values.into_iter().map(|own| self.scalar(key, own)).collect();
            Ok((name, texts?.join(", ")))
        };
        left.into_iter().map(entry).collect()
    }

    pub(crate) fn object(&mut self, key: &'static str) -> Result<Option<Self>, Error> {
        let name = format!("{}{key}", self.prefix);
        self.take(key).map(|value| Self::new(&name, value)).transpose()
    }

    /// A single object stands for a list of it. One in which nothing is set is left out.
    pub(crate) fn objects(&mut self, key: &'static str) -> Result<Vec<Self>, Error> {
        let name = format!("{}{key}", self.prefix);
        let mut all = match self.take(key) {
            Some(Value::Array(items)) => {
                let read = |(at, item)| Self::new(&format!("{name}[{at}]"), item);
                items.into_iter().enumerate().map(read).collect::<Result<_, _>>()?
            }
            value => Vec::from_iter(value.map(|value| Self::new(&name, value)).transpose()?),
        };
        all.retain(|object| !object.is_unset());
        Ok(all)
    }

    /// For fields that a client has read and sends back, and that the cluster sets itself.
    pub(crate) fn skip(&mut self, keys: &[&'static str]) {
        for key in keys {
            self.take(key);
        }
    }

    /// Refuses each of `keys` that is set.
    pub(crate) fn refuse(&mut self, keys: &[&'static str], cause: &str) -> Result<(), Error> {
        for key in keys {
            if self.take(key).is_some_and(|value| !is_unset(&value)) {
                return Err(self.refusal(key, cause));
            }
        }
        Ok(())
    }

    /// Refuses a key that nobody has asked for.
    pub(crate) fn finish(self) -> Result<(), Error> {
        let Some((written, _)) = self.left.first() else { return Ok(()) };
        let name = format!("{}{written}", self.prefix);
        let cause = if self.known.iter().any(|key| is_key(written, key)) {
            "occurs twice".to_owned()
        } else {
            let hint = spelling_hint(&written.replace('_', ""), self.known.into_iter());
            format!("is not a field that muster takes{hint}")
        };
        Err(Reason::Invalid.because(format!("{} {cause}", Quoted(&name))))
    }
}
