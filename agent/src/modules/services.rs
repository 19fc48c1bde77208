//! The services of modules.

use muster_client::CheckStatus;
use muster_proto::module::{self, ServiceCheck};

use super::status::{Sight, failure_of};
use super::{Kept, Member, Outcome};
use crate::checks::{CheckState, Files, Verdict};
use crate::service::{NamedCheck, Service};
use crate::wanted::Wanted;

/// The kind of the check that fails while a service's container is not fit.
const CONTAINER: &str = "container";

pub(super) fn all(outcome: &Outcome, sight: &Sight) -> Vec<Service> {
    let mut services = Vec::new();
    for module in &outcome.modules {
        for member in &module.deployment.containers {
            for declared in &member.services {
                let mut service = declared_service(module, declared);
                if let Some(cause) = failure_of(module, member, !declared.check.is_empty(), sight) {
                    let state = CheckState::saying(CheckStatus::Critical, &cause);
                    service.checks.insert(0, NamedCheck::observed(CONTAINER, state));
                }
                services.push(service);
            }
        }
    }
    services
}

/// The checks of a module that is kept stopped do not run.
fn declared_service(module: &Kept, declared: &module::Service) -> Service {
    let named = |given: &ServiceCheck| {
        let text = given.ca_file.as_ref().and_then(|path| module.deployment.authorities.get(path));
        NamedCheck::or_failing(
            given,
            &Files { authorities: text.map(|text| &**text), directory: None },
        )
    };
    let checks = declared.check.iter().filter(|_| !module.declared.stopped).map(named).collect();
    Service { row: declared.instance(&module.declared.module), checks }
}

/// What the declared checks of a container's services say.
pub(super) struct Verdicts<'a> {
    pub(super) wanted: &'a Wanted,
    pub(super) node_id: &'a str,
}

impl Verdicts<'_> {
    pub(super) fn of(&self, module: &Kept, member: &Member) -> Vec<Verdict> {
        let verdict = |declared| {
            self.wanted.verdict_of(&declared_service(module, declared).on_node(self.node_id).checks)
        };
        member.services.iter().map(verdict).collect()
    }
}
