//! How a value gets its form in the HTTP API. The type that is serialized also gives the schema, so the
//! OpenAPI description cannot differ from the answers.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};
use serde_json::Value;

/// A value's form in the HTTP API.
pub trait ToJson {
    fn to_json(&self) -> impl Serialize + JsonSchema;
}

impl<T: ToJson> ToJson for Vec<T> {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        self.iter().map(ToJson::to_json).collect::<Vec<_>>()
    }
}

impl<T: ToJson> ToJson for Option<T> {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        self.as_ref().map(ToJson::to_json)
    }
}

impl ToJson for String {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        self
    }
}

impl ToJson for Value {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        self
    }
}

/// The form of a `T`, as a type that a field can name.
pub(crate) struct Json<'a, T>(pub(crate) &'a T);

impl<T> Json<'_, Vec<T>> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: ToJson> Serialize for Json<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.to_json().serialize(serializer)
    }
}

impl<'a, T: ToJson> JsonSchema for Json<'a, T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        schema_of_result(|value: &'a T| value.to_json(), generator)
    }
}

/// The type that `to_json` returns has no name, so it is inferred from a function that is never called.
fn schema_of_result<A, R: JsonSchema>(
    _: impl Fn(A) -> R,
    generator: &mut SchemaGenerator,
) -> Schema {
    generator.subschema_for::<R>()
}

/// Implements [`ToJson`] as an object with these keys, in this order, without building a tree.
macro_rules! object {
    ($type:ident, |$row:ident| { $($(#[$($how:tt)*])* $key:ident: $field_type:ty = $value:expr,)* }) => {
        impl $crate::json::ToJson for $type {
            fn to_json(&self) -> impl serde::Serialize + schemars::JsonSchema {
                // The schema is named after this type.
                #[derive(serde::Serialize, schemars::JsonSchema)]
                #[allow(non_snake_case)]
                struct $type<'a> {
                    $($(#[$($how)*])* $key: $field_type,)*
                    #[serde(skip)]
                    _borrowed: std::marker::PhantomData<&'a ()>,
                }
                let $row = self;
                $type { $($key: $value,)* _borrowed: std::marker::PhantomData }
            }
        }
    };
}

pub(crate) use object;
