//! Access control: tokens, roles and policies, and the rights that they add up to.
//!
//! A policy is compiled once, by the leader, and stored that way. A caller's rights are then a few
//! lookups in the state, so there is no cache that could outlast a revocation. Every write is
//! authorized again in `apply`, by the state that it is about to change.

mod callers;
mod changes;
mod compile;
mod explain;
mod queries;
mod rights;
mod sharing;
#[cfg(test)]
mod tests;
mod vocabulary;
mod writes;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use muster_proto::namespace_or_default;
use muster_proto::v1::{Policy, Role, RoleLink, ServiceIdentity, Token};

pub(crate) use compile::compile;
pub use compile::policy_warnings;
pub use explain::ExplainAccess;
pub use queries::{GetPolicy, GetRole, GetToken, ListPolicies, ListRoles, ListTokens};
pub use rights::{Rights, Subject, Verb};
pub use sharing::GetRemoteToken;

use crate::State;
use crate::log::record::Content;
use crate::log::{PolicyRecord, TokenRecord};
use crate::state::FIRST_INDEX;
use callers::policy_names;
use rights::Compiled;

/// The policy of callers that present no secret.
const ANONYMOUS: &str = "anonymous";

struct StoredPolicy {
    policy: Policy,
    compiled: Arc<Compiled>,
}

struct StoredRole {
    role: Role,
    identities: Vec<Arc<Compiled>>,
}

struct StoredToken {
    /// Its roles have only their ids.
    token: Arc<Token>,
    secret_hash: Arc<[u8]>,
    identities: Vec<Arc<Compiled>>,
}

/// A secret's hash as numbers, so that the search which every request makes follows no pointers.
type SecretKey = [u128; 2];

/// `None` for what is not a hash, and so is the hash of no caller's secret.
fn secret_key(secret_hash: &[u8]) -> Option<SecretKey> {
    let (&[high, low], []) = secret_hash.as_chunks() else { return None };
    Some([high, low].map(u128::from_be_bytes))
}

#[derive(Clone)]
pub(crate) struct Access {
    policies: OrdMap<String, Arc<StoredPolicy>>,
    roles: OrdMap<String, Arc<StoredRole>>,
    role_id_by_name: OrdMap<String, String>,
    tokens: OrdMap<String, Arc<StoredToken>>,
    token_by_secret: OrdMap<SecretKey, Arc<StoredToken>>,
    accessors_by_expiry: OrdSet<(u64, String)>,
    pub(crate) index: u64,
    /// Of the last change that may have altered someone's rights. A new token alters none.
    pub(crate) rights_index: u64,
    /// 0 until the bootstrap.
    pub(crate) bootstrap_index: u64,
}

impl Default for Access {
    fn default() -> Self {
        let (policies, roles, role_id_by_name, tokens, token_by_secret, accessors_by_expiry) =
            Default::default();
        let index = FIRST_INDEX;
        let rights_index = FIRST_INDEX;
        let bootstrap_index = 0;
        Self {
            policies,
            roles,
            role_id_by_name,
            tokens,
            token_by_secret,
            accessors_by_expiry,
            index,
            rights_index,
            bootstrap_index,
        }
    }
}

fn compile_identities(identities: &[ServiceIdentity], holder: &str) -> Vec<Arc<Compiled>> {
    let compiled = |identity: &ServiceIdentity| {
        let namespace = namespace_or_default(&identity.namespace);
        let name = &identity.service_name;
        let origin = format!("service identity {name:?} in {namespace:?}{holder}");
        Arc::new(Compiled {
            origin,
            regions: identity.regions.clone(),
            rules: compile::ready_made(identity),
        })
    };
    identities.iter().map(compiled).collect()
}

impl Access {
    pub(crate) fn load_policy(&mut self, PolicyRecord { policy, rules }: PolicyRecord) {
        let policy = policy.unwrap_or_default();
        let compiled = Arc::new(Compiled {
            origin: format!("policy {:?}", policy.name),
            regions: policy.regions.clone(),
            rules,
        });
        self.policies.insert(policy.name.clone(), Arc::new(StoredPolicy { policy, compiled }));
    }

    pub(crate) fn load_role(&mut self, role: Role) {
        self.remove_role(&role.id);
        let identities =
            compile_identities(&role.service_identities, &format!(" of role {:?}", role.name));
        self.role_id_by_name.insert(role.name.clone(), role.id.clone());
        self.roles.insert(role.id.clone(), Arc::new(StoredRole { role, identities }));
    }

