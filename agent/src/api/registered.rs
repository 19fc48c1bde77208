//! What callers have registered with this agent, and the file that keeps it.

use std::collections::BTreeMap;

use muster_client::{CheckStatus, Error};
use muster_consul::{CheckDefinition, ServiceDefinition, maintenance_check};
use serde::{Deserialize, Serialize};

use crate::checks::{Check, CheckState, Files};
use crate::data_dir::StoredFile;
use crate::error::local_failure;
use crate::service::{Declared, FirstStates, Judge, NamedCheck, Service};
use crate::wanted::Wanted;

/// Each map is by the id in Consul's API.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Registered {
    pub(super) services: BTreeMap<String, ServiceDefinition>,
    pub(super) checks: BTreeMap<String, CheckDefinition>,
    /// The reasons. The node's is under the empty id.
    pub(super) maintenance: BTreeMap<String, String>,
}

/// The file's content. A field is only ever added.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Saved {
    pub(super) registered: Registered,
    /// The states of the TTL checks of every source.
    pub(super) told: BTreeMap<String, Told>,
    /// The node's session when `told` was saved. What was told before a reboot is no evidence after it.
    pub(super) session: String,
    /// Whether the servers ran without access control.
    pub(super) was_open: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Told {
    status: String,
    output: String,
}

impl Saved {
    pub(super) fn load(file: &StoredFile) -> Result<Self, Error> {
        let Some(text) = file.load()? else { return Ok(Self::default()) };
        serde_json::from_str(&text).map_err(|error| {
            let path = file.path();
            local_failure(format!(
                "{} is damaged ({error}); delete it to forget what was registered through Consul's API",
                path.display()
            ))
        })
    }

    pub(super) async fn store(&self, file: &StoredFile) -> Result<(), Error> {
        let text = serde_json::to_string(self).map_err(|error| local_failure(error.to_string()))?;
        file.store(text).await
    }

    /// Every TTL check starts critical, unless it was told otherwise in this `session`.
    pub(super) fn states(&self, session: &str) -> FirstStates {
        let state = |id: &str, told: &Told| {
            let mut all =
                [CheckStatus::Passing, CheckStatus::Warning, CheckStatus::Critical].into_iter();
            match all.find(|status| status.name() == told.status && self.session == session) {
                Some(status) => CheckState::told(id, status, &told.output),
                None => CheckState::assumed(id, CheckStatus::Critical),
            }
        };
        self.told.iter().map(|(id, told)| (id.clone(), state(id, told))).collect()
    }
}

impl Told {
    pub(super) fn of(state: &CheckState) -> Option<Self> {
        Some(Self { status: state.verdict.status()?.name().into(), output: state.output.clone() })
    }

    pub(super) fn all_in(wanted: &Wanted) -> BTreeMap<String, Self> {
        let told = wanted.states.iter().filter_map(|(check, tracked)| match check {
            Check::Ttl { id, .. } => Some((id.clone(), Self::of(&tracked.state)?)),
            Check::Probed(_) => None,
        });
        told.collect()
    }
}

impl Registered {
    pub(super) fn declared(&self) -> Declared {
        let services = self.services.values().map(Service::of_consul).collect();
        let mut declared = Declared { services, ..Declared::default() };
        let mut attach = |service_id: &String, check| {
            declared.attached.entry(service_id.clone()).or_default().push(check);
        };
        for given in self.checks.values() {
            let check =
                NamedCheck::of_consul(given, &Files::default()).unwrap_or_else(|_| NamedCheck {
                    id: given.id.clone(),
                    ..NamedCheck::or_failing(&given.check, &Files::default())
                });
            attach(&given.service_id, check);
        }
        for (service_id, reason) in &self.maintenance {
            attach(service_id, maintenance(service_id, reason));
        }
        declared
    }

    pub(super) fn remove_service(&mut self, id: &str) {
        self.services.remove(id);
        self.checks.retain(|_, check| check.service_id != id);
        self.maintenance.remove(id);
    }
}

fn maintenance(service_id: &str, reason: &str) -> NamedCheck {
    let shown = maintenance_check(Some(service_id).filter(|id| !id.is_empty()), reason);
    let state = CheckState::new(CheckStatus::Critical, &format!("in maintenance: {reason}"), "");
    let judge = Judge::Source { kind: "maintenance", state };
    NamedCheck { id: shown.id, name: shown.name, notes: shown.notes, judge }
}
