//! The catalog's writes. An *external* node has no agent: it sends no heartbeats, never goes down, and
//! its checks stay as they were last given.

use std::sync::Arc;

use muster_proto::check::{Check, check_address, check_health_checks};
use muster_proto::limits::{CHECKS, ID_BYTES};
use muster_proto::{DEFAULT_NAMESPACE, NODE_ADDRESS, NODE_META, Quoted, message};

use crate::admission::Key;
use crate::log::{CatalogDeregister, CatalogRegister, PlacedCheck};
use crate::node::Stored;
use crate::operation::prelude::*;
use crate::{Subject, Verb};

impl CatalogRegister {
    /// Whether it makes its node, or changes more of it than its checks.
    fn changes_node(&self, stored: Option<&Stored>) -> bool {
        stored.is_none_or(|stored| !self.skips_node_update && !self.describes(&stored.node))
    }

    /// Whether [`Self::updated`] would leave `node` as it is.
    fn describes(&self, node: &Node) -> bool {
        let is_given = |(key, value): (&String, &String)| match key.strip_prefix(NODE_META) {
            Some(key) => self.node_meta.get(key) == Some(value),
            None => key == NODE_ADDRESS && *value == self.address,
        };
        (self.datacenter.is_empty() || self.datacenter == node.datacenter)
            && node.attributes.len() == self.node_meta.len() + 1
            && node.attributes.iter().all(is_given)
    }

    fn updated(&self, node: &Node) -> Node {
        let mut node = node.clone();
        let meta =
            self.node_meta.iter().map(|(key, value)| (format!("{NODE_META}{key}"), value.clone()));
        node.attributes = meta.chain([(NODE_ADDRESS.to_owned(), self.address.clone())]).collect();
        if !self.datacenter.is_empty() {
            node.datacenter.clone_from(&self.datacenter);
        }
        node
    }

    fn service_id(&self) -> Option<&str> {
        self.service.as_ref().map(Instance::consul_id)
    }
}

impl Operation for CatalogRegister {
    const SINCE: Version = VERSION_0_2;

