//! The sessions, and the checks that they depend on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use muster_proto::limits::{SESSIONS, SESSIONS_PER_NODE};
use muster_proto::v1::{CheckStatus, HealthCheck, Reason, Session};
use muster_proto::{Error, NODE_ALIVE_CHECK, Quoted};

use super::table::Key;
use crate::step::Step;
use crate::{Change, Lease, State, Topic};

type Id = Arc<str>;

#[derive(Clone, Default)]
pub(crate) struct Sessions {
    by_id: OrdMap<Id, Arc<Session>>,
    /// Those that have a node, each after its node's id.
    by_node: OrdSet<(Id, Id)>,
    /// Those that wait, each after its key and the index at which it began to.
    waiting: OrdSet<(Key, u64, Id)>,
    pub(crate) index: u64,
}

fn place_in_queue(session: &Session, id: &Id) -> Option<(Key, u64, Id)> {
    let key = Some(&*session.waits_for).filter(|key| !key.is_empty())?;
    Some((key.into(), session.modify_index, id.clone()))
}

fn place_on_node(session: &Session, id: &Id) -> Option<(Id, Id)> {
    (!session.node_id.is_empty()).then(|| (session.node_id.as_str().into(), id.clone()))
}

impl Sessions {
    pub(crate) fn get(&self, id: &str) -> Option<&Session> {
        self.by_id.get(id).map(|session| &**session)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Session> {
        self.by_id.values().map(|session| &**session)
    }

    pub(crate) fn count(&self) -> usize {
        self.by_id.len()
    }

    fn of_node<'a>(&'a self, node_id: &'a str) -> impl Iterator<Item = &'a Session> {
        let from_node = self.by_node.range((Id::from(node_id), Id::default())..);
        let own = from_node.take_while(move |(node, _)| **node == *node_id);
        own.filter_map(|(_, id)| self.get(id))
    }

    pub(super) fn first_waiting_for(&self, key: &str) -> Option<Id> {
        if self.waiting.is_empty() {
            return None;
        }
        let (own, _, id) = self.waiting.get_next(&(Key::from(key), 0, Id::default()))?;
        (**own == *key).then(|| id.clone())
    }

    pub(crate) fn leases(&self) -> impl Iterator<Item = (Lease, Duration)> {
        let leased = self.by_id.iter().filter(|(_, session)| session.ttl_ms > 0);
        leased.map(|(id, own)| (Lease::Session(id.clone()), Duration::from_millis(own.ttl_ms)))
    }

    /// An empty `key` ends the session's wait. One that already waits for `key` keeps its place.
    pub(super) fn set_wait(&mut self, id: &str, key: &str, step: &mut Step) {
        if let Some(mut session) = self.get(id).filter(|own| own.waits_for != key).cloned() {
            session.waits_for = key.into();
            self.store(session, step);
        }
    }

    fn store(&mut self, mut session: Session, step: &mut Step) -> Arc<Session> {
        self.take_out(&session.id);
        self.note_change(&session.id, step);
        session.modify_index = self.index;
        if session.create_index == 0 {
            session.create_index = self.index;
        }
        let session = self.load(session);
        step.announce(Change::session(session.clone(), false));
        session
    }

    pub(super) fn remove(&mut self, id: &str, step: &mut Step) -> Option<Arc<Session>> {
        let session = self.take_out(id)?;
        self.note_change(id, step);
        step.announce(Change::session(session.clone(), true));
        Some(session)
    }

    fn note_change(&mut self, id: &str, step: &mut Step) {
        step.change(Topic::Session(id.into()));
        self.index = step.change(Topic::Sessions);
    }

    fn take_out(&mut self, id: &str) -> Option<Arc<Session>> {
        let (id, session) = self.by_id.remove_with_key(id)?;
        place_on_node(&session, &id).and_then(|place| self.by_node.remove(&place));
        place_in_queue(&session, &id).and_then(|place| self.waiting.remove(&place));
        Some(session)
    }

    pub(crate) fn load(&mut self, session: Session) -> Arc<Session> {
        let id = Id::from(&*session.id);
        self.by_node.extend(place_on_node(&session, &id));
        self.waiting.extend(place_in_queue(&session, &id));
        let session = Arc::new(session);
        self.by_id.insert(id, session.clone());
        session
    }
}

impl State {
    pub(super) fn create_session(
        &mut self,
        mut session: Session,
        step: &mut Step,
    ) -> Result<Arc<Session>, Error> {
        let full = |limit: String| {
            Reason::TooLarge.because(format!("{limit} sessions; end some, or give them a TTL"))
        };
        if self.sessions.count() >= SESSIONS {
            return Err(full(format!("a region has at most {SESSIONS}")));
        }
        if session.has_node() {
            let missing = || format!("Node: there is no node {}", Quoted(&session.node));
            let stored = self.nodes.named(&session.node);
            session.node_id =
                stored.ok_or_else(|| Reason::Conflict.because(missing()))?.node.id.clone();
            if self.sessions.of_node(&session.node_id).count() >= SESSIONS_PER_NODE {
                return Err(full(format!("a node has at most {SESSIONS_PER_NODE}")));
            }
            let sound = self.sound_checks(&session.node_id, session.checks.iter());
            if let Some(id) = session.checks.iter().find(|id| !sound.contains(*id)) {
                let [id, node] = [id, &session.node].map(|text| Quoted(text));
                let message = format!("Checks: {id} is critical or missing on node {node}");
                return Err(Reason::Conflict.because(message));
            }
        }
        Ok(self.sessions.store(session, step))
    }

    /// The ids of the node's checks that are not critical. Its instances are read only if one of the
    /// `wanted` ids may be theirs.
    fn sound_checks<'a>(
        &self,
        node_id: &str,
        mut wanted: impl Iterator<Item = &'a String>,
    ) -> BTreeSet<String> {
        let Some(stored) = self.nodes.by_id.get(node_id) else { return BTreeSet::new() };
        let sound =
            |check: HealthCheck| (check.status() != CheckStatus::Critical).then_some(check.id);
        let mut ids: BTreeSet<_> = stored.node.checks.iter().cloned().filter_map(sound).collect();
        ids.extend(stored.has_lease().then(|| NODE_ALIVE_CHECK.to_owned()));
        if wanted.any(|id| !ids.contains(id)) {
            let instances = self.services.owned_by(node_id).into_iter();
            ids.extend(instances.flat_map(|row| row.checks).filter_map(sound));
        }
        ids
    }

    /// The sessions whose node this command has deleted, or whose checks it has failed.
    pub(crate) fn failed_sessions(&self, step: &Step) -> Vec<String> {
        let mut failed = Vec::new();
        if self.sessions.by_node.is_empty() {
            return failed;
        }
        for node_id in step.woken_nodes() {
            let sessions = || self.sessions.of_node(&node_id);
            let exists = self.nodes.get(&node_id).is_some();
            let sound = self.sound_checks(&node_id, sessions().flat_map(|own| &own.checks));
            let has_failed =
                |own: &&Session| !exists || own.checks.iter().any(|id| !sound.contains(id));
            failed.extend(sessions().filter(has_failed).map(|own| own.id.clone()));
        }
        failed
    }

    pub(super) fn end_all_sessions(&mut self, step: &mut Step) {
        let ids: Vec<Id> = self.sessions.by_id.keys().cloned().collect();
        self.end_sessions(&ids, step);
    }
}
