//! Tokens, policies and roles, in both directions. A body may be one that was read: Nomad's tools
//! send back every field.

use std::time::Duration;

use muster_proto::v1::*;
use muster_proto::{Error, format_duration, message, parse_duration};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::ToJson;
use super::decode::{Object, or_empty};

const NANOS_PER_MS: i128 = 1_000_000;

/// RFC 3339; `None` for 0.
pub fn time_text(unix_ms: u64) -> Option<String> {
    let time = OffsetDateTime::from_unix_timestamp_nanos(i128::from(unix_ms) * NANOS_PER_MS).ok();
    time.filter(|_| unix_ms > 0)?.format(&Rfc3339).ok()
}

impl ToJson for ServiceIdentity {
    fn to_json(&self) -> impl Serialize {
        json!({"ServiceName": self.service_name, "Namespace": self.namespace, "Regions": self.regions})
    }
}

fn token(token: &Token) -> Value {
    let ttl = token.expiration_time_ms.checked_sub(token.create_time_ms).filter(|&ms| ms > 0);
    json!({
        "AccessorID": token.accessor_id,
        "Name": token.name,
        "Type": if token.management { "management" } else { "client" },
        "Policies": token.policies,
        "Roles": token.roles.iter().map(|role| json!({"ID": role.id, "Name": role.name})).collect::<Value>(),
        "ServiceIdentities": token.service_identities.to_json(),
        "Global": token.global,
        "CreateTime": time_text(token.create_time_ms),
        "ExpirationTime": time_text(token.expiration_time_ms),
        "ExpirationTTL": ttl.map(Duration::from_millis).map(format_duration).unwrap_or_default(),
        "CreateIndex": token.create_index,
        "ModifyIndex": token.modify_index,
    })
}

impl ToJson for Token {
    fn to_json(&self) -> impl Serialize {
        token(self)
    }
}

impl ToJson for PutTokenResponse {
    fn to_json(&self) -> impl Serialize {
        let mut object = token(&self.token.clone().unwrap_or_default());
        if !self.secret.is_empty() {
            object["SecretID"] = json!(self.secret);
        }
        object
    }
}

fn policy_without_rules(policy: &Policy) -> Value {
    json!({
        "Name": policy.name,
        "Description": policy.description,
        "Regions": policy.regions,
        "CreateIndex": policy.create_index,
        "ModifyIndex": policy.modify_index,
    })
}

impl ToJson for Policy {
    fn to_json(&self) -> impl Serialize {
        let mut object = policy_without_rules(self);
        object["Rules"] = json!(self.rules);
        object
    }
}

/// A list of policies. It has no `Rules`, so that an entry which is sent back cannot empty them.
pub struct Unruled(pub Vec<Policy>);

impl ToJson for Unruled {
    fn to_json(&self) -> impl Serialize {
        self.0.iter().map(policy_without_rules).collect::<Value>()
    }
}

impl ToJson for PutPolicyResponse {
    fn to_json(&self) -> impl Serialize {
        self.policy.as_ref().map(ToJson::to_json)
    }
}

impl ToJson for Role {
    fn to_json(&self) -> impl Serialize {
        json!({
            "ID": self.id,
            "Name": self.name,
            "Description": self.description,
            "Policies": self.policies.iter().map(|name| json!({"Name": name})).collect::<Value>(),
            "ServiceIdentities": self.service_identities.to_json(),
            "CreateIndex": self.create_index,
            "ModifyIndex": self.modify_index,
        })
    }
}

impl ToJson for PutRoleResponse {
    fn to_json(&self) -> impl Serialize {
        self.role.as_ref().map(ToJson::to_json)
    }
}

