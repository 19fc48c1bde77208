//! Tokens, policies and roles in answers.

use muster_proto::v1::*;
use schemars::JsonSchema;
use serde::Serialize;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::answers::duration;
use super::to_json::{Json, ToJson, object};

pub(super) const NANOS_PER_MS: i128 = 1_000_000;

/// RFC 3339; `None` for 0.
pub fn time_text(unix_ms: u64) -> Option<String> {
    let time = OffsetDateTime::from_unix_timestamp_nanos(i128::from(unix_ms) * NANOS_PER_MS).ok();
    time.filter(|_| unix_ms > 0)?.format(&Rfc3339).ok()
}

/// Nomad lists some names as objects.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Named<'a> {
    name: &'a str,
}

impl<'a> Named<'a> {
    pub(super) fn all(names: &'a [String]) -> Vec<Self> {
        names.iter().map(|name| Self { name }).collect()
    }
}

object!(ServiceIdentity, |identity| {
    ServiceName: &'a str = &identity.service_name,
    Namespace: &'a str = &identity.namespace,
    Regions: &'a [String] = &identity.regions,
});

object!(RoleLink, |role| {
    ID: &'a str = &role.id,
    Name: &'a str = &role.name,
});

object!(Token, |token| {
    AccessorID: &'a str = &token.accessor_id,
    Name: &'a str = &token.name,
    Type: &'a str = if token.management { "management" } else { "client" },
    Policies: &'a [String] = &token.policies,
    Roles: Json<'a, Vec<RoleLink>> = Json(&token.roles),
    ServiceIdentities: Json<'a, Vec<ServiceIdentity>> = Json(&token.service_identities),
    Global: bool = token.global,
    CreateTime: Option<String> = time_text(token.create_time_ms),
    ExpirationTime: Option<String> = time_text(token.expiration_time_ms),
    ExpirationTTL: String = duration(token.expiration_time_ms.saturating_sub(token.create_time_ms)),
    CreateIndex: u64 = token.create_index,
    ModifyIndex: u64 = token.modify_index,
});

object!(PutTokenResponse, |stored| {
    #[serde(flatten)]
    Token: Option<Json<'a, Token>> = stored.token.as_ref().map(Json),
    #[serde(skip_serializing_if = "str::is_empty")]
    SecretID: &'a str = &stored.secret,
});

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
struct PolicySummary<'a> {
    name: &'a str,
    description: &'a str,
    regions: &'a [String],
    create_index: u64,
    modify_index: u64,
}

impl<'a> From<&'a Policy> for PolicySummary<'a> {
    fn from(policy: &'a Policy) -> Self {
        let &Policy { ref name, ref description, ref regions, create_index, modify_index, .. } =
            policy;
        Self { name, description, regions, create_index, modify_index }
    }
}

object!(Policy, |policy| {
    #[serde(flatten)]
    Summary: PolicySummary<'a> = policy.into(),
    Rules: &'a str = &policy.rules,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    Warnings: &'a [String] = &policy.warnings,
});

/// A list of policies. It has no `Rules`, so that an entry which is sent back cannot empty them.
pub struct WithoutRules(pub Vec<Policy>);

impl ToJson for WithoutRules {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        self.0.iter().map(PolicySummary::from).collect::<Vec<_>>()
    }
}

impl ToJson for PutPolicyResponse {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        self.policy.to_json()
    }
}

object!(Role, |role| {
    ID: &'a str = &role.id,
    Name: &'a str = &role.name,
    Description: &'a str = &role.description,
    Policies: Vec<Named<'a>> = Named::all(&role.policies),
    ServiceIdentities: Json<'a, Vec<ServiceIdentity>> = Json(&role.service_identities),
    CreateIndex: u64 = role.create_index,
    ModifyIndex: u64 = role.modify_index,
});

impl ToJson for PutRoleResponse {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        self.role.to_json()
    }
}

object!(Explanation, |explanation| {
    Allowed: bool = explanation.allowed,
    Reasons: &'a [String] = &explanation.reasons,
});