    fn properties(&self) -> Properties<'_> {
        // Only a new address or a check of the node rewrites its other instances, and both are rare.
        let cost = if self.service.is_some() { Cost::ByRequest } else { Cost::ByState };
        Properties { owner: Owner::Local, audit: Audit::Skip, cost, renews: Renews::Nothing }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        if rights.manages() {
            return Ok(());
        }
        let stored = state.nodes.named(&self.node);
        let concerns_node =
            self.changes_node(stored) || self.checks.iter().any(|own| own.service_id.is_empty());
        let may_write = |row: &Instance| {
            rights.may(Verb::Write, Subject::Service(DEFAULT_NAMESPACE, &row.service_name))
        };
        let stored_row = |id: &str| state.consul_instance(&stored?.node.id, id);
        let ids =
            self.service_id().into_iter().chain(self.checks.iter().map(|own| &*own.service_id));
        // Were a stray check's service merely not found, anyone could probe for ids.
        let may_write_all = ids.filter(|id| !id.is_empty()).all(|id| match stored_row(id) {
            Some(row) => {
                may_write(&row)
                    && state.may_alter(&Key::instance(DEFAULT_NAMESPACE, &row.id), rights)
            }
            None => self.service_id() == Some(id),
        });
        let is_idle = self.service.is_none() && self.checks.is_empty();
        rights.require(
            (rights.may(Verb::Write, Subject::Nodes) || !concerns_node && !is_idle)
                && may_write_all
                && self.service.as_ref().is_none_or(may_write),
        )
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        let node = message!(RegisterNodeRequest {
            name: self.node.clone(),
            id: self.node_id.clone(),
            datacenter: self.datacenter.clone(),
            attributes: self.node_meta.clone(),
        });
        Check::check(&node, problems);
        check_address("Address", &self.address, problems);
        let checks: Vec<_> = self.checks.iter().filter_map(|own| own.check.clone()).collect();
        check_health_checks("Checks", &checks, problems);
        if let Some(service) = &self.service {
            let instances = vec![service.clone()];
            Check::check(&RegisterInstancesRequest { instances, if_index: None }, problems);
        }
    }

    fn generate(&mut self, generator: &Generator) -> Generated {
        // Nobody learns the secret, so nobody can act as the node.
        let (mut fields, _) = generator.id_and_secret(&mut generator.uuid());
        fields.datacenter = generator.origin.datacenter.to_owned();
        Generated::fields(fields)
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        let old = state.nodes.named(&self.node);
        let old_node = old.map(|old| old.node.clone());
        let mut stored = state.external_node(&self, old, &context)?;
        let node_id = stored.node.id.clone();
        let mut rows: Vec<Instance> = Vec::new();
        if let Some(mut row) = self.service {
            row.id = ConsulFields::instance_id(row.consul_id(), &node_id);
            row.node_id.clone_from(&node_id);
            if let Some(old) = state.instance(DEFAULT_NAMESPACE, &row.id) {
                if old.node_id != node_id {
                    let message = format!("ID: another instance has the id {}", Quoted(&row.id));
                    return Err(Reason::Conflict.because(message).into());
                }
                row.checks = old.checks;
                row.drained = old.drained;
                row.drain_reason = old.drain_reason;
            }
            rows.push(row);
        }
        for PlacedCheck { service_id, check } in self.checks {
            let check = check.unwrap_or_default();
            if service_id.is_empty() {
                put_check(&mut stored.edit().checks, check)?;
                continue;
            }
            if rows.iter().all(|row| row.consul_id() != service_id) {
                let missing =
                    || format!("ServiceID: the node has no service {}", Quoted(&service_id));
                let row = state.consul_instance(&node_id, &service_id);
                rows.push(row.ok_or_else(|| Reason::Invalid.because(missing()))?);
            }
            for row in rows.iter_mut().filter(|row| row.consul_id() == service_id) {
                put_check(&mut row.checks, check.clone())?;
            }
        }

        // Most requests leave their node as it is, and `stored` then shares it with the table.
        let is_node_changed = old_node.as_ref().is_none_or(|old| !Arc::ptr_eq(old, &stored.node));
        let has_moved = old_node.filter(|_| is_node_changed).is_some_and(|old| {
            (old.attributes.get(NODE_ADDRESS), &old.datacenter)
                != (stored.node.attributes.get(NODE_ADDRESS), &stored.node.datacenter)
        });
        if has_moved {
            let held = state.holds.instances_of(&node_id).cloned();
            let mut others: Vec<_> =
                state.services.owned_by(&node_id).into_iter().chain(held).collect();
            others.retain(|other| rows.iter().all(|row| row.id != other.id));
            rows.extend(others);
        }
        let node = stored.node.clone();
        if is_node_changed {
            state.store_node(stored, EventKind::NodeRegistration, step);
        }
        for mut row in rows {
            if row.consul.as_ref().is_some_and(|own| !own.has_own_address) {
                row.address = node.attributes.get(NODE_ADDRESS).cloned().unwrap_or_default();
            }
            row.datacenter.clone_from(&node.datacenter);
            state.admit_instance(state.with_defaults(row), &context, step);
        }
        Ok(step.written())
    }
}

fn put_check(checks: &mut Vec<HealthCheck>, check: HealthCheck) -> Result<(), Error> {
    match checks.iter().position(|own| own.id == check.id) {
        Some(position) => checks[position] = check,
        None if checks.len() < CHECKS => checks.push(check),
        None => {
            let message = format!("Checks: a service or a node has at most {CHECKS}");
            return Err(Reason::Invalid.because(message));
        }
    }
    Ok(())
}

fn has_agent(name: &str) -> Error {
    Reason::Conflict.because(format!(
        "Node: {} has an agent, which would undo this; use that agent's /v1/agent routes",
        Quoted(name)
    ))
}