impl ToJson for Explanation {
    fn to_json(&self) -> impl Serialize {
        json!({"Allowed": self.allowed, "Reasons": self.reasons})
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct BootstrapBody {
    pub(crate) bootstrap_secret: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
struct LinkBody {
    #[serde(rename = "ID")]
    id: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
struct IdentityBody {
    service_name: String,
    namespace: String,
    #[serde(deserialize_with = "or_empty")]
    regions: Vec<String>,
}

fn identities(bodies: Vec<Object<IdentityBody>>) -> Vec<ServiceIdentity> {
    let identity = |Object(IdentityBody { service_name, namespace, regions })| {
        message!(ServiceIdentity { service_name, namespace, regions })
    };
    bodies.into_iter().map(identity).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum TokenType {
    Client,
    Management,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct TokenBody {
    #[serde(rename = "AccessorID")]
    accessor_id: String,
    #[serde(rename = "SecretID")]
    secret: String,
    name: String,
    r#type: Option<TokenType>,
    #[serde(deserialize_with = "or_empty")]
    policies: Vec<String>,
    #[serde(deserialize_with = "or_empty")]
    roles: Vec<Object<LinkBody>>,
    #[serde(deserialize_with = "or_empty")]
    service_identities: Vec<Object<IdentityBody>>,
    global: bool,
    expiration_time: Option<String>,
    /// A duration, or Go's nanoseconds.
    #[serde(rename = "ExpirationTTL")]
    expiration_ttl: Value,
    modify_index: u64,
    #[serde(rename = "CreateIndex")]
    _create_index: IgnoredAny,
    #[serde(rename = "CreateTime")]
    _create_time: IgnoredAny,
    #[serde(rename = "Hash")]
    _hash: IgnoredAny,
}

impl TokenBody {
    /// An update replaces the whole token, so one that sent a name alone would take every right away.
    pub(crate) fn into_request(self, accessor_in_path: &str) -> Result<PutTokenRequest, Error> {
        let is_update = !accessor_in_path.is_empty() || !self.accessor_id.is_empty();
        if is_update && self.r#type.is_none() {
            return Err(Reason::Invalid
                .because("Type: is required in an update, which replaces the whole token"));
        }
        self.try_into()
    }
}

impl TryFrom<TokenBody> for PutTokenRequest {
    type Error = Error;

    fn try_from(body: TokenBody) -> Result<Self, Error> {
        let ttl = match &body.expiration_ttl {
            Value::Null => Ok(Duration::ZERO),
            Value::String(text) if text.is_empty() => Ok(Duration::ZERO),
            // It would read as zero, which is for ever.
            Value::String(text) if !text.starts_with('-') => parse_duration(text),
            other => other
                .as_u64()
                .map(Duration::from_nanos)
                .ok_or("expected a duration such as \"1h\"".into()),
        };
        let ttl =
            ttl.map_err(|cause| Reason::Invalid.because(format!("ExpirationTTL: {cause}")))?;
        let expiry =
            body.expiration_time.map(|text| OffsetDateTime::parse(&text, &Rfc3339)).transpose();
        let expiry = expiry.map_err(|_| {
            Reason::Invalid.because("ExpirationTime: expected a time such as 2030-01-31T12:00:00Z")
        })?;
        Ok(Self {
            accessor_id: body.accessor_id,
            secret: body.secret,
            name: body.name,
            management: matches!(body.r#type, Some(TokenType::Management)),
            policies: body.policies,
            roles: body
                .roles
                .into_iter()
                .map(|Object(LinkBody { id, name })| message!(RoleLink { id, name }))
                .collect(),
            service_identities: identities(body.service_identities),
            global: body.global,
            // Go spells "none" as the year 1. Any other time before 1970 is in the past.
            expiration_time_ms: expiry
                .filter(|time| time.year() > 1)
                .map_or(0, |time| (time.unix_timestamp_nanos() / NANOS_PER_MS).max(1) as u64),
            ttl_ms: ttl.as_nanos().div_ceil(NANOS_PER_MS as u128) as u64,
            if_index: Some(body.modify_index).filter(|&index| index > 0),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct PolicyBody {
    name: String,
    description: String,
    rules: Option<String>,
    #[serde(deserialize_with = "or_empty")]
    regions: Vec<String>,
    modify_index: u64,
    #[serde(rename = "JobACL", deserialize_with = "or_empty")]
    job_acl: std::collections::BTreeMap<String, String>,
    #[serde(rename = "CreateIndex")]
    _create_index: IgnoredAny,
    #[serde(rename = "Hash")]
    _hash: IgnoredAny,
    #[serde(rename = "RulesJSON")]
    _rules_json: IgnoredAny,
}

impl TryFrom<PolicyBody> for PutPolicyRequest {
    type Error = Error;

    fn try_from(
        PolicyBody { name, description, rules, regions, modify_index, job_acl, .. }: PolicyBody,
    ) -> Result<Self, Error> {
        if job_acl.values().any(|value| !value.is_empty()) {
            return Err(
                Reason::Invalid.because("JobACL: muster runs no jobs; give the policy to a token")
            );
        }
        let rules = rules.ok_or_else(|| Reason::Invalid.because("Rules: is required"))?;
        Ok(Self {
            name,
            description,
            rules,
            regions,
            if_index: Some(modify_index).filter(|&index| index > 0),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct RoleBody {
    #[serde(rename = "ID")]
    id: String,
    name: String,
    description: String,
    #[serde(deserialize_with = "or_empty")]
    policies: Vec<Object<LinkBody>>,
    #[serde(deserialize_with = "or_empty")]
    service_identities: Vec<Object<IdentityBody>>,
    modify_index: u64,
    #[serde(rename = "CreateIndex")]
    _create_index: IgnoredAny,
    #[serde(rename = "Hash")]
    _hash: IgnoredAny,
}

impl From<RoleBody> for PutRoleRequest {
    fn from(
        RoleBody { id, name, description, policies, service_identities, modify_index, .. }: RoleBody,
    ) -> Self {
        let (policies, service_identities) = (
            policies.into_iter().map(|link| link.0.name).collect(),
            identities(service_identities),
        );
        Self {
            id,
            name,
            description,
            policies,
            service_identities,
            if_index: Some(modify_index).filter(|&index| index > 0),
        }
    }
}
