//! Namespaces. `default` always exists.

mod queries;
mod writes;

use std::sync::Arc;

use imbl::OrdMap;
use muster_proto::v1::{Namespace, PutNamespaceRequest, Reason};
use muster_proto::{DEFAULT_NAMESPACE, Error, Quoted, message};

pub use queries::{GetNamespace, ListNamespaces};

use crate::log::SharedKind;
use crate::state::FIRST_INDEX;
use crate::step::Step;
use crate::{State, Topic};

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

    pub(crate) fn reindex(&mut self, index: u64) {
        self.index = index;
        for (_, namespace) in self.by_name.clone() {
            let mut namespace = Arc::unwrap_or_clone(namespace);
            namespace.modify_index = index;
            self.insert(namespace);
        }
    }

    fn put(&mut self, request: PutNamespaceRequest, step: &mut Step) {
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
