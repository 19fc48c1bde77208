//! Tokens, policies and roles in answers.

use std::time::Duration;

use muster_proto::format_duration;
use muster_proto::v1::*;
use serde::Serialize;
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::answers::ToJson;

pub(super) const NANOS_PER_MS: i128 = 1_000_000;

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
        if !self.warnings.is_empty() {
            object["Warnings"] = json!(self.warnings);
        }
        object
    }
}

/// A list of policies. It has no `Rules`, so that an entry which is sent back cannot empty them.
pub struct WithoutRules(pub Vec<Policy>);

impl ToJson for WithoutRules {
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
