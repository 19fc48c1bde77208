//! Registering, storing and removing a node, with all that belongs to it.

use muster_proto::v1::{EventKind, NodeStatus, Reason, RegisterNodeRequest, RegisterNodeResponse};
use muster_proto::versions::VERSION_0_2;
use muster_proto::{Error, Quoted};

use super::{Caller, Stored};
use crate::log::GeneratedFields;
use crate::module::asked_folders_of;
use crate::step::Step;
use crate::{Change, State};

impl State {
    /// Whether a node has been down for long enough to be deleted. A node that is drained, is exempt
    /// or has modules is kept, so that a long maintenance does not undo those settings.
    pub(crate) fn is_forgotten(&self, stored: &Stored, down_by_ms: u64) -> bool {
        let is_kept =
            stored.node.drained || stored.node.exempt || self.hosts.has_modules(&stored.node.id);
        stored.is_down() && stored.down_since_ms <= down_by_ms && !is_kept
    }

    pub(super) fn register_node(
        &mut self,
        request: RegisterNodeRequest,
        generated: GeneratedFields,
        caller: &Caller,
        step: &mut Step,
    ) -> Result<RegisterNodeResponse, Error> {
        let secret_holder = self.nodes.with_secret(&generated.secret_hash).map(|id| &**id);
        let id = match (request.id.as_str(), secret_holder) {
            ("", Some(holder)) => holder.to_owned(),
            ("", None) => generated.id,
            (id, _) => id.to_owned(),
        };
        let old = self.nodes.by_id.get(&*id).cloned();
        let created = old.is_none();
        if !created && secret_holder != Some(&id) && !caller.is_node(&id) {
            let message = format!("node {} exists, and changing it needs its secret", Quoted(&id));
            return Err(Reason::Denied.because(message));
        }
        if secret_holder.is_some_and(|holder| holder != id)
            || self.access.has_secret(&generated.secret_hash)
        {
            return Err(
                Reason::Conflict.because("SecretID: another node or a token has this secret")
            );
        }
        if let Some(running) = old.as_ref().filter(|old| !old.is_down()) {
            running.check_session(&request.session)?;
        }
        let predecessor = self.nodes.predecessor(&request.name, &id)?;

        let mut stored = old.unwrap_or_default();
        if created || !generated.secret_is_generated {
            stored.secret_hash = generated.secret_hash.into();
        }
        if request.session.is_empty() {
            stored = stored.with_status(NodeStatus::Ready, self.clock_ms);
        } else {
            stored.edit().session = request.session;
        }
        let node = stored.edit();
        node.id = id.clone();
        node.name = request.name;
        node.attributes = request.attributes;
        node.links = request.links;
        let declared_by = (request.contract, request.tool_runner, request.accounts);
        if !created
            && (node.contract, &node.tool_runner, &node.accounts)
                != (declared_by.0, &declared_by.1, &declared_by.2)
        {
            self.hosts.note_change(&id, step);
        }
        (node.contract, node.tool_runner, node.accounts) = declared_by;
        if asked_folders_of(&node.report).ne(asked_folders_of(&request.report)) {
            self.hosts.note_news(step);
        }
        node.report = request.report;
        node.checks = request.checks;
        if !request.datacenter.is_empty() {
            node.datacenter = request.datacenter;
        } else if created {
            node.datacenter = generated.datacenter;
        }
        if let Some(Stored { node: predecessor, .. }) = predecessor {
            // A host that is reinstalled during its maintenance must not return to service by that.
            if predecessor.drained {
                node.drained = true;
                node.drain_reason = predecessor.drain_reason.clone();
            }
            // Nor must it stop its modules.
            if created && self.version >= VERSION_0_2 {
                self.hosts.pass_on(&predecessor.id, &id, step);
            }
            self.remove_node(&predecessor.id, step);
        }
        self.store_node(stored, EventKind::NodeRegistration, step);
        Ok(RegisterNodeResponse { id, created, index: step.index(), ..Default::default() })
    }

    /// The node and the health of its instances change at one index, or not at all.
    pub(crate) fn store_node(&mut self, mut stored: Stored, kind: EventKind, step: &mut Step) {
        let id = stored.node.id.clone();
        if self.nodes.by_id.get(&*id) == Some(&stored) {
            return;
        }
        let index = self.nodes.note_change(&id, step);
        let old = self.nodes.remove(&id);
        for named in old.iter().chain([&stored]) {
            step.wake(named.topic_of_name());
        }
        let serves = stored.serves();
        // The modules of a node that is down have no status.
        if old.as_ref().is_some_and(|old| old.is_down() != stored.is_down())
            && self.version >= VERSION_0_2
            && self.hosts.has_modules(&id)
        {
            self.hosts.note_news(step);
        }
        stored.edit().modify_index = index;
        stored.edit().create_index = old.as_ref().map_or(index, |old| old.node.create_index);
        step.announce(Change::node(kind, stored.node.clone()));
        if old
            .as_ref()
            .is_some_and(|old| old.node.shown_in_consul() != stored.node.shown_in_consul())
        {
            self.services.note_change_of_node(&id, step);
        }
        self.nodes.insert(stored);
        if old.is_some_and(|old| old.serves() != serves) {
            self.update_health_of_instances(&id, step);
        }
    }

    /// The node, its instances and its assignments leave at one index.
    pub(crate) fn remove_node(&mut self, id: &str, step: &mut Step) {
        let Some(stored) = self.nodes.remove(id) else { return };
        self.nodes.note_change(id, step);
        step.wake(stored.topic_of_name());
        step.announce(Change::node(EventKind::NodeDeregistration, stored.node));
        for key in self.holds.keys_of(id) {
            self.remove_hold(&key, step);
        }
        self.services.delete_all_of(id, step);
        self.hosts.forget(id, step);
    }
}
