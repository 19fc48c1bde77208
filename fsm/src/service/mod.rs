//! Service instances: the table, the commands that change it and the queries on it.

mod across;
mod choose;
mod joined;
mod queries;
mod resolve;
mod search;
mod space;
mod table;
mod writes;

use muster_proto::check::Problems;
use muster_proto::limits::HELD_LISTED;
use muster_proto::v1::{
    CheckStatus, DeleteInstanceRequest, DrainInstanceRequest, Health, Instance, Reason,
    RegisterInstancesRequest, RegisterInstancesResponse,
};
use muster_proto::{DEFAULT_NAMESPACE, Error, Quoted, namespace_or_default};

pub use across::{Inventory, ListInstances};
pub use queries::{GetService, ListServices, Page};
pub use resolve::{Resolution, ResolveName};
pub use search::{FoundInstances, Search, SearchInstances, Within};
pub(crate) use space::Encoded;
pub(crate) use table::{Loaded, Services, has_same_content};

use crate::State;
use crate::admission::{Key, is_new};
use crate::node::Caller;
use crate::operation::Context;
use crate::step::Step;

impl State {
    fn check_namespaces(&self, request: &RegisterInstancesRequest, problems: &mut Problems) {
        for (row, instance) in request.instances.iter().enumerate() {
            let name = namespace_or_default(&instance.namespace);
            if !self.namespaces.by_name.contains_key(name) {
                let cause = format_args!(
                    "{} does not exist; make it with `muster namespace apply`",
                    Quoted(name)
                );
                problems.invalid(format_args!("Services[{row}].Namespace"), cause);
            }
        }
    }

    fn register_instances(
        &mut self,
        mut request: RegisterInstancesRequest,
        context: &Context,
        step: &mut Step,
    ) -> Result<RegisterInstancesResponse, Error> {
        let mut problems = Problems::default();
        self.check_namespaces(&request, &mut problems);
        for (row, instance) in request.instances.iter_mut().enumerate() {
            let stored = self.instance(namespace_or_default(&instance.namespace), &instance.id);
            self.check_owner(row, instance, stored.as_ref(), &context.caller, &mut problems);
            let list = instance.initializers.as_ref().filter(|_| is_new(instance, stored.as_ref()));
            self.initializers.check_list(
                format_args!("Services[{row}].Initializers"),
                list,
                &mut problems,
            );
            // Only an operator ends a drain, so it outlasts whatever the instance's owner sends.
            let drained = stored.filter(|stored| stored.drained);
            instance.drained = drained.is_some();
            instance.drain_reason = drained.map(|stored| stored.drain_reason).unwrap_or_default();
        }
        problems.into_result()?;
        if let (Some(expected), [instance]) = (request.if_index, &request.instances[..]) {
            let stored = self.instance(namespace_or_default(&instance.namespace), &instance.id);
            self.check_if_index(expected, &instance.id, stored.as_ref())?;
        }
        let mut response = RegisterInstancesResponse::default();
        for instance in request.instances {
            if let Some(held) = self.admit_instance(self.with_defaults(instance), context, step) {
                response.held_count += 1;
                response.held.extend((response.held.len() < HELD_LISTED).then_some(held));
            }
        }
        response.index = step.index();
        Ok(response)
    }

    /// Whether it is released or held.
    pub(crate) fn instance(&self, namespace: &str, id: &str) -> Option<Instance> {
        self.services.get(namespace, id).or_else(|| self.holds.instance(namespace, id).cloned())
    }

    /// `instance` is as [`Self::instance`] returned it.
    pub(crate) fn remove_instance(&mut self, instance: &Instance, step: &mut Step) {
        if self.remove_hold(&Key::instance(&instance.namespace, &instance.id), step).is_none() {
            self.services.remove(instance, step);
        }
    }

