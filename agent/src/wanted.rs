//! What the cluster should say about this host.

use std::collections::{BTreeMap, HashMap};

use muster_client::{HostReport, Node};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::checks::{Check, CheckState, Verdict};
use crate::consul::Facts;
use crate::service::{Judge, NamedCheck, Service, Source};

#[derive(Default)]
pub(crate) struct Wanted {
    /// Rises with each change, but for a check's new output.
    pub(crate) revision: u64,
    /// Rises when a check has a new output and the same verdict. That wakes nobody.
    pub(crate) output_revision: u64,
    pub(crate) address: String,
    /// A source is missing until it has first been looked at. Till then, what the cluster has stands.
    pub(crate) services: BTreeMap<Source, Vec<Service>>,
    /// Each check that the agent runs for those services has an entry.
    pub(crate) states: HashMap<Check, Tracked>,
    /// By name; `None` until the first probe has ended.
    pub(crate) consuls: BTreeMap<String, Option<Facts>>,
    /// `None` until the first pass over the host has ended. Till then, what the cluster has stands.
    pub(crate) host: Option<HostFacts>,
}

#[derive(Default)]
pub(crate) struct Tracked {
    pub(crate) state: CheckState,
    /// When a TTL check was last told its state.
    pub(crate) renewed: Option<Instant>,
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

impl Wanted {
    /// Until every Consul has been tried, what the cluster has about them stands.
    pub(crate) fn consul_facts(&self, stored: Option<&Node>) -> Facts {
        match self.consuls.values().cloned().collect::<Option<Vec<Facts>>>() {
            None if let Some(node) = stored => Facts::stored_in(node),
            _ => self.consuls.values().flatten().cloned().collect(),
        }
    }

    pub(crate) fn all_services(&self) -> impl Iterator<Item = &Service> {
        self.services.values().flatten()
    }

    pub(crate) fn state_of<'a>(&'a self, check: &'a NamedCheck) -> &'a CheckState {
        static UNKNOWN: CheckState =
            CheckState { verdict: Verdict::Unknown, output: String::new() };
        match &check.judge {
            Judge::Agent(check) => self.states.get(check).map_or(&UNKNOWN, |own| &own.state),
            Judge::Source { state, .. } => state,
        }
    }

    pub(crate) fn verdict_of<'a>(
        &'a self,
        checks: impl IntoIterator<Item = &'a NamedCheck>,
    ) -> Verdict {
        Verdict::of_all(checks.into_iter().map(|check| &self.state_of(check).verdict))
    }

    /// Takes the new state of a check, unless that has been removed. Returns whether its status has changed.
    pub(crate) fn note(&mut self, check: &Check, new: CheckState) -> bool {
        let Some(Tracked { state, .. }) = self.states.get_mut(check) else { return false };
        let has_changed = state.verdict.status() != new.verdict.status();
        if has_changed {
            *state = new;
            self.revision += 1;
        } else if state.output != new.output {
            state.output = new.output;
            self.output_revision += 1;
        }
        has_changed
    }
}
