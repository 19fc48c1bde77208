//! Policies, roles and global tokens, as regions share them.

use muster_proto::v1::Policy;
use muster_proto::{Error, message};

use super::{Access, Rights, policy_names};
use crate::log::record::Content;
use crate::log::{AuthContext, PolicyRecord, RemoteToken, SharedKind};
use crate::region::keys_after;
use crate::step::Step;
use crate::{Query, State, Topic};

impl Access {
    fn is_global(&self, accessor: &str) -> bool {
        self.tokens.get(accessor).is_some_and(|stored| stored.token.global)
    }

    pub(crate) fn shared_keys(
        &self,
        kind: SharedKind,
        after: &str,
    ) -> Box<dyn Iterator<Item = &str> + '_> {
        match kind {
            SharedKind::Policy => keys_after(&self.policies, after),
            SharedKind::Role => keys_after(&self.roles, after),
            _ => Box::new(
                keys_after(&self.tokens, after).filter(|accessor| self.is_global(accessor)),
            ),
        }
    }

    pub(crate) fn shared_record(&self, kind: SharedKind, key: &str) -> Option<Content> {
        Some(match kind {
            SharedKind::Policy => Content::Policy(self.policies.get(key)?.record()),
            SharedKind::Role => Content::Role(self.roles.get(key)?.role.clone()),
            _ => {
                Content::Token(self.tokens.get(key).filter(|stored| stored.token.global)?.record())
            }
        })
    }

    pub(crate) fn mirror(
        &mut self,
        kind: SharedKind,
        key: &str,
        in_primary: Option<Content>,
        step: &mut Step,
    ) -> Result<(), String> {
        match (kind, in_primary) {
            (_, Some(Content::Policy(record))) => self.load_policy(record),
            (_, Some(Content::Role(role))) => self.load_role(role),
            (_, Some(Content::Token(record))) => {
                // A global one with that secret has been deleted, which another batch is yet to say.
                match self.with_secret(&record.secret_hash).map(|twin| twin.token.clone()) {
                    Some(twin) if !twin.global => {
                        return Err("has the secret of a local token here".into());
                    }
                    twin => {
                        twin.and_then(|twin| self.remove_token(&twin.accessor_id));
                    }
                }
                self.load_token(record)
            }
            (SharedKind::Policy, _) => {
                self.policies.remove(key);
            }
            (SharedKind::Role, _) => {
                self.remove_role(key);
            }
            _ => {
                self.remove_token(key);
            }
        }
        self.note_change(kind, key, true, step);
        Ok(())
    }

    /// What a secondary restores: its own shared records, and the backup's local tokens.
    pub(crate) fn with_local_tokens_of(&self, backup: &Self) -> Self {
        let mut merged = self.clone();
        for accessor in self.tokens.keys().filter(|accessor| !self.is_global(accessor)) {
            merged.remove_token(accessor);
        }
        for stored in backup.tokens.values().filter(|stored| !stored.token.global) {
            if !merged.has_secret(&stored.secret_hash) {
                merged.load_token(stored.record());
            }
        }
        merged
    }
}

impl State {
    pub fn has_local_token(&self, accessor: &str) -> bool {
        self.access.tokens.contains_key(accessor) && !self.access.is_global(accessor)
    }

    /// `None` unless the `AuthContext` brings the token with this secret, and replication has yet to
    /// reach the state that it was read from.
    pub(super) fn rights_of_remote_token(
        &self,
        credential_hash: &[u8],
        auth_context: &AuthContext,
    ) -> Option<Rights> {
        let RemoteToken { index, token, roles, policies } = auth_context.remote_token.clone()?;
        self.secondary().filter(|secondary| secondary.index_of_rights() < index)?;
        let mut brought = Access::default();
        for record in policies {
            brought.load_policy(record);
        }
        for role in roles {
            brought.load_role(role);
        }
        brought.load_token(token?);
        Some(Rights {
            primary_index: Some(index),
            ..brought.rights_of(Some(brought.with_secret(credential_hash)?), auth_context)
        })
    }
}

/// The caller's own token, if it is a global one, for a region that lacks it.
pub struct GetRemoteToken;

impl Query for GetRemoteToken {
    type Answer = Option<RemoteToken>;

    fn authorize(&self, _: &State, _: &Rights) -> Result<(), Error> {
        Ok(())
    }

    fn topic(&self) -> Topic {
        Topic::Access
    }

    fn index(&self, state: &State) -> u64 {
        state.access.index
    }

    fn answer(&self, state: &State, rights: &Rights) -> Option<RemoteToken> {
        let access = &state.access;
        let token = rights.token().filter(|token| token.global)?;
        let roles = access.roles_of(token);
        let policies = policy_names(token, &roles)
            .into_iter()
            .filter_map(|name| access.policies.get(name))
            .map(|stored| {
                let policy = message!(Policy {
                    name: stored.policy.name.clone(),
                    regions: stored.policy.regions.clone()
                });
                PolicyRecord { policy: Some(policy), rules: stored.compiled.rules.clone() }
            });
        Some(RemoteToken {
            index: access.index,
            token: Some(access.tokens.get(&token.accessor_id)?.record()),
            policies: policies.collect(),
            roles: roles.iter().map(|stored| stored.role.clone()).collect(),
        })
    }
}
