//! What the cluster should say about this host.

use std::collections::{BTreeMap, HashMap, HashSet};

use muster_client::{CheckStatus, HealthCheck, HostReport, Node};
use muster_proto::NODE_META;
use muster_proto::limits::CHECKS;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::checks::{Check, CheckState, Verdict};
use crate::consul::Facts;
use crate::service::{Declared, FirstStates, Judge, NamedCheck, Service, Source};

#[derive(Default)]
pub(crate) struct Wanted {
    /// Rises with each change, but for a check's new output.
    pub(crate) revision: u64,
    /// Rises when a check has a new output and the same verdict. That wakes nobody.
    pub(crate) output_revision: u64,
    pub(crate) address: String,
    /// A source is missing until it has first been looked at. Till then, what the cluster has stands.
    pub(crate) sources: BTreeMap<Source, Declared>,
    /// Each check that the agent runs for those services has an entry.
    pub(crate) states: HashMap<Check, Tracked>,
    /// The states that TTL checks had before a restart. Each is taken when its check appears.
    pub(crate) remembered: FirstStates,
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
    /// The state is the one that its definition gave, and no result.
    is_assumed: bool,
    pub(crate) critical_since: Option<Instant>,
}

impl Tracked {
    pub(crate) fn assuming(state: CheckState) -> Self {
        let mut tracked = Self::default();
        tracked.replace(state);
        Self { is_assumed: true, ..tracked }
    }

    fn replace(&mut self, state: CheckState) {
        let is_critical = state.verdict.status() == Some(CheckStatus::Critical);
        self.critical_since = is_critical.then(|| self.critical_since.unwrap_or_else(Instant::now));
        self.is_assumed = false;
        self.state = state;
    }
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
        self.sources.values().flat_map(|declared| &declared.services)
    }

    /// The service that has this id in Consul's API.
    pub(crate) fn service(&self, consul_id: &str) -> Option<(Source, &Service)> {
        self.sources.iter().find_map(|(source, declared)| {
            let mut services = declared.services.iter();
            Some((*source, services.find(|service| service.consul_id() == Some(consul_id))?))
        })
    }

    /// Those of a service or, without one, of the node. Of two with one id, the first counts.
    pub(crate) fn checks_of<'a>(&'a self, service: Option<&'a Service>) -> Vec<&'a NamedCheck> {
        let key = service.map_or(Some(""), Service::consul_id);
        let attached = self.sources.values().filter_map(|declared| declared.attached.get(key?));
        let all = service.map(|service| &service.checks).into_iter().chain(attached).flatten();
        let mut seen = HashSet::new();
        all.filter(|check| seen.insert(&check.id)).collect()
    }

    /// Each check with its service. One whose service is missing is left out.
    pub(crate) fn all_checks(&self) -> impl Iterator<Item = (Option<&Service>, &NamedCheck)> {
        let owners = [None].into_iter().chain(self.all_services().map(Some));
        owners.flat_map(|owner| self.checks_of(owner).into_iter().map(move |check| (owner, check)))
    }

    /// Where a check has no verdict yet, what the cluster has stands.
    pub(crate) fn node_checks(&self, stored: Option<&Node>) -> Vec<HealthCheck> {
        let shown = |check: &NamedCheck| {
            let state = self.state_of(check);
            let old = || stored?.checks.iter().find(|old| old.id == check.id).cloned();
            state.verdict.status().map(|status| check.shown(status, &state.output)).or_else(old)
        };
        gravest(self.checks_of(None).into_iter().filter_map(shown).collect())
    }

    /// As attributes of the node.
    pub(crate) fn node_meta(&self) -> impl Iterator<Item = (String, String)> {
        let all = self.sources.values().flat_map(|declared| &declared.node_meta);
        all.map(|(key, value)| (format!("{NODE_META}{key}"), value.clone()))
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

    /// Takes the new state of a check, unless that has been removed. Returns whether its verdict has changed.
    pub(crate) fn note(&mut self, check: &Check, new: CheckState) -> bool {
        let Some(tracked) = self.states.get_mut(check) else { return false };
        let has_changed = tracked.state.verdict.status() != new.verdict.status()
            || tracked.is_assumed && tracked.state != new;
        if has_changed {
            tracked.replace(new);
            self.revision += 1;
        } else if tracked.state.output != new.output {
            tracked.state.output = new.output;
            self.output_revision += 1;
        }
        has_changed
    }
}

/// As many of `checks` as one row may hold.
pub(crate) fn gravest(mut checks: Vec<HealthCheck>) -> Vec<HealthCheck> {
    if checks.len() > CHECKS {
        checks.sort_by_key(|check| check.status);
        checks.truncate(CHECKS);
    }
    checks
}
