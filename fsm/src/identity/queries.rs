use muster_proto::v1::{AccountFormat, Identity, Pool};

use crate::{Query, State, Topic};

pub struct GetIdentity {
    pub name: String,
}

impl Query for GetIdentity {
    type Answer = Option<Identity>;

    fn topic(&self) -> Topic {
        Topic::Identity(self.name.as_str().into())
    }

    /// No identity is ever removed, so an absent one has never changed.
    fn index(&self, state: &State) -> u64 {
        state
            .identities
            .get(&self.name)
            .map_or(state.restored_index, |identity| identity.modify_index)
    }

    fn answer(&self, state: &State) -> Option<Identity> {
        state.identities.get(&self.name).cloned()
    }
}

/// A query that any change to an identity or a pool may change.
macro_rules! whole_table {
    ($query:ty => $answer:ty, |$this:tt, $table:ident| $body:expr) => {
        impl Query for $query {
            type Answer = $answer;

            fn topic(&self) -> Topic {
                Topic::Identities
            }

            fn index(&self, state: &State) -> u64 {
                state.identities.index
            }

            fn answer(&self, state: &State) -> $answer {
                let ($this, $table) = (self, &state.identities);
                $body
            }

            fn cost(&self, state: &State) -> usize {
                state.identities.by_uid.len()
            }
        }
    };
}

pub struct ListPools;
whole_table!(ListPools => Vec<Pool>, |_, table| table.pools.values().cloned().collect());

pub struct ListIdentities;
whole_table!(ListIdentities => Vec<Identity>, |_, table| {
    table.by_uid.values().map(|identity| Identity::clone(identity)).collect()
});

pub struct ExportIdentities(pub AccountFormat);
whole_table!(ExportIdentities => String, |query, table| {
    let active = table.by_uid.values().filter(|identity| !identity.retired);
    active.map(|identity| account_line(query.0, identity)).collect()
});

fn account_line(format: AccountFormat, Identity { account, uid, .. }: &Identity) -> String {
    match format {
        AccountFormat::Group => format!("{account}:x:{uid}:\n"),
        // One number makes both the user and its group; `uid:gid` would need a `g` line first.
        AccountFormat::Sysusers => format!("u {account} {uid}\n"),
        _ => format!("{account}:x:{uid}:{uid}::/nonexistent:/usr/sbin/nologin\n"),
    }
}
