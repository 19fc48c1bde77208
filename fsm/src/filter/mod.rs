//! Nomad's filter language, on instances.
//!
//! A filter is checked against the fields' types when it is parsed, so a mistake is reported even
//! if no instance would reach it, and matching cannot fail. A tag or a `Meta` key that an instance
//! lacks is empty and nil, and equals, contains and matches nothing.

mod compile;
mod syntax;
#[cfg(test)]
mod tests;

use muster_proto::Error;
use muster_proto::limits::FILTER_BYTES;
use muster_proto::v1::{Instance, Reason};
use regex_lite::Regex;

/// A pattern's work grows with its size times that of the text.
const PATTERN_COST: usize = 64;

pub(crate) struct Filter {
    condition: Condition,
    cost: usize,
}

enum Condition {
    Any(Vec<Condition>),
    All(Vec<Condition>),
    Not(Box<Condition>),
    /// Holds for at least one element.
    Exists(Collection, Box<Condition>),
    Text(Text, TextTest),
    Number(Number, i128),
    Has(Collection, String),
    IsEmpty(Collection),
}

#[derive(Clone, Copy)]
enum Collection {
    Tags,
    Meta,
}

#[derive(Clone)]
enum Text {
    Field(fn(&Instance) -> &str),
    Tag(usize),
    Meta(String),
    ElementKey,
    ElementValue,
}

#[derive(Clone, Copy)]
enum Number {
    Field(fn(&Instance) -> u64),
    ElementPosition,
}

enum TextTest {
    Equals(String),
    Contains(String),
    Matches(Regex),
    IsEmpty,
    IsAbsent,
}

/// The element that the enclosing `any` or `all` is at.
#[derive(Clone, Copy, Default)]
struct Element<'a> {
    position: u64,
    key: &'a str,
    value: &'a str,
}

impl Filter {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let compiled = match text.len() {
            ..=FILTER_BYTES => syntax::parse(text).and_then(compile::compile),
            bytes => Err(format!("has {bytes} bytes, and the limit is {FILTER_BYTES}")),
        };
        let (condition, patterns) =
            compiled.map_err(|cause| Reason::Invalid.because(format!("filter: {cause}")))?;
        Ok(Self { condition, cost: 1 + text.len() / 64 + patterns * PATTERN_COST })
    }

    pub(crate) fn matches(&self, instance: &Instance) -> bool {
        self.condition.holds(instance, Element::default())
    }

    /// About how many times the work of reading a row it takes to test one.
    pub(crate) fn cost(&self) -> usize {
        self.cost
    }
}

impl Condition {
    fn holds(&self, row: &Instance, element: Element) -> bool {
        match self {
            Self::Any(conditions) => conditions.iter().any(|c| c.holds(row, element)),
            Self::All(conditions) => conditions.iter().all(|c| c.holds(row, element)),
            Self::Not(condition) => !condition.holds(row, element),
            Self::Exists(Collection::Tags, body) => (0..)
                .zip(&row.tags)
                .any(|(position, value)| body.holds(row, Element { position, key: "", value })),
            Self::Exists(Collection::Meta, body) => row
                .meta
                .iter()
                .any(|(key, value)| body.holds(row, Element { position: 0, key, value })),
            Self::Text(text, test) => test.holds(text.of(row, element)),
            Self::Number(Number::Field(field), number) => i128::from(field(row)) == *number,
            Self::Number(Number::ElementPosition, number) => {
                i128::from(element.position) == *number
            }
            Self::Has(Collection::Tags, tag) => row.tags.contains(tag),
            Self::Has(Collection::Meta, key) => row.meta.contains_key(key),
            Self::IsEmpty(Collection::Tags) => row.tags.is_empty(),
            Self::IsEmpty(Collection::Meta) => row.meta.is_empty(),
        }
    }
}

impl Text {
    fn of<'a>(&self, row: &'a Instance, element: Element<'a>) -> Option<&'a str> {
        match self {
            Self::Field(field) => Some(field(row)),
            Self::Tag(position) => row.tags.get(*position).map(String::as_str),
            Self::Meta(key) => row.meta.get(key).map(String::as_str),
            Self::ElementKey => Some(element.key),
            Self::ElementValue => Some(element.value),
        }
    }
}

impl TextTest {
    fn holds(&self, text: Option<&str>) -> bool {
        match self {
            Self::Equals(value) => text == Some(value),
            Self::Contains(part) => text.is_some_and(|text| text.contains(part)),
            Self::Matches(pattern) => text.is_some_and(|text| pattern.is_match(text)),
            Self::IsEmpty => text.is_none_or(str::is_empty),
            Self::IsAbsent => text.is_none(),
        }
    }
}
