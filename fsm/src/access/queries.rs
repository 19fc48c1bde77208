//! Reads of tokens, roles and policies. None holds a secret or its hash.

use muster_proto::v1::{Policy, Role, RoleLink, Token};
use muster_proto::{Error, message};

use super::rights::Holder;
use super::rights::disabled;
use super::{ANONYMOUS, Access, Rights, policy_names};
use crate::{Query, State, Topic};

/// A query of these tables, which any change to them may change, and whose answer depends on who asks.
macro_rules! of_access {
    ($query:ty => $answer:ty, |$this:tt, $access:tt, $rights:tt| allowed: $allowed:expr, answer: $body:expr $(, cost: $cost:expr)?) => {
        impl Query for $query {
            type Answer = $answer;

            fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
                if !rights.is_checked() {
                    return Err(disabled());
                }
                #[allow(unused_variables)]
                let ($this, $access, $rights) = (self, &state.access, rights);
                rights.require(rights.manages() || $allowed)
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

            fn answer(&self, state: &State, rights: &Rights) -> $answer {
                #[allow(unused_variables)]
                let ($this, $access, $rights) = (self, &state.access, rights);
                $body
            }

            $(fn cost(&self, state: &State) -> usize {
                let $access = &state.access;
                $cost
            })?
        }
    };
}

pub(super) use of_access;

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

of_access!(GetToken => Option<Token>, |query, access, rights|
allowed: rights.token().is_some_and(|own| query.accessor_id.is_empty() || own.accessor_id == query.accessor_id),
answer: match &*query.accessor_id {
    "" => rights.token(),
    accessor => access.tokens.get(accessor).map(|stored| &*stored.token),
}.map(|token| access.shown(token)));

pub struct ListTokens {
    pub prefix: String,
}

of_access!(ListTokens => Vec<Token>, |query, access, rights| allowed: false, answer: {
    let matching = access.tokens.range(query.prefix.clone()..).take_while(|(accessor, _)| accessor.starts_with(&query.prefix));
    matching.map(|(_, stored)| access.shown(&stored.token)).collect()
}, cost: access.tokens.len());

pub struct GetPolicy {
    pub name: String,
}

of_access!(GetPolicy => Option<Policy>, |query, access, rights|
allowed: access.shows_policy(&query.name, rights),
answer: access.policies.get(&query.name).map(|stored| stored.policy.clone()));

pub struct ListPolicies {
    pub prefix: String,
}

of_access!(ListPolicies => Vec<Policy>, |query, access, rights| allowed: rights.node().is_none(), answer: {
    let all = access.policies.values().map(|stored| &stored.policy);
    let shown = all.filter(|policy| policy.name.starts_with(&query.prefix) && access.shows_policy(&policy.name, rights));
    shown.map(|policy| message!(Policy {
        name: policy.name.clone(),
        description: policy.description.clone(),
        regions: policy.regions.clone(),
        create_index: policy.create_index,
        modify_index: policy.modify_index,
    })).collect()
}, cost: access.policies.len());

pub struct GetRole(pub RoleLink);

of_access!(GetRole => Option<Role>, |query, access, rights|
allowed: access.role(&query.0).is_some_and(|stored| access.shows_role(&stored.role, rights)),
answer: access.role(&query.0).map(|stored| stored.role.clone()));

pub struct ListRoles {
    /// Of the id.
    pub prefix: String,
}

of_access!(ListRoles => Vec<Role>, |query, access, rights| allowed: rights.node().is_none(), answer: {
    let by_name = access.role_id_by_name.values().filter_map(|id| Some(&access.roles.get(id)?.role));
    by_name.filter(|role| role.id.starts_with(&query.prefix) && access.shows_role(role, rights)).cloned().collect()
}, cost: access.roles.len());
