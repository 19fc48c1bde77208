//! The packets on their way, and what becomes of each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::connection::{CALLEE, CALLER, End, EndId, FIRST_RESEND_MS, Heard, Packet, peer_of};
use super::rules::{Effect, Rule};
use crate::machine::host::Host;
use crate::timeline::Timeline;

const LONGEST_RESEND_MS: u64 = 3200;
const BETWEEN_SITES_MS: u64 = 20;

#[derive(Default)]
pub(super) struct Backlog {
    pub(super) waiting: VecDeque<EndId>,
    pub(super) acceptor: Option<Waker>,
}

pub(super) struct Wires {
    timeline: Timeline,
    random: SmallRng,
    pub(super) hosts: Vec<Arc<Host>>,
    /// By host and port.
    pub(super) listeners: BTreeMap<(usize, u16), Backlog>,
    connections: BTreeMap<u64, [End; 2]>,
    rules: BTreeMap<u64, Rule>,
    last_id: u64,
    /// When the first outgoing packet of each end that has one is next due.
    due: BTreeSet<(u64, EndId)>,
    fingerprint: DefaultHasher,
}

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Network(Arc<Mutex<Wires>>);

/// Keeps a rule in force until it is dropped.
pub(crate) struct RuleInForce(Network, u64);

impl Drop for RuleInForce {
    fn drop(&mut self) {
        self.0.wires().rules.remove(&self.1);
    }
}

impl Network {
    pub(crate) fn new(timeline: Timeline, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Wires {
            timeline,
            random: SmallRng::seed_from_u64(seed),
            hosts: Vec::new(),
            listeners: BTreeMap::new(),
            connections: BTreeMap::new(),
            rules: BTreeMap::new(),
            last_id: 0,
            due: BTreeSet::new(),
            fingerprint: DefaultHasher::new(),
        })))
    }

    pub(super) fn wires(&self) -> MutexGuard<'_, Wires> {
        self.0.lock()
    }

    pub(crate) fn attach(&self, make_host: impl FnOnce(usize) -> Host) -> Arc<Host> {
        let hosts = &mut self.wires().hosts;
        let host = Arc::new(make_host(hosts.len()));
        hosts.push(host.clone());
        host
    }

    pub(crate) fn hosts(&self) -> Vec<Arc<Host>> {
        self.wires().hosts.clone()
    }

    pub(crate) fn impose(&self, rule: Rule) -> RuleInForce {
        let mut wires = self.wires();
        let id = wires.new_id();
        wires.rules.insert(id, rule);
        RuleInForce(self.clone(), id)
    }

    /// Whether no rule stands between the two, in either direction.
    pub(crate) fn is_clear(&self, one: &Host, other: &Host) -> bool {
        let wires = self.wires();
        !wires.rules.values().any(|rule| rule.applies(one, other) || rule.applies(other, one))
    }

    /// Resets about half of a host's connections, at one end. The other learns of it when it next sends.
    pub(crate) fn break_connections(&self, host: &Host) {
        let Wires { connections, random, .. } = &mut *self.wires();
        for ends in connections.values_mut() {
            if ends.iter().any(|end| end.host.id == host.id) && random.random() {
                let end = &mut ends[random.random_range(0..2)];
                end.unread.clear();
                end.hear(Heard::Reset);
            }
        }
    }

    /// A hash of every packet that has arrived, and of its time.
    pub(crate) fn fingerprint(&self) -> u64 {
        self.wires().fingerprint.finish()
    }

    /// Delivers the packets that are due.
    pub(crate) fn deliver(&self) {
        let mut wires = self.wires();
        let now_ms = wires.timeline.now_ms();
        while let Some(&(at_ms, sender)) = wires.due.first()
            && at_ms <= now_ms
        {
            wires.due.pop_first();
            wires.deliver_next(sender, now_ms);
        }
    }
}

impl Wires {
    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// The connection of an end that is held always exists.
    pub(super) fn end(&mut self, (connection, side): EndId) -> &mut End {
        &mut self.connections.get_mut(&connection).expect("the connection is gone")[side]
    }

    /// Begins a connection, and returns the caller's end.
    pub(super) fn open(&mut self, caller: Arc<Host>, callee: Arc<Host>, port: u16) -> EndId {
        let id = self.new_id();
        self.connections.insert(id, [End::new(caller, true), End::new(callee, false)]);
        self.send((id, CALLER), Packet::Open { port });
        (id, CALLER)
    }

