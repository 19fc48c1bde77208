//! Initializers, and what they hold.

use muster_proto::v1::*;
use muster_proto::{Error, message};
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::time_text;
use super::answers::duration;
use super::decode::{Ignored, Millis, Object, agreed, decode, or_empty};
use super::to_json::{Json, object};

#[derive(Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Service,
    Module,
}

impl From<Kind> for i32 {
    fn from(kind: Kind) -> Self {
        (if kind == Kind::Module { ObjectKind::Module } else { ObjectKind::Service }).into()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
struct RuleBody {
    #[serde(deserialize_with = "or_empty")]
    kinds: Vec<String>,
    #[serde(deserialize_with = "or_empty")]
    namespaces: Vec<String>,
    #[serde(deserialize_with = "or_empty")]
    names: Vec<String>,
}

impl From<Object<RuleBody>> for InitializerRule {
    /// A kind that is unknown stays so, for the check to report with the rest.
    fn from(Object(RuleBody { kinds, namespaces, names }): Object<RuleBody>) -> Self {
        let numbers = |name: &String| {
            let named = [ObjectKind::Service, ObjectKind::Module]
                .into_iter()
                .filter(|kind| name == "*" || name == kind.name());
            Some(named.map(i32::from).collect::<Vec<_>>())
                .filter(|all| !all.is_empty())
                .unwrap_or(vec![-1])
        };
        message!(InitializerRule {
            kinds: kinds.iter().flat_map(numbers).collect(),
            namespaces,
            names
        })
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnTimeoutBody {
    #[default]
    #[serde(alias = "")]
    Fail,
    Ignore,
}

/// One that was read can be sent back.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct InitializerBody {
    name: Option<String>,
    rules: Vec<Object<RuleBody>>,
    order: i32,
    timeout: Option<Millis>,
    on_timeout: OnTimeoutBody,
    #[serde(rename = "CreateIndex")]
    _create_index: Ignored,
    #[serde(rename = "ModifyIndex")]
    _modify_index: Ignored,
}

impl InitializerBody {
    pub(crate) fn named(self, name: String) -> Result<PutInitializerRequest, Error> {
        let name = agreed("Name", name, &self.name.unwrap_or_default())?;
        let initializer = message!(Initializer {
            name,
            rules: self.rules.into_iter().map(Into::into).collect(),
            order: self.order,
            timeout_ms: self.timeout.map_or(0, |timeout| timeout.0),
            on_timeout: (if matches!(self.on_timeout, OnTimeoutBody::Ignore) {
                OnTimeout::Ignore
            } else {
                OnTimeout::Fail
            })
            .into(),
        });
        Ok(PutInitializerRequest { initializer: Some(initializer) })
    }
}

/// Reads a file that holds the body of `PUT /v1/initializer/NAME`.
pub fn initializer_from_file(bytes: &[u8], name: &str) -> Result<Initializer, Error> {
    Ok(decode::<InitializerBody>(bytes)?.named(name.into())?.initializer.unwrap_or_default())
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(crate) struct CompleteBody {
    kind: Kind,
    namespace: Option<String>,
    #[serde(rename = "ID")]
    id: String,
    failure: Option<String>,
    modify_index: Option<u64>,
}

impl CompleteBody {
    pub(crate) fn by(self, initializer: String, default_namespace: String) -> CompleteRequest {
        CompleteRequest {
            initializer,
            kind: self.kind.into(),
            namespace: self.namespace.filter(|own| !own.is_empty()).unwrap_or(default_namespace),
            id: self.id,
            failure: self.failure.unwrap_or_default(),
            modify_index: self.modify_index.unwrap_or(0),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(super) struct ListBody {
    #[serde(deserialize_with = "or_empty")]
    pending: Vec<Object<PendingBody>>,
    #[serde(rename = "Result")]
    _result: Ignored,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct PendingBody {
    name: String,
}

impl From<ListBody> for Initializers {
    fn from(list: ListBody) -> Self {
        Self::of(list.pending.into_iter().map(|Object(one)| one.name))
    }
}

object!(InitializerRule, |rule| {
    Kinds: Vec<&'a str> = rule.kinds().map(ObjectKind::name).collect(),
    Namespaces: &'a [String] = &rule.namespaces,
    Names: &'a [String] = &rule.names,
});

object!(Initializer, |initializer| {
    Name: &'a str = &initializer.name,
    Rules: Json<'a, Vec<InitializerRule>> = Json(&initializer.rules),
    Order: i32 = initializer.order,
    Timeout: String = duration(initializer.timeout_ms),
    OnTimeout: &'a str = initializer.on_timeout().name(),
    CreateIndex: u64 = initializer.create_index,
    ModifyIndex: u64 = initializer.modify_index,
});

object!(Held, |held| {
    Kind: &'a str = held.kind().name(),
    Namespace: &'a str = &held.namespace,
    ID: &'a str = &held.id,
    Name: &'a str = &held.name,
    Initializers: Json<'a, Option<Initializers>> = Json(&held.initializers),
    CreateTime: Option<String> = time_text(held.create_time_ms),
    ModifyIndex: u64 = held.modify_index,
});

object!(HeldObject, |object| {
    #[serde(flatten)]
    Held: Option<Json<'a, Held>> = object.held.as_ref().map(Json),
    Service: Json<'a, Option<Instance>> = Json(&object.instance),
    Module: Json<'a, Option<Module>> = Json(&object.module),
});

object!(RegisterInstancesResponse, |registered| {
    Index: u64 = registered.index,
    #[serde(skip_serializing_if = "Option::is_none")]
    HeldCount: Option<u32> = Some(registered.held_count).filter(|&count| count > 0),
    #[serde(skip_serializing_if = "Json::is_empty")]
    Held: Json<'a, Vec<Held>> = Json(&registered.held),
});
