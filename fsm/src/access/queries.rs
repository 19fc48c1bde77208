//! Reads of tokens, roles and policies. None holds a secret or its hash.

use muster_proto::v1::{Policy, Role, RoleLink, Token};
use muster_proto::{Error, message};

use super::rights::Holder;
use super::rights::disabled;
use super::{ANONYMOUS, Access, Rights, policy_names};
use crate::{Query, State, Topic};

/// A query of these tables. Any change to the tables may change its answer, and the answer depends
/// on who asks. It is public only because [`Query`] shows its `Answer`.
pub trait AccessQuery: Send + Sync + 'static {
    type Answer: Send + 'static;

    /// Whether a caller without a management token may ask.
    fn is_allowed(&self, state: &State, rights: &Rights) -> bool;

    fn build_answer(&self, state: &State, rights: &Rights) -> Self::Answer;

    /// About how many rows the answer must visit.
    fn rows(&self, _state: &State) -> usize {
        1
    }
}

impl<Q: AccessQuery> Query for Q {
    type Answer = Q::Answer;

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        if !rights.is_checked() {
            return Err(disabled());
        }
        rights.require(rights.manages() || self.is_allowed(state, rights))
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Access
    }

    fn index(&self, state: &State) -> u64 {
        state.access.index
    }

    fn answer(&self, state: &State, rights: &Rights) -> Self::Answer {
        self.build_answer(state, rights)
    }

    fn cost(&self, state: &State) -> usize {
        self.rows(state)
    }
}

impl Access {
    fn shows_policy(&self, name: &str, rights: &Rights) -> bool {
        match rights.token() {
            Some(token) => {
                token.management
                    || policy_names(token, &self.roles_of(token)).iter().any(|own| *own == name)
            }
            None => matches!(rights.holder, Holder::Anonymous) && name == ANONYMOUS,
        }
    }

    fn shows_role(&self, role: &Role, rights: &Rights) -> bool {
        rights.token().is_some_and(|token| {
            token.management || token.roles.iter().any(|link| link.id == role.id)
        })
    }
}

pub struct GetToken {
    /// Empty for the caller's own.
    pub accessor_id: String,
}

impl AccessQuery for GetToken {
    type Answer = Option<Token>;

    fn is_allowed(&self, _: &State, rights: &Rights) -> bool {
        rights
            .token()
            .is_some_and(|own| self.accessor_id.is_empty() || own.accessor_id == self.accessor_id)
    }

    fn build_answer(&self, state: &State, rights: &Rights) -> Self::Answer {
        let token = match &*self.accessor_id {
            "" => rights.token()?,
            accessor => &state.access.tokens.get(accessor)?.token,
        };
        Some(state.access.shown(token))
    }
}

pub struct ListTokens {
    pub prefix: String,
}

impl AccessQuery for ListTokens {
    type Answer = Vec<Token>;

    fn is_allowed(&self, _: &State, _: &Rights) -> bool {
        false
    }

    fn build_answer(&self, state: &State, _: &Rights) -> Self::Answer {
        state
            .access
            .tokens
            .range(self.prefix.clone()..)
            .take_while(|(accessor, _)| accessor.starts_with(&self.prefix))
            .map(|(_, stored)| state.access.shown(&stored.token))
            .collect()
    }

    fn rows(&self, state: &State) -> usize {
        state.access.tokens.len()
    }
}

pub struct GetPolicy {
    pub name: String,
}

impl AccessQuery for GetPolicy {
    type Answer = Option<Policy>;

    fn is_allowed(&self, state: &State, rights: &Rights) -> bool {
        state.access.shows_policy(&self.name, rights)
    }

    fn build_answer(&self, state: &State, _: &Rights) -> Self::Answer {
        state.access.policies.get(&self.name).map(|stored| stored.policy.clone())
    }
}

pub struct ListPolicies {
    pub prefix: String,
}

impl AccessQuery for ListPolicies {
    type Answer = Vec<Policy>;

    fn is_allowed(&self, _: &State, rights: &Rights) -> bool {
        rights.node().is_none()
    }

    fn build_answer(&self, state: &State, rights: &Rights) -> Self::Answer {
        let access = &state.access;
        access
            .policies
            .values()
            .map(|stored| &stored.policy)
            .filter(|policy| policy.name.starts_with(&self.prefix))
            .filter(|policy| access.shows_policy(&policy.name, rights))
            .map(without_rules)
            .collect()
    }

    fn rows(&self, state: &State) -> usize {
        state.access.policies.len()
    }
}

fn without_rules(policy: &Policy) -> Policy {
    message!(Policy {
        name: policy.name.clone(),
        description: policy.description.clone(),
        regions: policy.regions.clone(),
        create_index: policy.create_index,
        modify_index: policy.modify_index,
    })
}

pub struct GetRole(pub RoleLink);

impl AccessQuery for GetRole {
    type Answer = Option<Role>;

    fn is_allowed(&self, state: &State, rights: &Rights) -> bool {
        let access = &state.access;
        access.role(&self.0).is_some_and(|stored| access.shows_role(&stored.role, rights))
    }

    fn build_answer(&self, state: &State, _: &Rights) -> Self::Answer {
        state.access.role(&self.0).map(|stored| stored.role.clone())
    }
}

pub struct ListRoles {
    /// A prefix of the id.
    pub prefix: String,
}

impl AccessQuery for ListRoles {
    type Answer = Vec<Role>;

    fn is_allowed(&self, _: &State, rights: &Rights) -> bool {
        rights.node().is_none()
    }

    fn build_answer(&self, state: &State, rights: &Rights) -> Self::Answer {
        let access = &state.access;
        access
            .role_id_by_name
            .values()
            .filter_map(|id| Some(&access.roles.get(id)?.role))
            .filter(|role| role.id.starts_with(&self.prefix) && access.shows_role(role, rights))
            .cloned()
            .collect()
    }

    fn rows(&self, state: &State) -> usize {
        state.access.roles.len()
    }
}
