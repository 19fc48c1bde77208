use muster_proto::Error;
use muster_proto::v1::Namespace;

use crate::{Query, Rights, State, Topic};

pub struct ListNamespaces {
    pub prefix: String,
}

impl Query for ListNamespaces {
    type Answer = Vec<Namespace>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(true)
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Namespaces
    }

    fn index(&self, state: &State) -> u64 {
        state.namespaces.index
    }

    fn answer(&self, state: &State, rights: &Rights) -> Vec<Namespace> {
        let all = state.namespaces.by_name.values();
        all.filter(|n| n.name.starts_with(&self.prefix) && rights.may_see_namespace(&n.name))
            .map(|n| Namespace::clone(n))
            .collect()
    }

    fn cost(&self, state: &State) -> usize {
        state.namespaces.by_name.len()
    }
}

pub struct GetNamespace {
    pub name: String,
}

impl Query for GetNamespace {
    type Answer = Option<Namespace>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may_see_namespace(&self.name))
    }

    fn topic(&self) -> Topic {
        Topic::Namespaces
    }

    fn index(&self, state: &State) -> u64 {
        let own = state.namespaces.by_name.get(&self.name).map(|found| found.modify_index);
        state.local_index(own, state.namespaces.index, state.namespaces.index)
    }

    fn answer(&self, state: &State, _: &Rights) -> Option<Namespace> {
        state.namespaces.by_name.get(&self.name).map(|found| Namespace::clone(found))
    }
}
