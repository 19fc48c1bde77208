//! The bodies that write tokens, policies and roles. One may be an answer that was read: Nomad's tools
//! send back every field.

use std::time::Duration;

use muster_proto::v1::*;
use muster_proto::{Error, message, parse_duration};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::access::NANOS_PER_MS;
use super::decode::{Ignored, Object, Scalar, or_empty};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct BootstrapBody {
    pub(crate) bootstrap_secret: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
struct LinkBody {
    #[serde(rename = "ID")]
    id: String,
    name: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
struct ServiceIdentityBody {
    service_name: String,
    namespace: String,
    #[serde(deserialize_with = "or_empty")]
    regions: Vec<String>,
}

fn identities(bodies: Vec<Object<ServiceIdentityBody>>) -> Vec<ServiceIdentity> {
    let identity = |Object(ServiceIdentityBody { service_name, namespace, regions })| {
        message!(ServiceIdentity { service_name, namespace, regions })
    };
    bodies.into_iter().map(identity).collect()
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TokenType {
    Client,
    Management,
}

#[derive(Default, Deserialize, JsonSchema)]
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
    service_identities: Vec<Object<ServiceIdentityBody>>,
    global: bool,
    expiration_time: Option<String>,
    /// A duration, or Go's nanoseconds.
    #[serde(rename = "ExpirationTTL")]
    expiration_ttl: Scalar,
    modify_index: u64,
    #[serde(rename = "CreateIndex")]
    _create_index: Ignored,
    #[serde(rename = "CreateTime")]
    _create_time: Ignored,
    #[serde(rename = "Hash")]
    _hash: Ignored,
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
        let ttl = match &body.expiration_ttl.0 {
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

#[derive(Default, Deserialize, JsonSchema)]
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
    _create_index: Ignored,
    #[serde(rename = "Hash")]
    _hash: Ignored,
    #[serde(rename = "RulesJSON")]
    _rules_json: Ignored,
    #[serde(rename = "Warnings")]
    _warnings: Ignored,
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

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct RoleBody {
    #[serde(rename = "ID")]
    id: String,
    name: String,
    description: String,
    #[serde(deserialize_with = "or_empty")]
    policies: Vec<Object<LinkBody>>,
    #[serde(deserialize_with = "or_empty")]
    service_identities: Vec<Object<ServiceIdentityBody>>,
    modify_index: u64,
    #[serde(rename = "CreateIndex")]
    _create_index: Ignored,
    #[serde(rename = "Hash")]
    _hash: Ignored,
}

impl From<RoleBody> for PutRoleRequest {
    fn from(
        RoleBody { id, name, description, policies, service_identities, modify_index, .. }: RoleBody,
    ) -> Self {
        let policies = policies.into_iter().map(|link| link.0.name).collect();
        let service_identities = identities(service_identities);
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
