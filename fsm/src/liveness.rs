//! What must be heard from to stay, and what silence does.
//!
//! The state has no timers. The leader keeps those, and logs only its verdicts and the heartbeats
//! that undo one.

use std::sync::Arc;
use std::time::Duration;

use muster_proto::v1::{EventKind, HeartbeatRequest, HeartbeatResponse, NodeStatus, Reason};
use muster_proto::{Error, Quoted, namespace_or_default};
use prost::Message;

use crate::log::write::Request;
use crate::log::{Command, Expiry, LapsedInstance, Outcome, outcome};
use crate::node::Caller;
use crate::step::Step;
use crate::{Effects, State};

/// Something that lapses unless it is renewed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Lease {
    Node(Arc<str>),
    /// By namespace and id.
    Instance(Arc<str>, Arc<str>),
}

/// What a command would do if it were the next in the log.
pub struct Rehearsal {
    pub outcome: Outcome,
    /// Empty if the command would be refused.
    pub renewed: Vec<Lease>,
    /// It would change nothing and is worth no stored outcome, so `outcome` can answer it.
    pub needs_no_log: bool,
}

impl Command {
    pub fn may_renew(&self) -> bool {
        match self.request() {
            Some(Request::Heartbeat(_) | Request::RegisterNode(_)) => true,
            Some(Request::RegisterInstances(request)) => {
                request.instances.iter().any(|row| row.ttl_ms > 0)
            }
            _ => false,
        }
    }
}

impl State {
    /// Applies `command` to a copy, so that an answer without the log follows the log's rules.
    pub fn rehearse(&self, command: &Command) -> Rehearsal {
        let mut copy = self.clone();
        let applied = copy.apply(command.clone(), &self.version, &mut Effects::default());
        let outcome =
            applied.ok().and_then(|bytes| Outcome::decode(&bytes[..]).ok()).unwrap_or_default();
        let node = |id: &str| vec![Lease::Node(id.into())];
        let (renewed, only_renews) = match (command.request(), &outcome.result) {
            (Some(Request::Heartbeat(request)), Some(outcome::Result::Heard(_))) => {
                (node(&request.id), true)
            }
            (Some(Request::Heartbeat(_)), _) => (Vec::new(), true),
            (_, Some(outcome::Result::Node(registered))) => (node(&registered.id), false),
            (Some(Request::RegisterInstances(request)), Some(outcome::Result::Registered(_))) => {
                let leased = request.instances.iter().filter(|row| row.ttl_ms > 0);
                let leases: Vec<_> = leased
                    .map(|row| {
                        Lease::Instance(
                            namespace_or_default(&row.namespace).into(),
                            row.id.as_str().into(),
                        )
                    })
                    .collect();
                let is_all = leases.len() == request.instances.len();
                (leases, is_all)
            }
            _ => (Vec::new(), false),
        };
        Rehearsal { outcome, renewed, needs_no_log: only_renews && copy.index == self.index }
    }

    /// Each ready node and each instance with a TTL, and how long it may be silent.
    pub fn leases(&self, heartbeat_ttl: Duration) -> impl Iterator<Item = (Lease, Duration)> {
        let ready = self.nodes.by_id.iter().filter(|(_, stored)| !stored.is_down());
        ready
            .map(move |(id, _)| (Lease::Node(id.clone()), heartbeat_ttl))
            .chain(self.services.leases())
            .chain(self.holds.leases())
    }

    /// The command that ends `lapsed`, and deletes up to `room` nodes that were down by that time.
    pub fn expiry(&self, lapsed: &[Lease], down_by_ms: Option<u64>, room: usize) -> Expiry {
        let mut expiry = Expiry::default();
        for lease in lapsed {
            match lease {
                Lease::Node(id) => expiry.silent_nodes.push(String::from(&**id)),
                Lease::Instance(namespace, id) => {
                    expiry.instances.extend(self.instance(namespace, id).map(|row| {
                        LapsedInstance {
                            namespace: row.namespace,
                            id: row.id,
                            modify_index: row.modify_index,
                        }
                    }));
                }
            }
        }
        if let Some(down_by_ms) = down_by_ms {
            let forgotten =
                self.nodes.by_id.iter().filter(|(_, stored)| self.is_forgotten(stored, down_by_ms));
            expiry.forgotten_nodes =
                forgotten.take(room).map(|(id, _)| String::from(&**id)).collect();
            expiry.down_by_ms = down_by_ms;
        }
        expiry
    }

    pub(crate) fn expire(&mut self, expiry: &Expiry, step: &mut Step) {
        self.access.delete_expired(&expiry.expired_tokens, step);
        for id in &expiry.silent_nodes {
            if let Ok(stored) = self.nodes.find(id) {
                self.store_node(
                    stored.with_status(NodeStatus::Down, self.clock_ms),
                    EventKind::NodeRegistration,
                    step,
                );
            }
        }
        for LapsedInstance { namespace, id, modify_index } in &expiry.instances {
            if let Some(row) =
                self.instance(namespace, id).filter(|row| row.modify_index == *modify_index)
            {
                self.remove_instance(&row, step);
            }
        }
        for id in &expiry.forgotten_nodes {
            if self.nodes.find(id).is_ok_and(|stored| self.is_forgotten(&stored, expiry.down_by_ms))
            {
                self.remove_node(id, step);
            }
        }
    }

    pub(crate) fn heartbeat(
        &mut self,
        HeartbeatRequest { id, session }: &HeartbeatRequest,
        caller: &Caller,
        step: &mut Step,
    ) -> Result<HeartbeatResponse, Error> {
        let stored = self.nodes.find(id)?;
        if !caller.is_node(id) {
            return Err(Reason::Denied
                .because(format!("a heartbeat of node {} needs its secret", Quoted(id))));
        }
        stored.check_session(session)?;
        self.store_node(
            stored.with_status(NodeStatus::Ready, self.clock_ms),
            EventKind::NodeRegistration,
            step,
        );
        Ok(HeartbeatResponse { index: self.index_of_node_and_instances(id), ..Default::default() })
    }

    pub(crate) fn index_of_node_and_instances(&self, id: &str) -> u64 {
        match self.nodes.get(id) {
            Some(node) => node.modify_index.max(self.services.index_of_owner(id)),
            None => self.nodes.index,
        }
    }
}
