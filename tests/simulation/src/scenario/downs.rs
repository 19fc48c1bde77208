//! Learns from the servers' event streams when a node is marked down.
//!
//! A leader's log would not do, since a successor may commit the expiry and say nothing.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use muster_client::{EventFilter, EventKind, NodeStatus, Subject};
use tokio::time::sleep;

use super::agents::Agent;
use super::fleet::Fleet;
use super::roles::Role;
use super::server::Server;
use super::until;

pub(super) struct Down {
    pub(super) agent: Rc<Agent>,
    /// The server that was the first to tell of it.
    pub(super) witness: Rc<Server>,
}

#[derive(Default)]
pub(super) struct Downs {
    /// By the id of the agent's host, and the index of the event.
    known: RefCell<BTreeSet<(usize, u64)>>,
    unjudged: RefCell<Vec<Down>>,
}

impl Downs {
    pub(super) fn take_unjudged(&self) -> Vec<Down> {
        self.unjudged.take()
    }
}

/// Follows the events of one server, from the operator's host.
pub(super) async fn follow(fleet: Rc<Fleet>, server: Rc<Server>) {
    let client = fleet.client_of_server(&server).stale().with_timeout(Duration::ZERO);
    let mut events = client.events(EventFilter::in_namespace("*").topic("Node"));
    loop {
        until(|| server.role.get() != Role::Spare).await;
        let Ok(frame) = events.next().await else {
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        for event in frame.events.iter().filter(|e| e.kind() == EventKind::NodeRegistration) {
            if let Some(Subject::Node(node)) = &event.subject
                && node.status() == NodeStatus::Down
                && let Some(agent) = fleet.agents.iter().find(|agent| agent.host.name == node.name)
                && fleet.downs.known.borrow_mut().insert((agent.host.id, frame.index))
            {
                fleet.timeline().count("State: a node went down");
                let down = Down { agent: agent.clone(), witness: server.clone() };
                fleet.downs.unjudged.borrow_mut().push(down);
            }
        }
    }
}
