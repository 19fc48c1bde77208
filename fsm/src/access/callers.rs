//! From a secret to its holder, and to the holder's rights.

use std::sync::Arc;

use muster_proto::v1::Token;

use super::rights::{Compiled, Holder};
use super::{ANONYMOUS, Access, Rights, StoredRole, StoredToken};
use crate::State;
use crate::command::hash;
use crate::log::AuthContext;

/// The token's own, and those of its roles, each once. They need not exist.
pub(super) fn policy_names<'a>(token: &'a Token, roles: &[&'a StoredRole]) -> Vec<&'a String> {
    let of_roles = roles.iter().flat_map(|stored| &stored.role.policies);
    let mut names: Vec<_> = token.policies.iter().chain(of_roles).collect();
    names.sort_unstable();
    names.dedup();
    names
}

impl Access {
    pub(super) fn roles_of(&self, token: &Token) -> Vec<&StoredRole> {
        token.roles.iter().filter_map(|link| self.role(link)).collect()
    }

    /// Each once, whatever its regions.
    pub(super) fn sources(&self, stored: &StoredToken) -> Vec<Arc<Compiled>> {
        let roles = self.roles_of(&stored.token);
        let names = policy_names(&stored.token, &roles).into_iter();
        let policies = names.filter_map(|name| Some(&self.policies.get(name)?.compiled));
        let of_roles = roles.iter().flat_map(|role| &role.identities);
        policies.chain(of_roles).chain(&stored.identities).cloned().collect()
    }

    pub(super) fn rights_of(
        &self,
        stored: Option<&StoredToken>,
        auth_context: &AuthContext,
    ) -> Rights {
        let (holder, mut sources) = match stored {
            Some(stored)
                if (1..=auth_context.unix_ms).contains(&stored.token.expiration_time_ms) =>
            {
                (Holder::Expired(stored.token.clone()), Vec::new())
            }
            Some(stored) if stored.token.global && auth_context.denies_global_tokens => {
                (Holder::Suspended(stored.token.clone()), Vec::new())
            }
            Some(stored) => (Holder::Token(stored.token.clone()), self.sources(stored)),
            None => (
                Holder::Anonymous,
                self.policies
                    .get(ANONYMOUS)
                    .map(|stored| stored.compiled.clone())
                    .into_iter()
                    .collect(),
            ),
        };
        sources.retain(|source| source.counts_in(&auth_context.region));
        Rights { sources, ..Rights::bare(holder) }
    }
}

impl Compiled {
    pub(super) fn counts_in(&self, region: &str) -> bool {
        self.regions.is_empty() || self.regions.iter().any(|own| own == region)
    }
}

impl State {
    /// Without an `auth_context`, access control is off.
    pub fn rights(&self, credential: &str, auth_context: Option<&AuthContext>) -> Rights {
        auth_context.map_or(Rights::UNCHECKED, |auth_context| {
            self.rights_by_hash(&hash(credential), auth_context)
        })
    }

    pub(crate) fn rights_by_hash(
        &self,
        credential_hash: &[u8],
        auth_context: &AuthContext,
    ) -> Rights {
        let rights = self.rights_of_holder(credential_hash, auth_context);
        Rights { bootstrap_reset_index: auth_context.bootstrap_reset_index, ..rights }
    }

    fn rights_of_holder(&self, credential_hash: &[u8], auth_context: &AuthContext) -> Rights {
        let token = self.access.with_secret(credential_hash);
        if token.is_some() || credential_hash.is_empty() {
            return self.access.rights_of(token.map(|stored| &**stored), auth_context);
        }
        match self.nodes.with_secret(credential_hash) {
            Some(id) => Rights::bare(Holder::Node(id.clone())),
            None => self
                .rights_of_remote_token(credential_hash, auth_context)
                .unwrap_or(Rights::bare(Holder::Unknown)),
        }
    }

    /// Whether it is a token's or a node's here.
    pub fn knows_secret(&self, credential: &str) -> bool {
        let hash = hash(credential);
        self.access.has_secret(&hash) || self.nodes.with_secret(&hash).is_some()
    }

    /// Whether it is the secret of what no other region knows.
    pub fn is_local_secret(&self, credential: &str) -> bool {
        self.is_node_secret(credential)
            || self.access.with_secret(&hash(credential)).is_some_and(|stored| !stored.token.global)
    }

    pub fn is_node_secret(&self, credential: &str) -> bool {
        self.nodes.with_secret(&hash(credential)).is_some()
    }
}
