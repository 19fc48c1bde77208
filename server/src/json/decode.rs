//! From bytes to a request's body, with errors that name the field.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use muster_proto::v1::Reason;
use muster_proto::{Error, parse_duration};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

const MESSAGE_CHARS: usize = 400;

pub(crate) fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    muster_proto::decode_text(bytes)
        .ok_or_else(|| Reason::Invalid.because("the body is not UTF-8 text; save it as UTF-8"))
}

/// An empty body is an empty object.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    parse(&text(bytes)?)
}

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let text = match text.trim_start().chars().next() {
        None => "{}",
        Some('{') => text,

        Some(first) => {
            let message = format!("the body must be a JSON object, and it starts with {first:?}");
            return Err(Reason::Invalid.because(message));
        }
    };
    serde_json::from_str(text).map_err(|error| {
        // Tracking the path is slow, so only a failure pays for it.
        let again =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let path = again.err().filter(|_| error.is_data()).map(|error| error.path().to_string());
        let subject = path.unwrap_or_else(|| "the body is not valid JSON".into());
        let subject = if subject == "." { "the body" } else { &subject };
        Reason::Invalid.because(one_line(&format!("{subject}: {error}")))
    })
}

/// serde's messages quote the input as it is.
pub(super) fn one_line(message: &str) -> String {
    let message = muster_proto::with_nearest_name(message);
    let shown = message.chars().take(MESSAGE_CHARS);
    shown.map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// Go writes an empty list or map as `null`.
pub(super) fn or_empty<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// A `T` that was written as an object. serde would also fill it from an array, by position.
#[derive(JsonSchema)]
#[schemars(inline, with = "T", bound = "T: JsonSchema", description = "")]
pub(super) struct Object<T>(pub(super) T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor(PhantomData))
    }
}

struct ObjectVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ObjectVisitor<T> {
    type Value = Object<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Object<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(fields)).map(Object)
    }
}

/// A value that should be a number or a short text. An array is refused unread, since two bytes of it
/// would decode to 32.
#[derive(Default)]
pub(super) struct Scalar(pub(super) Value);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor).map(Self)
    }
}

struct ScalarVisitor;

macro_rules! visit_as_value {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl Visitor<'_> for ScalarVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number or a text")
    }

    visit_as_value!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Scalar")]
pub(super) struct Millis(pub(super) u64);

impl TryFrom<Scalar> for Millis {
    type Error = String;

    fn try_from(Scalar(value): Scalar) -> Result<Self, String> {
        match value.as_str() {
            Some("") => Ok(Self(0)),
            Some(text) if text.starts_with('-') => Err("must not be negative".into()),
            // Rounded up, since zero would mean for ever.
            Some(text) => Ok(Self(parse_duration(text)?.as_nanos().div_ceil(1_000_000) as u64)),
            None => Err(format!("must be a duration in quotes, such as \"30s\", not {value}")),
        }
    }
}

/// A whole number of `BITS` bits, whose errors speak of its range and not of a Rust type.
#[derive(Default, Clone, Copy, Deserialize)]
#[serde(try_from = "Scalar")]
pub(super) struct Number<const BITS: u32>(pub(super) u32);

impl<const BITS: u32> TryFrom<Scalar> for Number<BITS> {
    type Error = String;

    fn try_from(Scalar(value): Scalar) -> Result<Self, String> {
        let max = u32::MAX >> (32 - BITS);
        let number = value.as_u64().and_then(|n| u32::try_from(n).ok()).filter(|&n| n <= max);
        number
            .map(Self)
            .ok_or_else(|| format!("must be a whole number from 0 to {max}, not {value}"))
    }
}

/// A field of an answer, which is accepted so that the answer can be sent back.
#[derive(Default, Deserialize)]
pub(super) struct Ignored(IgnoredAny);

/// Gives the schema of a type that is decoded by hand.
macro_rules! described_as {
    ($type:ty, $schema:tt) => {
        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

described_as!(Ignored, {"description": "It is ignored, so that an answer can be sent back."});
described_as!(Scalar, {"type": ["string", "integer", "null"]});
described_as!(Millis, {"type": "string", "description": "A duration.", "examples": ["30s"]});
described_as!(Number<16>, {"type": "integer", "minimum": 0, "maximum": u16::MAX});
described_as!(Number<32>, {"type": "integer", "minimum": 0, "maximum": u32::MAX});

/// What the path names, which the body may repeat.
pub(crate) fn agreed(field: &str, in_path: String, in_body: &str) -> Result<String, Error> {
    if in_body.is_empty() || in_body == in_path {
        Ok(in_path)
    } else {
        Err(Reason::Invalid.because(format!("{field}: differs from the one in the path")))
    }
}
