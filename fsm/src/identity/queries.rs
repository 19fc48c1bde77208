use muster_proto::Error;
use muster_proto::v1::{AccountFormat, Identity, Pool};

use super::Identities;
use crate::{Query, Rights, State, Subject, Topic, Verb};

pub struct GetIdentity {
    pub name: String,
}

impl Query for GetIdentity {
    type Answer = Option<Identity>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Read, Subject::Identity(&self.name)))
    }

    fn topic(&self) -> Topic {
        Topic::Identity(self.name.as_str().into())
    }

    /// No identity is ever removed, so an absent one has never changed.
    fn index(&self, state: &State) -> u64 {
        let own = state.identities.get(&self.name).map(|identity| identity.modify_index);
        state.local_index(own, state.restored_index, state.identities.index)
    }

    fn answer(&self, state: &State, _: &Rights) -> Option<Identity> {
        state.identities.get(&self.name).cloned()
    }
}

/// A query that any change to an identity or a pool may change.
macro_rules! whole_table {
    ($query:ty => $answer:ty, $may_ask:expr, |$this:tt, $table:ident, $rights:tt| $body:expr) => {
        impl Query for $query {
            type Answer = $answer;

            fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
                rights.require($may_ask(rights))
            }

            fn is_filtered(&self) -> bool {
                true
            }

            fn topic(&self) -> Topic {
                Topic::Identities
            }

            fn index(&self, state: &State) -> u64 {
                state.identities.index
            }

            fn answer(&self, state: &State, rights: &Rights) -> $answer {
                let $this = self;
                let $table = &state.identities;
                let $rights = rights;
                $body
            }

            fn cost(&self, state: &State) -> usize {
                state.identities.by_uid.len()
            }
        }
    };
}

/// An agent compares them with the numbers that its host gives to people.
fn may_read_pools(rights: &Rights) -> bool {
    rights.node().is_some() || rights.may(Verb::Read, Subject::Operator)
}

fn readable<'a>(table: &'a Identities, rights: &Rights) -> impl Iterator<Item = &'a Identity> {
    let all = table.by_uid.values().map(|identity| &**identity);
    all.filter(|identity| rights.may(Verb::Read, Subject::Identity(&identity.name)))
}

pub struct ListPools;
whole_table!(ListPools => Vec<Pool>, may_read_pools, |_, table, _| {
    table.pools.values().cloned().collect()
});

pub struct ListIdentities;
whole_table!(ListIdentities => Vec<Identity>, Rights::may_read_some_identity, |_, table, rights| {
    readable(table, rights).cloned().collect()
});

pub struct ExportIdentities {
    pub format: AccountFormat,
    pub include_retired: bool,
}

whole_table!(ExportIdentities => String, Rights::may_read_some_identity, |query, table, rights| {
    let active = readable(table, rights).filter(|identity| query.include_retired || !identity.retired);
    active.map(|identity| account_line(query.format, identity)).collect()
});

fn account_line(format: AccountFormat, Identity { account, uid, .. }: &Identity) -> String {
    match format {
        AccountFormat::Group => format!("{account}:x:{uid}:\n"),
        // One number makes both the user and its group; `uid:gid` would need a `g` line first.
        AccountFormat::Sysusers => format!("u {account} {uid}\n"),
        _ => format!("{account}:x:{uid}:{uid}::/nonexistent:/usr/sbin/nologin\n"),
    }
}
