//! The changes that a caller can make to what is registered: which rights each takes, and its rules.

use muster_client::{CheckStatus, Error, Reason};
use muster_consul::{
    AgentRoute, CheckDefinition, Definitions, NODE_MAINTENANCE, Request, RightAsked,
    SERVICE_MAINTENANCE,
};
use muster_proto::limits::{CHECKS, OUTPUT_BYTES};
use muster_proto::{Quoted, few_lines};

use super::registered::Registered;
use crate::checks::{CheckState, Files};
use crate::config::{MAX_CHECKS, MAX_SERVICES};
use crate::service::{FirstStates, NamedCheck, Service, Source};
use crate::wanted::Wanted;

const NO_REASON: &str = "Maintenance mode is enabled, but no reason was given";

pub(super) enum Change {
    Register {
        definitions: Definitions,
        replaces_checks: bool,
    },
    DeregisterService(String),
    DeregisterCheck(String),
    /// The id is empty for the node. Without a reason, the maintenance ends.
    Maintenance {
        service_id: String,
        reason: Option<String>,
    },
}

/// The right to `access` a service or, without one, the node.
pub(super) fn right_to(access: &str, service: Option<&Service>) -> RightAsked {
    match service {
        Some(service) => RightAsked {
            namespace: service
                .consul_id()
                .map_or_else(|| service.row.namespace.clone(), |_| String::new()),
            ..RightAsked::new("service", &service.row.service_name, access)
        },
        None => RightAsked::new("node", "", access),
    }
}

pub(super) fn unknown(kind: &str, id: &str) -> Error {
    Reason::NotFound
        .because(format!("Unknown {kind} ID {}: this agent has no such {kind}", Quoted(id)))
}

/// The check of this id in Consul's API, with its service.
pub(super) fn find_check<'a>(
    wanted: &'a Wanted,
    id: &str,
) -> Option<(Option<&'a Service>, &'a NamedCheck)> {
    wanted.all_checks().find(|(_, check)| check.id == id)
}

/// `id` is empty for the node.
fn owner<'a>(wanted: &'a Wanted, id: &str) -> Result<Option<&'a Service>, Error> {
    let find =
        || wanted.service(id).map(|(_, service)| service).ok_or_else(|| unknown("service", id));
    (!id.is_empty()).then(find).transpose()
}

fn foreign(kind: &str, id: &str) -> Error {
    Reason::Conflict.because(format!(
        "the {kind} {} comes from a file, a module or a container's labels, and can be changed only there",
        Quoted(id)
    ))
}

impl Change {
    /// Returns `None` for a route that changes no definition.
    pub(super) fn of(route: &AgentRoute, request: &Request) -> Result<Option<Self>, Error> {
        let maintenance = |service_id: &str| {
            if request.text("enable").is_empty() {
                return Err(Reason::Invalid.because("enable: is required"));
            }
            let reason = Some(request.text("reason").trim()).filter(|text| !text.is_empty());
            let reason = few_lines(reason.unwrap_or(NO_REASON), OUTPUT_BYTES);
            let reason = request.flag("enable")?.then_some(reason);
            Ok(Self::Maintenance { service_id: service_id.into(), reason })
        };
        let ended = |id: &str| Self::Maintenance { service_id: id.into(), reason: None };
        Ok(Some(match route {
            AgentRoute::RegisterService => Self::Register {
                definitions: Definitions::of_service(&request.body)?,
                replaces_checks: request.flag("replace-existing-checks")?,
            },
            AgentRoute::RegisterCheck => Self::Register {
                definitions: Definitions::of_check(&request.body)?,
                replaces_checks: false,
            },
            AgentRoute::DeregisterService(id) => Self::DeregisterService(id.clone()),
            AgentRoute::DeregisterCheck(id) if id == NODE_MAINTENANCE => ended(""),
            AgentRoute::DeregisterCheck(id) => match id.strip_prefix(SERVICE_MAINTENANCE) {
                Some(service_id) if !service_id.is_empty() => ended(service_id),
                _ => Self::DeregisterCheck(id.clone()),
            },
            AgentRoute::ServiceMaintenance(id) => maintenance(id)?,
            AgentRoute::NodeMaintenance => maintenance("")?,
            _ => return Ok(None),
        }))
    }