    /// Both the node that the instance names and the one that its stored form names must be the
    /// caller, or a row could be taken over by its ID.
    fn check_owner(
        &self,
        row: usize,
        instance: &Instance,
        stored: Option<&Instance>,
        caller: &Caller,
        problems: &mut Problems,
    ) {
        let is_foreign = |node: &&String| !node.is_empty() && !caller.is_node(node);
        let (field, cause) = if let Some(node) = Some(&instance.node_id).filter(is_foreign) {
            let cause = match self.nodes.get(node) {
                Some(_) => format!("writing for node {} needs that node's secret", Quoted(node)),
                None => format!("node {} is not registered", Quoted(node)),
            };
            ("NodeID", cause)
        } else if let Some(node) = stored.map(|stored| &stored.node_id).filter(is_foreign) {
            ("ID", format!("{} belongs to node {}", Quoted(&instance.id), Quoted(node)))
        } else {
            return;
        };
        problems.add(Reason::Denied, format_args!("Services[{row}].{field}"), cause);
    }

    /// Compares with the index that reads show, which a restore raises.
    fn check_if_index(
        &self,
        expected: u64,
        id: &str,
        stored: Option<&Instance>,
    ) -> Result<(), Error> {
        let shown = stored.map(|stored| stored.modify_index.max(self.restored_index));
        let cause = match shown {
            _ if expected == shown.unwrap_or(0) => return Ok(()),
            Some(index) => format!("has ModifyIndex {index}"),
            None => "does not exist".to_owned(),
        };
        Err(Reason::Conflict.because(format!("cas: instance {} {cause}", Quoted(id))))
    }

    pub(crate) fn with_defaults(&self, mut instance: Instance) -> Instance {
        if instance.namespace.is_empty() {
            instance.namespace = DEFAULT_NAMESPACE.to_owned();
        }
        instance.weight.get_or_insert(1);
        if instance.datacenter.is_empty()
            && let Some(node) = self.nodes.get(&instance.node_id)
        {
            instance.datacenter.clone_from(&node.datacenter);
        }
        self.with_health(instance)
    }

    /// A row stores the health that reads show, so that they need not look up its node.
    fn with_health(&self, mut instance: Instance) -> Instance {
        let node_serves = self.nodes.by_id.get(&*instance.node_id).is_none_or(|node| node.serves());
        let fails =
            !instance.failure.is_empty() || instance.has_check_that_is(CheckStatus::Critical);
        let serves = node_serves && !fails && !instance.drained;
        instance.set_status(if serves { Health::Passing } else { Health::Critical });
        instance
    }

    fn drain_instance(
        &mut self,
        request: DrainInstanceRequest,
        caller: &Caller,
        step: &mut Step,
    ) -> Result<(), Error> {
        if *caller != Caller::NotANode {
            let message = "only an operator may drain an instance, or end its drain";
            return Err(Reason::Denied.because(message));
        }
        let namespace = namespace_or_default(&request.namespace);
        let is_meant = |stored: &Instance| {
            request.service_name.is_empty() || request.service_name == stored.service_name
        };
        let mut instance =
            self.instance(namespace, &request.id).filter(is_meant).ok_or_else(not_found)?;
        instance.drained = request.enable;
        instance.drain_reason = if request.enable { request.reason } else { String::new() };
        let instance = self.with_health(instance);
        if self.holds.instance(namespace, &request.id).is_some() {
            self.update_held(instance, step);
        } else {
            self.services.upsert(instance, step);
        }
        Ok(())
    }

    pub(crate) fn update_health_of_instances(&mut self, node_id: &str, step: &mut Step) {
        for instance in self.services.owned_by(node_id) {
            self.services.upsert(self.with_health(instance), step);
        }
        for instance in self.holds.instances_of(node_id).cloned().collect::<Vec<_>>() {
            self.update_held(self.with_health(instance), step);
        }
    }

    fn delete_instance(
        &mut self,
        request: &DeleteInstanceRequest,
        caller: &Caller,
        step: &mut Step,
    ) -> Result<(), Error> {
        let stored = self.instance(namespace_or_default(&request.namespace), &request.id);
        let stored = stored.ok_or_else(not_found)?;
        caller.check_may_delete(&stored.node_id)?;
        if let Some(expected) = request.if_index {
            self.check_if_index(expected, &stored.id, Some(&stored))?;
        }
        self.remove_instance(&stored, step);
        Ok(())
    }
}

fn not_found() -> Error {
    Reason::NotFound.because("service registration not found")
}
