//! A page of the instances that hold some text. It looks through them as they are stored, and decodes
//! only the page, and the rows whose health no count gives.

use muster_proto::Error;
use muster_proto::v1::{CheckStatus, Instance};

use super::queries::{shown, spaces};
use super::space::{Count, Row, Text, decode, start_of};
use crate::{Query, Rights, State, Topic};

#[derive(Clone, Default)]
pub struct Search {
    pub text: String,
    pub offset: usize,
    pub limit: usize,
}

impl Search {
    /// ASCII letters match in any case.
    pub fn finds_in(&self, bytes: impl AsRef<[u8]>) -> bool {
        let bytes = bytes.as_ref();
        let text = self.text.as_bytes();
        let Some(first) = text.first() else { return true };
        let mut starts =
            memchr::memchr2_iter(first.to_ascii_lowercase(), first.to_ascii_uppercase(), bytes);
        starts.any(|at| {
            bytes[at..].get(..text.len()).is_some_and(|part| part.eq_ignore_ascii_case(text))
        })
    }

    /// How many were `found`, and those on the page.
    pub fn page<T>(&self, mut found: impl Iterator<Item = T>) -> (usize, Vec<T>) {
        let before = found.by_ref().take(self.offset).count();
        let page: Vec<_> = found.by_ref().take(self.limit).collect();
        (before + page.len() + found.count(), page)
    }
}

/// The instances that a search looks through.
#[derive(Clone, PartialEq)]
pub enum Within {
    All,
    Service {
        namespace: String,
        name: String,
    },
    /// The node's id.
    Node(String),
    Module(String),
}

impl Within {
    pub fn holds(&self, instance: &Instance) -> bool {
        match self {
            Self::All => true,
            Self::Service { namespace, name } => {
                instance.namespace == *namespace && instance.service_name == *name
            }
            Self::Node(id) => instance.node_id == *id,
            Self::Module(name) => instance.job_id == *name,
        }
    }
}

pub struct SearchInstances {
    pub search: Search,
    pub within: Within,
    /// Only those that are critical or have a warning.
    pub only_failing: bool,
}

#[derive(Default)]
pub struct FoundInstances {
    pub total: usize,
    pub page: Vec<Instance>,
    /// These three count all that was looked through, whether it was found or not.
    pub passing: u32,
    pub warning: u32,
    pub critical: u32,
}

impl FoundInstances {
    /// Returns whether any of them is critical or has a warning.
    fn count(&mut self, instances: Count) -> bool {
        let (serving, critical) = instances.by_health();
        self.passing += serving.saturating_sub(instances.warning());
        self.warning += instances.warning();
        self.critical += critical;
        critical + instances.warning() > 0
    }
}

type Stored<'a> = (&'a Text, &'a (Text, Text), &'a Row);

fn decoded(&(namespace, key, row): &Stored) -> Instance {
    decode(namespace, key, row)
}

impl SearchInstances {
    /// The rows that may be found, in the order in which they are shown.
    fn candidates<'a>(
        &'a self,
        state: &'a State,
        rights: &Rights,
        found: &mut FoundInstances,
    ) -> Vec<Stored<'a>> {
        let mut rows = Vec::new();
        let (namespace, name) = match &self.within {
            Within::All => ("*", None),
            Within::Service { namespace, name } => (&**namespace, Some(&**name)),
            Within::Node(_) | Within::Module(_) => {
                let mut rows = self.rows_across_services(state);
                rows.retain(|stored @ (namespace, (name, _), _)| {
                    let instance = decoded(stored);
                    let is_within =
                        self.within.holds(&instance) && rights.may_read_service(namespace, name);
                    is_within && (found.count(Count::of(&instance)) || !self.only_failing)
                });
                return rows;
            }
        };
        for (namespace, space) in spaces(state, namespace) {
            let services = space.services.range(Text::from(name.unwrap_or_default())..);
            for (own, service) in services.take_while(|(own, _)| name.is_none_or(|n| n == &***own))
            {
                if rights.may_read_service(namespace, own)
                    && (found.count(service.instances) || !self.only_failing)
                {
                    let of_service =
                        space.rows.range(start_of(own)..).take(service.instances.all());
                    rows.extend(of_service.map(|(key, row)| (namespace, key, row)));
                }
            }
        }
        if self.only_failing {
            rows.retain(|stored| decoded(stored).grade() != CheckStatus::Passing);
        }
        rows
    }

    /// The rows of the node, or those that may be the module's.
    fn rows_across_services<'a>(&'a self, state: &'a State) -> Vec<Stored<'a>> {
        let mut rows = Vec::new();
        for (namespace, space) in spaces(state, "*") {
            let stored = |(key, row)| (namespace, key, row);
            match &self.within {
                Within::Node(id) => {
                    let keys = space.ids_of(id).filter_map(|id| space.key_of(id));
                    rows.extend(keys.filter_map(|key| space.rows.get_key_value(&key)).map(stored));
                }
                Within::Module(name) => {
                    let finder = memchr::memmem::Finder::new(name);
                    let mentions = space.rows.iter().filter(|(_, row)| finder.find(row).is_some());
                    rows.extend(mentions.map(stored));
                }
                Within::All | Within::Service { .. } => {}
            }
        }
        rows
    }
}

impl Query for SearchInstances {
    type Answer = FoundInstances;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(match &self.within {
            Within::Service { namespace, name } => rights.may_read_service(namespace, name),
            _ => rights.may_read_in_some_namespace(),
        })
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Events
    }

    fn index(&self, state: &State) -> u64 {
        state.services.index.max(state.nodes.index)
    }

    fn answer(&self, state: &State, rights: &Rights) -> FoundInstances {
        let mut found = FoundInstances::default();
        let rows = self.candidates(state, rights, &mut found).into_iter();
        // A row holds only its node's id, so a node is found by its whole name.
        let node = state.nodes.named(&self.search.text).map(|stored| &stored.node.id);
        let node_id = node.filter(|id| rights.may_read_node(id));
        let (total, page) =
            self.search.page(rows.filter(|stored @ (namespace, (name, id), row)| {
                let parts = [name.as_bytes(), id.as_bytes(), namespace.as_bytes(), row];
                parts.into_iter().any(|part| self.search.finds_in(part))
                    || node_id.is_some_and(|id| decoded(stored).node_id == *id)
            }));
        let page = page.iter().filter_map(|stored| shown(decoded(stored), state, true)).collect();
        FoundInstances { total, page, ..found }
    }

    fn cost(&self, state: &State) -> usize {
        state.services.counts().1
    }
}