    /// It takes the right to write whatever is replaced, too.
    pub(super) fn rights(&self, wanted: &Wanted) -> Result<Vec<RightAsked>, Error> {
        let write = |service| right_to("write", service);
        match self {
            Self::Register { definitions: Definitions { services, checks, .. }, .. } => {
                let mut rights = Vec::new();
                for service in services {
                    rights.push(RightAsked::new("service", &service.name, "write"));
                    rights.extend(wanted.service(&service.id).map(|(_, old)| write(Some(old))));
                }
                for check in checks {
                    if services.is_empty() {
                        rights.push(write(owner(wanted, &check.service_id)?));
                    }
                    rights.extend(find_check(wanted, &check.id).map(|(old, _)| write(old)));
                }
                rights.dedup();
                Ok(rights)
            }
            Self::DeregisterService(service_id) | Self::Maintenance { service_id, .. } => {
                Ok(vec![write(owner(wanted, service_id)?)])
            }
            Self::DeregisterCheck(id) => {
                Ok(vec![write(find_check(wanted, id).ok_or_else(|| unknown("check", id))?.0)])
            }
        }
    }

    /// Returns the states with which new checks begin. After an error, `registered` is to be dropped.
    pub(super) fn apply(
        self,
        registered: &mut Registered,
        wanted: &Wanted,
    ) -> Result<FirstStates, Error> {
        let must_be_ours = |id: &str| match wanted.service(id) {
            Some((source, _)) if source != Source::Api => Err(foreign("service", id)),
            _ => Ok(()),
        };
        let mut first_states = FirstStates::new();
        match self {
            Self::Register { definitions, replaces_checks } => {
                for check in &definitions.checks {
                    first_states.insert(check.id.clone(), first_state(check, registered, wanted)?);
                }
                for service in definitions.services {
                    must_be_ours(&service.id)?;
                    registered
                        .checks
                        .retain(|_, old| !replaces_checks || old.service_id != service.id);
                    registered.services.insert(service.id.clone(), service);
                }
                for check in definitions.checks {
                    add_check(check, registered, wanted)?;
                }
                keep_within_limits(registered, wanted)?;
            }
            Self::DeregisterService(id) => {
                must_be_ours(&id).map(|()| registered.remove_service(&id))?
            }
            Self::DeregisterCheck(id) => {
                _ = registered.checks.remove(&id).ok_or_else(|| foreign("check", &id))?
            }
            Self::Maintenance { service_id, reason: None } => {
                _ = registered.maintenance.remove(&service_id)
            }
            Self::Maintenance { service_id, reason: Some(reason) } => {
                registered.maintenance.insert(service_id, reason);
                keep_within_limits(registered, wanted)?;
            }
        }
        Ok(first_states)
    }
}

/// A check that is registered again keeps its state.
fn first_state(
    check: &CheckDefinition,
    registered: &Registered,
    wanted: &Wanted,
) -> Result<CheckState, Error> {
    match find_check(wanted, &check.id) {
        Some(_) if !registered.checks.contains_key(&check.id) => Err(foreign("check", &check.id)),
        Some((_, old)) => Ok(wanted.state_of(old).clone()),
        None => {
            Ok(CheckState::assumed(&check.id, check.first_status.unwrap_or(CheckStatus::Critical)))
        }
    }
}

fn add_check(
    check: CheckDefinition,
    registered: &mut Registered,
    wanted: &Wanted,
) -> Result<(), Error> {
    let invalid = |cause| Reason::Invalid.because(format!("check {}: {cause}", Quoted(&check.id)));
    NamedCheck::of_consul(&check, &Files::default())
        .map_err(|mistake| invalid(mistake.to_string()))?;
    let is_ours = registered.services.contains_key(&check.service_id);
    if check.deregister_after.is_some() && !is_ours && !check.service_id.is_empty() {
        return Err(invalid(
            "DeregisterCriticalServiceAfter: only a service from this API can be deregistered"
                .into(),
        ));
    }
    let others = registered
        .checks
        .values()
        .filter(|own| own.service_id == check.service_id && own.id != check.id);
    let declared =
        owner(wanted, &check.service_id).ok().flatten().map_or(0, |service| service.checks.len());
    if others.count() + declared >= CHECKS {
        return Err(invalid(format!("a service or a node has at most {CHECKS} checks")));
    }
    registered.checks.insert(check.id.clone(), CheckDefinition { first_status: None, ..check });
    Ok(())
}

/// What was attached to another source's service waits for that to return, until its room is needed.
fn keep_within_limits(registered: &mut Registered, wanted: &Wanted) -> Result<(), Error> {
    let Registered { services, checks, maintenance } = registered;
    if checks.len() > MAX_CHECKS || maintenance.len() > MAX_SERVICES {
        let exists = |id: &String| services.contains_key(id) || owner(wanted, id).is_ok();
        checks.retain(|_, check| exists(&check.service_id));
        maintenance.retain(|id, _| exists(id));
    }
    let counts = [("services", services.len(), MAX_SERVICES), ("checks", checks.len(), MAX_CHECKS)];
    match counts.into_iter().find(|(_, count, limit)| count > limit) {
        Some((what, _, limit)) => Err(Reason::Invalid
            .because(format!("an agent takes at most {limit} {what} through this API"))),
        None => Ok(()),
    }
}
