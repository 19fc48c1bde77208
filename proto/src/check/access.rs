//! A policy's rules are checked where they are compiled.

use super::catalog::SERVICE_NAME_BYTES;
use super::{Check, Problems};
use crate::limits::{DESCRIPTION_BYTES, LINKS, NAME_BYTES, POLICY_BYTES};
use crate::v1::*;
use crate::{Quoted, is_plain_name, namespace_or_default};

/// The end of the year 9999, past which a time has no spelling.
const LATEST_MS: u64 = 253_402_300_799_000;
const LONGEST_TTL_MS: u64 = 100 * 365 * 24 * 3_600_000;

impl Problems {
    /// Checks each of a list that is short enough.
    fn each<T>(&mut self, field: &str, items: &[T], check: impl Fn(&mut Self, String, &T)) {
        if items.len() > LINKS {
            return self.invalid(
                field,
                format_args!("has {} entries, and the limit is {LINKS}", items.len()),
            );
        }
        for (at, item) in items.iter().enumerate() {
            check(self, format!("{field}[{at}]"), item);
        }
    }

    fn policy_names(&mut self, names: &[String]) {
        self.each("Policies", names, |problems, field, name| {
            problems.label(field, name, NAME_BYTES)
        });
    }

    fn regions(&mut self, field: &str, regions: &[String]) {
        self.each(field, regions, |problems, field, region| {
            if !is_plain_name(region) {
                problems.invalid(field, format_args!("{} is no region's name", Quoted(region)));
            }
        });
    }

    fn service_identities(&mut self, identities: &[ServiceIdentity]) {
        self.each("ServiceIdentities", identities, |problems, field, identity| {
            problems.label(
                format_args!("{field}.ServiceName"),
                &identity.service_name,
                SERVICE_NAME_BYTES,
            );
            problems.label(
                format_args!("{field}.Namespace"),
                namespace_or_default(&identity.namespace),
                NAME_BYTES,
            );
            problems.regions(&format!("{field}.Regions"), &identity.regions);
        });
    }

    /// A fast hash protects only a secret that cannot be guessed. No message may show it.
    fn token_secret(&mut self, field: &str, secret: &str) {
        let is_group = |(group, length): (&str, usize)| {
            group.len() == length && group.bytes().all(|b| b.is_ascii_hexdigit())
        };
        let is_uuid = secret.len() == 36 && secret.split('-').zip([8, 4, 4, 4, 12]).all(is_group);
        if !secret.is_empty() && !is_uuid {
            self.invalid(field, "must be a random UUID, or be left out");
        }
    }
}

impl Check for BootstrapRequest {
    fn check(&self, problems: &mut Problems) {
        problems.token_secret("BootstrapSecret", &self.secret);
    }
}

impl Check for PutTokenRequest {
    fn check(&self, problems: &mut Problems) {
        problems.plain_text("AccessorID", &self.accessor_id, NAME_BYTES);
        problems.token_secret("SecretID", &self.secret);
        problems.plain_text("Name", &self.name, DESCRIPTION_BYTES);
        problems.policy_names(&self.policies);
        problems.each("Roles", &self.roles, |problems, field, role| {
            problems.plain_text(
                &field,
                if role.id.is_empty() { &role.name } else { &role.id },
                NAME_BYTES,
            );
        });
        problems.service_identities(&self.service_identities);
        let has_rights = self.policies.len() + self.roles.len() + self.service_identities.len() > 0;
        if self.management && has_rights {
            problems.invalid(
                "Type",
                "a management token may do everything, and \
                 takes no policy, role or service identity",
            );
        } else if !self.management && !has_rights && self.accessor_id.is_empty() {
            problems
                .invalid("Policies", "a client token needs a policy, a role or a service identity");
        }
        if self.ttl_ms != 0 && !(1000..=LONGEST_TTL_MS).contains(&self.ttl_ms) {
            problems.invalid("ExpirationTTL", "must be from one second to a hundred years");
        }
        if self.expiration_time_ms > LATEST_MS {
            problems.invalid("ExpirationTime", "is after the year 9999");
        }
    }
}

impl Check for PutPolicyRequest {
    fn check(&self, problems: &mut Problems) {
        problems.label("Name", &self.name, NAME_BYTES);
        problems.description(&self.description);
        problems.regions("Regions", &self.regions);
        if self.rules.len() > POLICY_BYTES {
            problems.add(
                Reason::TooLarge,
                "Rules",
                format_args!("are longer than {POLICY_BYTES} bytes; split the policy"),
            );
        }
    }
}

impl Check for PutRoleRequest {
    fn check(&self, problems: &mut Problems) {
        problems.plain_text("ID", &self.id, NAME_BYTES);
        problems.label("Name", &self.name, NAME_BYTES);
        problems.description(&self.description);
        problems.policy_names(&self.policies);
        problems.service_identities(&self.service_identities);
    }
}
