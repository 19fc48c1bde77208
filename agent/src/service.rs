//! A service of this node, whichever source it comes from.

use std::collections::{BTreeMap, HashMap};

use muster_client::{CheckStatus, HealthCheck, Instance};
use muster_consul::{CheckDefinition, ServiceDefinition, instance_id};
use muster_proto::DEFAULT_NAMESPACE;
use muster_proto::module::ServiceCheck;

use crate::checks::{Check, CheckState, Files, Mistake};

/// Where two sources give one id, the source that comes first here wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Files,
    Modules,
    Docker,
    /// Consul's API, on the agent's listener.
    Api,
}

impl Source {
    /// The source of a row that the cluster has. A module is its rows' job, and a container their allocation.
    /// The files stand for the API too, since both are read before anything is reported.
    pub(crate) fn of(row: &Instance) -> Self {
        match (&*row.job_id, &*row.alloc_id) {
            ("", "") => Self::Files,
            ("", _) => Self::Docker,
            _ => Self::Modules,
        }
    }
}

/// All that one source says.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Declared {
    pub(crate) services: Vec<Service>,
    /// Checks that stand apart from their service, which may be another source's. The key is the id
    /// that the service has in Consul's API, or empty for the node.
    pub(crate) attached: BTreeMap<String, Vec<NamedCheck>>,
    pub(crate) node_meta: BTreeMap<String, String>,
}

/// What checks count as until their first result, by their ids.
pub(crate) type FirstStates = HashMap<String, CheckState>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Service {
    /// The instance, without the fields that come from the node and from the checks.
    pub(crate) row: Instance,
    pub(crate) checks: Vec<NamedCheck>,
}

/// An id or a name that is empty gets its default from [`Service::on_node`].
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NamedCheck {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) notes: String,
    pub(crate) judge: Judge,
}

/// Who decides a check.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Judge {
    Agent(Check),
    /// The service's source knows the state itself, as Docker does of a container.
    Source {
        kind: &'static str,
        state: CheckState,
    },
}

impl NamedCheck {
    pub(crate) fn new(given: &ServiceCheck, judge: Judge) -> Self {
        let id = given.id.clone().unwrap_or_default();
        Self { id, name: given.name.clone().unwrap_or_default(), notes: String::new(), judge }
    }

    pub(crate) fn of_consul(given: &CheckDefinition, files: &Files) -> Result<Self, Mistake> {
        let mut check = Check::new(&given.check, files)?;
        if let Check::Ttl { id, .. } = &mut check {
            id.clone_from(&given.id);
        }
        let CheckDefinition { id, name, notes, .. } = given.clone();
        Ok(Self { id, name, notes, judge: Judge::Agent(check) })
    }

    /// For a definition that nobody can be asked to correct. If it cannot run, it fails for good.
    pub(crate) fn or_failing(given: &ServiceCheck, files: &Files) -> Self {
        let failing = |mistake| {
            let cause = format!("a check cannot be set up: {mistake}");
            let state = CheckState::saying(CheckStatus::Critical, &cause);
            Judge::Source { kind: "invalid", state }
        };
        Self::new(given, Check::new(given, files).map_or_else(failing, Judge::Agent))
    }

    /// A check that its source decides is named after its kind.
    pub(crate) fn observed(kind: &'static str, state: CheckState) -> Self {
        let judge = Judge::Source { kind, state };
        Self { id: String::new(), name: kind.into(), notes: String::new(), judge }
    }

    pub(crate) fn to_run(&self) -> Option<&Check> {
        if let Judge::Agent(check) = &self.judge { Some(check) } else { None }
    }

    pub(crate) fn shown(&self, status: CheckStatus, output: &str) -> HealthCheck {
        let mut shown = HealthCheck::new(&self.id, status, output);
        shown.name.clone_from(&self.name);
        shown.notes.clone_from(&self.notes);
        shown.kind = self.kind().into();
        shown
    }

    pub(crate) fn kind(&self) -> &'static str {
        match &self.judge {
            Judge::Agent(check) => check.kind(),
            Judge::Source { kind, .. } => kind,
        }
    }
}

impl Service {
    pub(crate) fn of_consul(given: &ServiceDefinition) -> Self {
        Self { row: given.instance(""), checks: Vec::new() }
    }

    /// Consul's API shows only the namespace `default`.
    pub(crate) fn consul_id(&self) -> Option<&str> {
        (self.row.namespace == DEFAULT_NAMESPACE).then(|| self.row.consul_id())
    }

    /// Fills in the node, and each id and name that was left out.
    pub(crate) fn on_node(mut self, node_id: &str) -> Self {
        self.row.node_id = node_id.into();
        if let Some(consul) = &self.row.consul {
            self.row.id = instance_id(&consul.service_id, node_id);
        }
        if self.row.id.is_empty() {
            let Instance { service_name, address, port, .. } = &self.row;
            // It stands in a URL's path, and stays the same when the node's address changes.
            let address = if address.is_empty() {
                String::new()
            } else {
                format!("-{}", address.replace(':', "."))
            };
            self.row.id = format!("{service_name}{address}-{port}-{node_id}");
        }
        self.name_checks();
        self
    }

    /// The checks that the agent runs are numbered as Consul numbers them. The others may come and go,
    /// and so do not count.
    fn name_checks(&mut self) {
        let prefix = format!("service:{}", self.row.id);
        let count = self.checks.iter().filter_map(NamedCheck::to_run).count();
        let mut number = 0;
        for (position, check) in (1..).zip(&mut self.checks) {
            number += usize::from(check.to_run().is_some());
            if check.id.is_empty() {
                check.id = match &check.judge {
                    Judge::Agent(_) if count == 1 => prefix.clone(),
                    Judge::Agent(_) => format!("{prefix}:{number}"),
                    Judge::Source { kind, .. } => format!("{prefix}:{kind}-{position}"),
                };
            }
            if check.name.is_empty() {
                check.name = check.kind().into();
            }
            if let Judge::Agent(Check::Ttl { id, .. }) = &mut check.judge {
                id.clone_from(&check.id);
            }
        }
    }
}
