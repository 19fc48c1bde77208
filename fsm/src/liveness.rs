//! Leases: the nodes, instances and sessions that must be renewed, and what their expiry does.
//!
//! The state has no timers. The leader keeps those, and logs only its verdicts and the heartbeats
//! that undo a verdict.

use std::sync::Arc;
use std::time::Duration;

use muster_proto::namespace_or_default;
use muster_proto::v1::{EventKind, Instance, NodeStatus};
use prost::Message;

use crate::log::{Command, Expiry, LapsedInstance, Outcome, outcome};
use crate::operation::Renews;
use crate::step::Step;
use crate::{Effects, State};

/// Something that lapses unless it is renewed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Lease {
    Node(Arc<str>),
    /// By namespace and id.
    Instance(Arc<str>, Arc<str>),
    Session(Arc<str>),
}

/// How long a lease may be silent, and how many rows its expiry changes.
pub struct LeaseTerms {
    pub ttl: Duration,
    pub rows: usize,
}

/// What a command would do if it were the next in the log.
pub struct DryRun {
    pub outcome: Outcome,
    /// Empty if the command would be refused.
    pub renewed: Vec<Lease>,
    /// It would change nothing and is worth no stored outcome, so `outcome` can answer it.
    pub needs_no_log: bool,
}

impl Command {
    pub fn may_renew(&self) -> bool {
        !matches!(self.renews(), Renews::Nothing)
    }

    fn renews(&self) -> Renews<'_> {
        self.request().map_or(Renews::Nothing, |request| request.properties().renews)
    }
}

fn leases_of(rows: &[Instance]) -> impl Iterator<Item = Lease> {
    rows.iter().filter(|row| row.ttl_ms > 0).map(|row| {
        Lease::Instance(namespace_or_default(&row.namespace).into(), row.id.as_str().into())
    })
}

impl State {
    /// Applies `command` to a copy, so that an answer without the log follows the log's rules.
    pub fn dry_run(&self, command: &Command) -> DryRun {
        let mut copy = self.clone();
        let applied = copy.apply(command.clone(), &self.version, &mut Effects::default());
        let outcome =
            applied.ok().and_then(|bytes| Outcome::decode(&bytes[..]).ok()).unwrap_or_default();
        let node = |id: &str| vec![Lease::Node(id.into())];
        let (renewed, only_renews) = match (command.renews(), &outcome.result) {
            (Renews::Heartbeat(id), Some(outcome::Result::Heard(_))) => (node(id), true),
            (Renews::Session(id), Some(outcome::Result::Session(_))) => {
                (vec![Lease::Session(id.into())], true)
            }
            (Renews::Heartbeat(_) | Renews::Session(_) | Renews::OnlyReads, _) => {
                (Vec::new(), true)
            }
            (Renews::RegisteredNode, Some(outcome::Result::Node(registered))) => {
                (node(&registered.id), false)
            }
            (Renews::Instances(rows), Some(outcome::Result::Registered(_))) => {
                let leases: Vec<_> = leases_of(rows).collect();
                let all_have_ttls = leases.len() == rows.len();
                (leases, all_have_ttls)
            }
            (Renews::Nothing | Renews::RegisteredNode | Renews::Instances(_), _) => {
                (Vec::new(), false)
            }
        };
        DryRun { outcome, renewed, needs_no_log: only_renews && copy.index == self.index }
    }

    /// The leases that `command` would renew, if they are all of instances that do not exist yet. Such
    /// a command needs the log in any case.
    pub fn first_leases(&self, command: &Command) -> Option<Vec<Lease>> {
        let Renews::Instances(rows) = command.renews() else { return None };
        let is_new =
            |row: &Instance| self.instance(namespace_or_default(&row.namespace), &row.id).is_none();
        rows.iter().all(is_new).then(|| leases_of(rows).collect())
    }

    /// Each ready node, and each instance and session with a TTL, and how long it may be silent.
    pub fn leases(&self, heartbeat_ttl: Duration) -> impl Iterator<Item = (Lease, Duration)> {
        let ready = self.nodes.by_id.iter().filter(|(_, stored)| stored.has_lease());
        ready
            .map(move |(id, _)| (Lease::Node(id.clone()), heartbeat_ttl))
            .chain(self.services.leases())
            .chain(self.holds.leases())
            .chain(self.sessions.leases())
    }

    /// Returns `None` if `lease` is no longer among the [`Self::leases`].
    pub fn terms_of(&self, lease: &Lease, heartbeat_ttl: Duration) -> Option<LeaseTerms> {
        match lease {
            Lease::Node(id) => {
                let is_ready = self.nodes.find(id).is_ok_and(|stored| stored.has_lease());
                is_ready.then(|| LeaseTerms { ttl: heartbeat_ttl, rows: self.rows_of_node(id) })
            }
            Lease::Instance(namespace, id) => {
                let row = self.instance(namespace, id).filter(|row| row.ttl_ms > 0)?;
                Some(LeaseTerms { ttl: Duration::from_millis(row.ttl_ms), rows: 1 })
            }
            Lease::Session(id) => {
                let ttl = Duration::from_millis(self.sessions.get(id)?.ttl_ms);
                Some(LeaseTerms { ttl, rows: 1 + self.keys.held_by(id).count() })
            }
        }
    }

    /// Counts a node and its instances.
    pub fn rows_of_node(&self, id: &str) -> usize {
        1 + self.services.count_owned_by(id)
    }

    /// The command that ends `lapsed`, and deletes up to `room` nodes that were down by that time.
    pub fn expiry(&self, lapsed: &[Lease], down_by_ms: Option<u64>, room: usize) -> Expiry {
        let mut expiry = Expiry::default();
        for lease in lapsed {
            match lease {
                Lease::Node(id) => expiry.silent_nodes.push(String::from(&**id)),
                Lease::Session(id) => expiry.silent_sessions.push(String::from(&**id)),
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
        let mut ended = self.failed_sessions(step);
        ended.extend_from_slice(&expiry.silent_sessions);
        self.end_sessions(&ended, step);
        self.end_delays(&expiry.passed_delays, step);
    }

    pub(crate) fn index_of_node_and_instances(&self, id: &str) -> u64 {
        match self.nodes.get(id) {
            Some(node) => node.modify_index.max(self.services.index_of_owner(id)),
            None => self.nodes.index,
        }
    }
}
