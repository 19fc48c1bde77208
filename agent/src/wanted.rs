//! What the cluster should say about this host.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use muster_client::{HostReport, Instance, Node, NodeStatus};
use tokio::sync::watch;

use crate::checks::{Check, Verdict};
use crate::config::{Service, on_node};
use crate::consul::Facts;

const UNCHECKED: &str = "its checks have not passed yet";

#[derive(Default)]
pub(crate) struct Wanted {
    /// Rises with each change.
    pub(crate) revision: u64,
    pub(crate) address: String,
    pub(crate) services: Vec<Service>,
    pub(crate) verdicts: HashMap<Check, Verdict>,
    /// `None` until the modules have first been looked at. Till then, what the cluster has stands.
    pub(crate) module_instances: Option<Vec<ModuleInstance>>,
    /// By name; `None` until the first probe has ended.
    pub(crate) consuls: BTreeMap<String, Option<Facts>>,
    /// `None` until the first pass over the host has ended. Till then, what the cluster has stands.
    pub(crate) host: Option<HostFacts>,
}

#[derive(PartialEq)]
pub(crate) struct ModuleInstance {
    /// It lacks the fields that come from the node.
    pub(crate) row: Instance,
    pub(crate) verdict: Verdict,
}

/// What the node says about the host, beside its attributes.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct HostFacts {
    pub(crate) tool_runner: String,
    pub(crate) accounts: BTreeMap<String, u32>,
    /// `None` if there is nothing to keep.
    pub(crate) report: Option<HostReport>,
}

impl HostFacts {
    pub(crate) fn stored_in(node: &Node) -> Self {
        Self {
            tool_runner: node.tool_runner.clone(),
            accounts: node.accounts.clone(),
            report: node.report.clone(),
        }
    }
}

/// Changes one part of `wanted`, unless a reload has removed that part or it has the value already.
pub(crate) fn set<T: PartialEq>(
    wanted: &watch::Sender<Wanted>,
    part: impl FnOnce(&mut Wanted) -> Option<&mut T>,
    value: T,
) {
    wanted.send_if_modified(|wanted| {
        let Some(old) = part(wanted).filter(|old| **old != value) else { return false };
        *old = value;
        wanted.revision += 1;
        true
    });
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
        let mut seen = BTreeSet::new();
        for (mut row, verdict) in self.rows(node, &stored) {
            // A service that is moving from the configuration into a module may be in both.
            if !seen.insert(key(&row)) {
                continue;
            }
            let old = stored.remove(&key(&row));
            // What a node said before it went down is no evidence any more.
            let trusted = old.as_ref().filter(|_| node.status() == NodeStatus::Ready);
            row.failure = match verdict {
                Verdict::Passing => String::new(),
                Verdict::Failing(cause) => cause,
                Verdict::Unknown => trusted.map_or(UNCHECKED, |old| &old.failure).to_owned(),
            };
            row.datacenter.clone_from(&node.datacenter);
            if let Some(old) = &old {
                row.status = old.status;
                row.create_index = old.create_index;
                row.modify_index = old.modify_index;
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

    /// Each instance that the node is to have. Those of modules have their module as their job.
    fn rows<K>(&self, node: &Node, stored: &BTreeMap<K, Instance>) -> Vec<(Instance, Verdict)> {
        let configured = self.services.iter().map(|service| {
            let verdicts = service.checks.iter().map(|check| self.verdicts.get(check));
            (service.row(&node.id, &self.address), Verdict::of_all(verdicts))
        });
        let Some(of_modules) = &self.module_instances else {
            let earlier = stored.values().filter(|row| !row.job_id.is_empty());
            return configured.chain(earlier.map(|row| (row.clone(), Verdict::Unknown))).collect();
        };
        let placed = |own: &ModuleInstance| {
            (on_node(&own.row, &node.id, &self.address), own.verdict.clone())
        };
        configured.chain(of_modules.iter().map(placed)).collect()
    }
}

fn sorted(tags: &[String]) -> Vec<&String> {
    let mut tags: Vec<_> = tags.iter().collect();
    tags.sort();
    tags
}