    pub(crate) fn load_token(&mut self, TokenRecord { token, secret_hash }: TokenRecord) {
        let token = Arc::new(token.unwrap_or_default());
        let accessor = token.accessor_id.clone();
        let identities = compile_identities(&token.service_identities, "");
        self.remove_token(&accessor);
        if token.expiration_time_ms > 0 {
            self.accessors_by_expiry.insert((token.expiration_time_ms, accessor.clone()));
        }
        let stored = Arc::new(StoredToken { token, secret_hash: secret_hash.into(), identities });
        if let Some(key) = secret_key(&stored.secret_hash) {
            self.token_by_secret.insert(key, stored.clone());
        }
        self.tokens.insert(accessor, stored);
    }

    fn remove_role(&mut self, id: &str) -> Option<()> {
        let stored = self.roles.remove(id)?;
        // In a secondary, another role may have come with that name first.
        if self.role_id_by_name.get(&stored.role.name).is_some_and(|holder| holder == id) {
            self.role_id_by_name.remove(&stored.role.name);
        }
        Some(())
    }

    fn remove_token(&mut self, accessor: &str) -> Option<()> {
        let stored = self.tokens.remove(accessor)?;
        self.accessors_by_expiry.remove(&(stored.token.expiration_time_ms, accessor.to_owned()));
        if let Some(key) = secret_key(&stored.secret_hash) {
            self.token_by_secret.remove(&key);
        }
        Some(())
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Content> {
        let policies = self.policies.values().map(|stored| Content::Policy(stored.record()));
        let roles = self.roles.values().map(|stored| Content::Role(stored.role.clone()));
        policies
            .chain(roles)
            .chain(self.tokens.values().map(|stored| Content::Token(stored.record())))
    }

    /// Of tokens, roles and policies.
    pub(crate) fn counts(&self) -> [usize; 3] {
        [self.tokens.len(), self.roles.len(), self.policies.len()]
    }

    pub(crate) fn has_secret(&self, secret_hash: &[u8]) -> bool {
        self.with_secret(secret_hash).is_some()
    }

    fn with_secret(&self, secret_hash: &[u8]) -> Option<&Arc<StoredToken>> {
        self.token_by_secret.get(&secret_key(secret_hash)?)
    }

    /// The token that restores stays, so that a backup neither locks its operator out nor opens
    /// the bootstrap to anyone.
    pub(crate) fn restore(&mut self, mut backup: Self, restorer: &Rights, index: u64) {
        if let Some(kept) = restorer.token().and_then(|token| self.tokens.get(&token.accessor_id)) {
            if let Some(twin) = backup.with_secret(&kept.secret_hash).cloned() {
                backup.remove_token(&twin.token.accessor_id);
            }
            backup.load_token(kept.record());
            backup.bootstrap_index = backup.bootstrap_index.max(self.bootstrap_index);
        }
        // A secondary's backup has tokens, and has seen no bootstrap.
        if backup.bootstrap_index == 0 && !backup.tokens.is_empty() {
            backup.bootstrap_index = index;
        }
        *self = Self { index, rights_index: index, ..backup };
    }

    fn role(&self, link: &RoleLink) -> Option<&StoredRole> {
        let id = if link.id.is_empty() { self.role_id_by_name.get(&link.name)? } else { &link.id };
        self.roles.get(id).map(|stored| &**stored)
    }

    /// With the present names of its roles, and without those that were deleted.
    fn shown(&self, token: &Token) -> Token {
        let mut shown = token.clone();
        shown.roles.retain_mut(|link| {
            self.role(link).map(|stored| link.name.clone_from(&stored.role.name)).is_some()
        });
        shown
    }
}

impl StoredPolicy {
    fn record(&self) -> PolicyRecord {
        PolicyRecord { policy: Some(self.policy.clone()), rules: self.compiled.rules.clone() }
    }
}

impl StoredToken {
    fn record(&self) -> TokenRecord {
        TokenRecord {
            token: Some(Token::clone(&self.token)),
            secret_hash: self.secret_hash.to_vec(),
        }
    }
}

impl State {
    pub fn is_bootstrapped(&self) -> bool {
        self.access.bootstrap_index > 0
    }

    /// The accessors of up to `room` tokens that had expired by that Unix time.
    pub fn tokens_expired_by(&self, unix_ms: u64, room: usize) -> Vec<String> {
        let expired = self.access.accessors_by_expiry.iter().take_while(|(at, _)| *at <= unix_ms);
        expired.take(room).map(|(_, accessor)| accessor.clone()).collect()
    }
}
