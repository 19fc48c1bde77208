//! What the cluster should say about this host.

use std::collections::{BTreeMap, HashMap};

use muster_client::{Instance, Node, NodeStatus};

use crate::checks::{Check, Verdict};
use crate::config::Service;
use crate::consul::Facts;
use crate::steward::HostFacts;

const UNCHECKED: &str = "its checks have not passed yet";

#[derive(Default)]
pub(crate) struct Wanted {
    /// Rises with each change.
    pub(crate) revision: u64,
    pub(crate) address: String,
    pub(crate) services: Vec<Service>,
    pub(crate) verdicts: HashMap<Check, Verdict>,
    /// By name; `None` until the first probe has ended.
    pub(crate) consuls: BTreeMap<String, Option<Facts>>,
    /// `None` until the first pass over the host has ended. Till then, what the cluster has stands.
    pub(crate) host: Option<HostFacts>,
}

/// What it takes to turn the cluster's rows into the wanted ones.
#[derive(Default)]
pub(crate) struct Difference {
    pub(crate) to_store: Vec<Instance>,
    pub(crate) to_delete: Vec<Instance>,
}

impl Wanted {
    /// Until every Consul has been tried, what the cluster has about them stands.
    pub(crate) fn consul_facts(&self, stored: Option<&Node>) -> Facts {
        match self.consuls.values().cloned().collect::<Option<Vec<Facts>>>() {
            None if let Some(node) = stored => Facts::stored_in(node),
            _ => self.consuls.values().flatten().cloned().collect(),
        }
    }

    /// `stored` are all of the node's rows.
    pub(crate) fn difference(&self, node: &Node, stored: Vec<Instance>) -> Difference {
        let key = |row: &Instance| (row.namespace.clone(), row.id.clone());
        let mut stored: BTreeMap<_, _> = stored.into_iter().map(|row| (key(&row), row)).collect();
        let mut to_store = Vec::new();
        for service in &self.services {
            let mut row = service.row(&node.id, &self.address);
            let old = stored.remove(&key(&row));
            // What a node said before it went down is no evidence any more.
            row.failure =
                self.failure(service, old.as_ref().filter(|_| node.status() == NodeStatus::Ready));
            row.datacenter.clone_from(&node.datacenter);
            if let Some(old) = &old {
                (row.status, row.create_index, row.modify_index) =
                    (old.status, old.create_index, old.modify_index);
            }
            // The cluster takes another order for no change.
            if let Some(old) = old.as_ref().filter(|old| sorted(&old.tags) == sorted(&row.tags)) {
                row.tags.clone_from(&old.tags);
            }
            if old.as_ref() != Some(&row) {
                to_store.push(row);
            }
        }
        Difference { to_store, to_delete: stored.into_values().collect() }
    }

    /// While its checks are undecided, an instance keeps the health of `trusted`.
    fn failure(&self, service: &Service, trusted: Option<&Instance>) -> String {
        let mut failure = String::new();
        for check in &service.checks {
            match self.verdicts.get(check) {
                Some(Verdict::Passing) => {}
                Some(Verdict::Failing(cause)) => return cause.clone(),
                _ => failure = trusted.map_or(UNCHECKED, |old| &old.failure).to_owned(),
            }
        }
        failure
    }
}

fn sorted(tags: &[String]) -> Vec<&String> {
    let mut tags: Vec<_> = tags.iter().collect();
    tags.sort();
    tags
}