impl State {
    /// The node as `request` leaves it, but for its checks. `old` has its name. Nothing is stored yet.
    fn external_node(
        &self,
        request: &CatalogRegister,
        old: Option<&Stored>,
        context: &Context,
    ) -> Result<Stored, Error> {
        let mut stored = match old {
            Some(old) if !old.node.is_external => return Err(has_agent(&request.node)),
            Some(old) if request.node_id.is_empty() || request.node_id == old.node.id => {
                old.clone()
            }
            None if self.nodes.get(&request.node_id).is_none() => {
                let generated = &context.generated;
                let id = if request.node_id.is_empty() { &generated.id } else { &request.node_id };
                let node = message!(Node {
                    id: id.clone(),
                    name: request.node.clone(),
                    datacenter: generated.datacenter.clone(),
                    is_external: true,
                });
                Stored::new(node, &generated.secret_hash)
            }
            _ => return Err(Reason::Conflict.because("ID: a node keeps its id and its name")),
        };
        if request.changes_node(old) {
            stored.node = request.updated(&stored.node).into();
        }
        Ok(stored)
    }

    /// The instance that Consul's API shows under `service_id` on this node. An empty `node_id` stands
    /// for no node.
    fn consul_instance(&self, node_id: &str, service_id: &str) -> Option<Instance> {
        let ids = [&*ConsulFields::instance_id(service_id, node_id), service_id];
        let mut found = ids.into_iter().filter_map(|id| self.instance(DEFAULT_NAMESPACE, id));
        found.find(|row| row.node_id == node_id && row.consul_id() == service_id)
    }

    fn instance_with_check(&self, node_id: &str, check_id: &str) -> Option<Instance> {
        let held = self.holds.instances_of(node_id).cloned();
        let mut rows = self.services.owned_by(node_id).into_iter().chain(held);
        rows.find(|row| row.checks.iter().any(|check| check.id == check_id))
    }
}

impl CatalogDeregister {
    /// `None` if there is no such node, and empty if the request is about the instances without one.
    fn node_id<'a>(&self, state: &'a State) -> Option<&'a str> {
        if self.node.is_empty() { Some("") } else { Some(&state.nodes.named(&self.node)?.node.id) }
    }
}

impl Operation for CatalogDeregister {
    const SINCE: Version = VERSION_0_2;

    fn properties(&self) -> Properties<'_> {
        let is_whole_node = self.service_id.is_empty() && self.check_id.is_empty();
        Properties {
            owner: Owner::Local,
            audit: if is_whole_node { Audit::Subject(&self.node) } else { Audit::Skip },
            cost: if self.service_id.is_empty() { Cost::ByState } else { Cost::ByRequest },
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        let node_id = self.node_id(state);
        let row = node_id.and_then(|node_id| match &*self.service_id {
            "" => state.instance_with_check(node_id, &self.check_id),
            id => state.consul_instance(node_id, id),
        });
        let is_allowed = match row {
            Some(row) => rights.node().is_none() && state.may_delete("", &row.id, rights),
            None => rights.may(Verb::Write, Subject::Nodes),
        };
        rights.require(rights.manages() || is_allowed)
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.plain_text("Node", &self.node, ID_BYTES);
        if self.node.is_empty() {
            problems.required("ServiceID", &self.service_id);
        }
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    /// As in Consul, what is absent counts as deregistered.
    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        let Some(node_id) = self.node_id(state).map(str::to_owned) else {
            return Ok(step.written());
        };
        context.caller.check_may_delete(&node_id)?;
        if !self.service_id.is_empty() {
            if let Some(row) = state.consul_instance(&node_id, &self.service_id) {
                state.remove_instance(&row, step);
            }
        } else if self.check_id.is_empty() {
            state.remove_node(&node_id, step);
        } else {
            let mut stored = state.nodes.find(&node_id)?;
            if !stored.node.is_external {
                return Err(has_agent(&self.node).into());
            }
            if let Some(mut row) = state.instance_with_check(&node_id, &self.check_id) {
                row.checks.retain(|check| check.id != self.check_id);
                state.admit_instance(state.with_defaults(row), &context, step);
            } else {
                stored.edit().checks.retain(|check| check.id != self.check_id);
                state.store_node(stored, EventKind::NodeRegistration, step);
            }
        }
        Ok(step.written())
    }
}
