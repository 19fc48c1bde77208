//! What it takes to turn the node's rows in the cluster into the wanted ones.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use muster_client::{CheckStatus, HealthCheck, Instance, Node, NodeStatus};

use crate::checks::Verdict;
use crate::service::{NamedCheck, Service, Source};
use crate::wanted::{Wanted, gravest};

const UNCHECKED: &str = "its checks have not passed yet";
const NO_RESULT: &str = "it has no result yet";
const GONE: &str = "its host no longer has it, so it is deleted when its drain ends";

/// How much of the checks the cluster is told.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// A cluster at version 0.1.0 takes no checks, no warnings and none of Consul's fields.
    FailuresOnly,
    /// A new output is sent only along with some other change.
    Statuses,
    Outputs,
}

#[derive(Default)]
pub(crate) struct Difference {
    pub(crate) to_store: Vec<Instance>,
    pub(crate) to_delete: Vec<Instance>,
}

impl Difference {
    /// `stored` are all of the node's rows.
    pub(crate) fn new(wanted: &Wanted, node: &Node, stored: Vec<Instance>, detail: Detail) -> Self {
        let key = |row: &Instance| (row.namespace.clone(), row.id.clone());
        let mut stored: BTreeMap<_, _> = stored.into_iter().map(|row| (key(&row), row)).collect();
        // What a node said before it went down is no evidence any more.
        let is_trusted = node.status() == NodeStatus::Ready;
        let mut difference = Self::default();
        let mut seen = BTreeSet::new();
        // A service that is moving from the configuration into a module may be in both.
        for service in wanted.all_services().filter(|service| seen.insert(key(&service.row))) {
            let old = stored.remove(&key(&service.row));
            let mut row = judged(wanted, service, old.as_ref().filter(|_| is_trusted));
            row.datacenter.clone_from(&node.datacenter);
            if detail == Detail::FailuresOnly {
                row.checks.clear();
                row.warning.clear();
                row.consul = None;
            }
            if !old.is_some_and(|old| is_same(old, row.clone(), detail)) {
                difference.to_store.push(row);
            }
        }
        for old in stored.into_values() {
            match wanted.sources.contains_key(&Source::of(&old)) {
                true => difference.give_up(old),
                // Until its source has been looked at, the row stands.
                false if is_trusted => {}
                false => difference.fail(old, UNCHECKED),
            }
        }
        difference
    }

    /// A drained row is kept, or a container that is restarted for its repair would return to service.
    pub(crate) fn give_up(&mut self, old: Instance) {
        if old.drained { self.fail(old, GONE) } else { self.to_delete.push(old) }
    }

    fn fail(&mut self, mut row: Instance, failure: &str) {
        if row.failure != failure {
            row.failure = failure.into();
            row.warning.clear();
            row.checks.clear();
            row.initializers = None;
            self.to_store.push(row);
        }
    }
}

/// The row of `service`. Where a check has no verdict yet, what the `trusted` row says stands.
fn judged(wanted: &Wanted, service: &Service, trusted: Option<&Instance>) -> Instance {
    let mut row = service.row.clone();
    if row.address.is_empty() {
        row.address.clone_from(&wanted.address);
    }
    let checks = wanted.checks_of(Some(service));
    match (wanted.verdict_of(checks.iter().copied()), trusted) {
        (Verdict::Passing, _) => {}
        (Verdict::Warning(cause), _) => row.warning = cause,
        (Verdict::Failing(cause), _) => row.failure = cause,
        (Verdict::Unknown, Some(old)) if old.failure != GONE => {
            row.failure.clone_from(&old.failure);
            row.warning.clone_from(&old.warning);
        }
        (Verdict::Unknown, _) => row.failure = UNCHECKED.into(),
    }
    let serves = row.failure.is_empty();
    let shown = |check: &NamedCheck| {
        let state = wanted.state_of(check);
        let old = trusted.and_then(|old| old.checks.iter().find(|old| old.id == check.id));
        let (status, output) = match (state.verdict.status(), old) {
            (Some(status), _) => (status, &*state.output),
            (None, Some(old)) => (old.status(), &*old.output),
            // A check that is added to a serving instance does not take it out before its first verdict.
            (None, None) if serves => return None,
            (None, None) => (CheckStatus::Critical, NO_RESULT),
        };
        Some(check.shown(status, output))
    };
    row.checks = gravest(checks.into_iter().filter_map(shown).collect());
    row
}

/// Whether a node that has the checks `old` need not be told of `new`.
pub(crate) fn are_same(old: &[HealthCheck], new: &[HealthCheck], detail: Detail) -> bool {
    let compared = |check: &HealthCheck| {
        let mut check = check.clone();
        if detail != Detail::Outputs {
            check.output.clear();
        }
        check
    };
    old.iter().map(compared).eq(new.iter().map(compared))
}

fn is_same(mut old: Instance, mut new: Instance, detail: Detail) -> bool {
    // The cluster sets these.
    new.status = old.status;
    new.create_index = old.create_index;
    new.modify_index = old.modify_index;
    new.drained = old.drained;
    new.drain_reason.clone_from(&old.drain_reason);
    // The cluster takes another order for no change.
    old.tags.sort();
    new.tags.sort();
    are_same(&take(&mut old.checks), &take(&mut new.checks), detail) && old == new
}