    pub(super) fn close(&mut self, id: EndId) {
        self.end(id).is_held = false;
        if self.end(peer_of(id)).is_held {
            self.send(id, Packet::Finish);
        } else {
            self.connections.remove(&id.0);
        }
    }

    pub(super) fn send(&mut self, sender: EndId, packet: Packet) {
        let from = self.end(sender).host.clone();
        let to = self.end(peer_of(sender)).host.clone();
        let mut delay_ms = self.random.random_range(1..=3);
        if from.site != to.site {
            delay_ms += BETWEEN_SITES_MS;
        }
        for rule in self.rules.values().filter(|rule| rule.applies(&from, &to)) {
            if let Effect::DelayMs(most_ms) = rule.effect {
                delay_ms += self.random.random_range(most_ms / 2..=most_ms);
            }
        }
        let at_ms = self.timeline.now_ms() + delay_ms;
        if self.end(sender).outgoing.is_empty() {
            self.due.insert((at_ms, sender));
        }
        self.end(sender).outgoing.push_back((at_ms, packet));
    }

    fn deliver_next(&mut self, sender: EndId, now_ms: u64) {
        if !self.connections.contains_key(&sender.0) {
            return;
        }
        let end = self.end(sender);
        let is_dead = end.is_forgotten() || end.heard == Heard::Reset;
        let Some((_, packet)) = end.outgoing.front() else { return };
        let is_discarded = is_dead && !matches!(packet, Packet::Reset);
        let is_opening = matches!(packet, Packet::Open { .. });
        if !is_discarded && !self.passes(sender, is_opening) {
            let end = self.end(sender);
            let at_ms = now_ms + end.resend_ms;
            end.resend_ms = LONGEST_RESEND_MS.min(end.resend_ms * 2);
            self.due.insert((at_ms, sender));
            return;
        }
        let end = self.end(sender);
        end.resend_ms = FIRST_RESEND_MS;
        let Some((_, packet)) = end.outgoing.pop_front() else { return };
        if let Some(&(at_ms, _)) = end.outgoing.front() {
            self.due.insert((at_ms, sender));
        }
        if !is_discarded {
            (now_ms, sender, &packet).hash(&mut self.fingerprint);
            self.arrive(peer_of(sender), packet);
        }
    }

    fn passes(&mut self, (connection, side): EndId, is_opening: bool) -> bool {
        let ends = &self.connections[&connection];
        let (from, to) = (&ends[side].host, &ends[1 - side].host);
        let is_stopped = self.rules.values().any(|rule| match rule.effect {
            Effect::DropPackets => rule.applies(from, to),
            Effect::LosePackets(share) => rule.applies(from, to) && self.random.random_bool(share),
            Effect::DropCalls => rule.applies(&ends[CALLER].host, &ends[CALLEE].host),
            Effect::DropNewCalls => is_opening && rule.applies(from, to),
            Effect::DelayMs(_) | Effect::RefuseNewCalls => false,
        });
        !is_stopped && ends[1 - side].is_present()
    }

    fn arrive(&mut self, id: EndId, packet: Packet) {
        let end = self.end(id);
        let is_gone = !end.is_held || end.is_forgotten() || end.heard == Heard::Reset;
        match packet {
            Packet::Open { port } => self.answer_call(id, port),
            Packet::Data(_) if is_gone => self.send(id, Packet::Reset),
            Packet::Data(bytes) => {
                end.unread.extend_from_slice(&bytes);
                end.wake_reader();
            }
            Packet::Accept => end.hear(Heard::Accept),
            Packet::Finish => end.hear(Heard::Finish),
            Packet::Reset => end.hear(Heard::Reset),
        }
    }

    fn answer_call(&mut self, id: EndId, port: u16) {
        let caller = self.end(peer_of(id)).host.clone();
        let callee = self.end(id).host.clone();
        let refuses =
            |rule: &Rule| rule.effect == Effect::RefuseNewCalls && rule.applies(&caller, &callee);
        let is_refused = self.rules.values().any(refuses);
        let Some(backlog) = self.listeners.get_mut(&(callee.id, port)).filter(|_| !is_refused)
        else {
            return self.send(id, Packet::Reset);
        };
        backlog.waiting.push_back(id);
        if let Some(acceptor) = backlog.acceptor.take() {
            callee.wake(acceptor);
        }
        self.end(id).accept();
        self.send(id, Packet::Accept);
    }
}
