//! Namespaces. `default` always exists.

use std::sync::Arc;

use imbl::OrdMap;
use muster_proto::v1::{Namespace, PutNamespaceRequest, Reason};
use muster_proto::{DEFAULT_NAMESPACE, Error, Quoted, message};

use crate::log::SharedKind;
use crate::state::FIRST_INDEX;
use crate::step::Step;
use crate::{Query, Rights, State, Topic};

#[derive(Clone)]
pub(crate) struct Namespaces {
    pub(crate) by_name: OrdMap<String, Arc<Namespace>>,
    pub(crate) index: u64,
}

impl Default for Namespaces {
    fn default() -> Self {
        let mut namespaces = Self { by_name: OrdMap::new(), index: FIRST_INDEX };
        namespaces.insert(message!(Namespace {
            name: DEFAULT_NAMESPACE.into(),
            description: "Default shared namespace".into(),
            create_index: FIRST_INDEX,
            modify_index: FIRST_INDEX,
        }));
        namespaces
    }
}

impl Namespaces {
    pub(crate) fn insert(&mut self, namespace: Namespace) {
        self.by_name.insert(namespace.name.clone(), Arc::new(namespace));
    }

    pub(crate) fn stamp(&mut self, index: u64) {
        self.index = index;
        for (_, namespace) in self.by_name.clone() {
            let mut namespace = Arc::unwrap_or_clone(namespace);
            namespace.modify_index = index;
            self.insert(namespace);
        }
    }

    pub(crate) fn put(&mut self, request: PutNamespaceRequest, step: &mut Step) {
        let PutNamespaceRequest { name, description, meta } = request;
        let old = self.by_name.get(&name);
        if old.is_some_and(|old| old.description == description && old.meta == meta) {
            return;
        }
        step.share(SharedKind::Namespace, &name);
        let modify_index = step.change(Topic::Namespaces);
        let create_index = old.map_or(modify_index, |old| old.create_index);
        self.insert(message!(Namespace { name, description, meta, create_index, modify_index }));
        self.index = modify_index;
    }
}

impl State {
    pub(crate) fn delete_namespace(&mut self, name: &str, step: &mut Step) -> Result<(), Error> {
        if name == DEFAULT_NAMESPACE {
            return Err(Reason::Invalid.because("the namespace \"default\" cannot be deleted"));
        }
        if !self.namespaces.by_name.contains_key(name) {
            return Err(Reason::NotFound.because("Namespace not found"));
        }
        if let held @ 1.. = self.services.count_in(name) + self.holds.count_in(name) {
            let message =
                format!("namespace {} holds {held} instances; delete them first", Quoted(name));
            return Err(Reason::Conflict.because(message));
        }
        step.share(SharedKind::Namespace, name);
        self.namespaces.by_name.remove(name);
        self.namespaces.index = step.change(Topic::Namespaces);
        Ok(())
    }
}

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
