//! Checks a value against a description of its shape, and gives it one spelling.

use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use super::forms::{Verdict, any_text, is_id, is_word, must};
use super::values::{Field, Fields};
use crate::Quoted;
use crate::check::Problems;
use crate::limits::ID_BYTES;

pub(super) enum Shape {
    Text(fn(&str) -> Verdict),
    Flag,
    Whole(RangeInclusive<i64>),
    /// It is stored as text, which every server spells alike.
    Decimal,
    /// A line, or a list of words.
    Command,
    /// A single item stands for a list of it.
    List(&'static Shape),
    /// Names with text, as an object or as a list of `NAME=VALUE`.
    Pairs(fn(&str) -> Verdict),
    Object(&'static [Key]),
    /// An object whose keys are ids. A list of ids stands for one with empty values.
    ById(&'static Shape),
    /// The function turns a short form into the long one, and leaves any other value alone.
    Shortened(fn(Value) -> Value, &'static Shape),
}

pub(super) struct Key {
    pub(super) name: &'static str,
    pub(super) shape: Shape,
    is_required: bool,
}

pub(super) const fn key(name: &'static str, shape: Shape) -> Key {
    Key { name, shape, is_required: false }
}

pub(super) const fn required(name: &'static str, shape: Shape) -> Key {
    Key { name, shape, is_required: true }
}

/// Takes `keys` out of `fields`. One that is wrong is left out.
pub(super) fn read_keys(
    fields: &mut Fields,
    keys: &'static [Key],
    problems: &mut Problems,
) -> Map<String, Value> {
    let read = |key: &Key| {
        let field = match key.is_required {
            true => fields.require(key.name, problems),
            false => fields.take(key.name),
        };
        Some((key.name.to_owned(), key.shape.read(field?, problems)?))
    };
    keys.iter().filter_map(read).collect()
}

pub(super) fn is_variable_name(name: &str) -> Verdict {
    let cause = "must be named with letters, digits and any of -_.";
    is_word(name, "-_.", ID_BYTES).then_some(()).ok_or(cause.into())
}

impl Shape {
    pub(super) fn read(&self, mut field: Field, problems: &mut Problems) -> Option<Value> {
        match self {
            Self::Text(check) => field.text(problems, check).map(Value::String),
            Self::Flag => {
                let text = field.text(problems, must(|text| flag(text).is_some(), "true or false"));
                flag(&text?).map(Value::Bool)
            }
            Self::Whole(range) => {
                let number = |text: &str| text.parse().ok().filter(|found| range.contains(found));
                let be = format!("a whole number from {} to {}", range.start(), range.end());
                number(&field.text(problems, must(|text| number(text).is_some(), &be))?)
                    .map(Value::from)
            }
            Self::Decimal => {
                if field.value.is_number() {
                    field.value = field.value.to_string().into();
                }
                let is_number =
                    |text: &str| text.parse().is_ok_and(|n: f64| (0.0..1e6).contains(&n));
                field.text(problems, must(is_number, "a number, such as 1.5")).map(Value::String)
            }
            Self::Command if field.value.is_array() => {
                Self::List(&Self::Text(any_text)).read(field, problems)
            }
            Self::Command => Self::Text(any_text).read(field, problems),
            Self::List(item) if field.value.is_array() => {
                let items = field.list(problems).into_iter();
                Some(items.filter_map(|own| item.read(own, problems)).collect())
            }
            Self::List(item) => Some(Value::Array(vec![item.read(field, problems)?])),
            Self::Pairs(check_name) => read_pairs(field, *check_name, problems),
            Self::Object(keys) => {
                let mut fields = field.object(problems)?;
                let object = read_keys(&mut fields, keys, problems);
                fields.finish(problems);
                let is_whole = |key: &Key| !key.is_required || object.contains_key(key.name);
                keys.iter().all(is_whole).then_some(object.into())
            }
            Self::ById(shape) => read_by_id(field, shape, problems),
            Self::Shortened(lengthen, shape) => {
                field.value = lengthen(field.value);
                shape.read(field, problems)
            }
        }
    }
}

/// Compose also takes the words of YAML 1.1.
pub(super) fn flag(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// As in Compose, the last of a list's entries for one name counts.
fn read_pairs(
    mut field: Field,
    check_name: fn(&str) -> Verdict,
    problems: &mut Problems,
) -> Option<Value> {
    if field.value.is_array() {
        let name = field.name.clone();
        let is_pair = must(|text| text.contains('='), "NAME=VALUE");
        let items = field.list(problems).into_iter();
        let texts: Vec<String> = items.filter_map(|item| item.text(problems, &is_pair)).collect();
        let value = texts.iter().filter_map(|text| text.split_once('=')).collect();
        field = Field { name, value };
    }
    let all = field.object(problems)?;
    let entry = |(name, field): (String, Field)| {
        if let Err(cause) = check_name(&name) {
            problems.invalid(&field.name, cause);
        }
        Some((name, field.text(problems, any_text)?))
    };
    Some(all.entries().filter_map(entry).collect())
}

fn read_by_id(mut field: Field, shape: &Shape, problems: &mut Problems) -> Option<Value> {
    if field.value.is_array() {
        let name = field.name.clone();
        let items = field.list(problems).into_iter();
        let ids = items.filter_map(|item| item.text(problems, any_text));
        field = Field { name, value: ids.map(|id| (id, Value::Null)).collect() };
    }
    let all = field.object(problems)?;
    let entry = |(id, mut field): (String, Field)| {
        if !is_id(&id) {
            let cause = format!("{} must be letters, digits and any of -_.", Quoted(&id));
            problems.invalid(&field.name, cause);
        }
        if field.value.is_null() {
            field.value = Map::new().into();
        }
        Some((id, shape.read(field, problems)?))
    };
    Some(all.entries().filter_map(entry).collect())
}
