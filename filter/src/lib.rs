//! The filter language of Nomad and Consul, on any type that names its fields.
//!
//! A filter is checked against the fields' types when it is parsed, so a mistake is reported even
//! if no row would reach it, and matching cannot fail. A tag or a map's key that a row
//! lacks is empty and nil, and equals, contains and matches nothing.

mod compile;
mod fields;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use muster_proto::Error;
use muster_proto::limits::FILTER_BYTES;
use muster_proto::v1::Reason;
use regex_lite::Regex;

pub use fields::boolean;

/// Asked now and then during long work. Once it has returned false, it always does.
pub type MayGoOn<'a> = &'a dyn Fn() -> bool;

/// A pattern's work grows with its size times that of the text. Even one row may take long.
const PATTERN_COST: usize = 512;
/// A filter that costs no more takes about as long as reading the rows does.
pub const PLAIN_COST: usize = 4;

/// What a filter can be applied to.
pub trait Row: Clone + 'static {
    const FIELDS: &[(&str, Subject<Self>)];
}

pub struct Filter<R> {
    condition: Condition<R>,
    cost: usize,
}

enum Condition<R> {
    Any(Vec<Self>),
    All(Vec<Self>),
    Not(Box<Self>),
    /// Holds for at least one element.
    Exists(Collection<R>, Box<Self>),
    Text(Text<R>, TextTest),
    /// The test has this result for at least one of the texts.
    ForSome(TextsOf<R>, TextTest, bool),
    Number(Number<R>, i128),
    Has(Collection<R>, String),
    IsEmpty(Collection<R>),
}

#[derive(Clone)]
pub enum Subject<R> {
    Text(Text<R>),
    Number(Number<R>),
    Collection(Collection<R>),
    /// One field of each object in a list. A test holds if it does for any of them.
    Each(TextsOf<R>),
}

type TextsOf<R> = fn(&R) -> Vec<&str>;
type ListOf<R> = fn(&R) -> &[String];
type MapOf<R> = fn(&R) -> &BTreeMap<String, String>;

#[derive(Clone)]
pub enum Collection<R> {
    List(ListOf<R>),
    Map(MapOf<R>),
}

#[derive(Clone)]
pub enum Text<R> {
    Field(fn(&R) -> &str),
    InList(ListOf<R>, usize),
    InMap(MapOf<R>, String),
    ElementKey,
    ElementValue,
}

#[derive(Clone)]
pub enum Number<R> {
    Field(fn(&R) -> u64),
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

impl<R: Row> Filter<R> {
    /// An empty text is no filter.
    pub fn parse_if_given(text: &str) -> Result<Option<Self>, Error> {
        (!text.is_empty()).then(|| Self::parse(text)).transpose()
    }

    fn parse(text: &str) -> Result<Self, Error> {
        let compiled = match text.len() {
            ..=FILTER_BYTES => syntax::parse(text).and_then(compile::compile),
            bytes => Err(format!("has {bytes} bytes, and the limit is {FILTER_BYTES}")),
        };
        let (condition, patterns) =
            compiled.map_err(|cause| Reason::Invalid.because(format!("filter: {cause}")))?;
        Ok(Self { condition, cost: 1 + text.len() / 64 + patterns * PATTERN_COST })
    }

    /// The result means nothing once `may_go_on` has said no.
    pub fn matches(&self, row: &R, may_go_on: MayGoOn) -> bool {
        may_go_on() && self.condition.holds(row, Element::default(), may_go_on)
    }

    /// About how many times the work of reading a row it takes to test one.
    pub fn cost(&self) -> usize {
        self.cost
    }

    pub fn is_costly(&self) -> bool {
        self.cost > PLAIN_COST
    }
}

impl<R> Condition<R> {
    fn holds(&self, row: &R, element: Element, may_go_on: MayGoOn) -> bool {
        let holds_at = |condition: &Self, element| condition.holds(row, element, may_go_on);
        match self {
            Self::Any(conditions) => conditions.iter().any(|part| holds_at(part, element)),
            Self::All(conditions) => conditions.iter().all(|part| holds_at(part, element)),
            Self::Not(condition) => !holds_at(condition, element),
            Self::Exists(Collection::List(list), body) => (0..)
                .zip(list(row))
                .any(|(position, value)| holds_at(body, Element { position, key: "", value })),
            Self::Exists(Collection::Map(map), body) => map(row)
                .iter()
                .any(|(key, value)| holds_at(body, Element { position: 0, key, value })),
            Self::ForSome(texts, test, result) => {
                texts(row).into_iter().any(|text| may_go_on() && test.holds(Some(text)) == *result)
            }
            Self::Text(_, TextTest::Matches(_)) if !may_go_on() => false,
            Self::Text(text, test) => test.holds(text.of(row, element)),
            Self::Number(Number::Field(field), number) => i128::from(field(row)) == *number,
            Self::Number(Number::ElementPosition, number) => {
                i128::from(element.position) == *number
            }
            Self::Has(Collection::List(list), value) => list(row).contains(value),
            Self::Has(Collection::Map(map), key) => map(row).contains_key(key),
            Self::IsEmpty(Collection::List(list)) => list(row).is_empty(),
            Self::IsEmpty(Collection::Map(map)) => map(row).is_empty(),
        }
    }
}

impl<R> Text<R> {
    fn of<'a>(&self, row: &'a R, element: Element<'a>) -> Option<&'a str> {
        match self {
            Self::Field(field) => Some(field(row)),
            Self::InList(list, position) => list(row).get(*position).map(String::as_str),
            Self::InMap(map, key) => map(row).get(key).map(String::as_str),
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
