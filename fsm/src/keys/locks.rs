//! Granting and freeing locks.

use std::sync::Arc;

use muster_proto::message;
use muster_proto::v1::{KeyValue, Session};

use super::table::Key;
use crate::State;
use crate::log::LockDelay;
use crate::step::Step;

/// Consul once took zero for its default, so clients ask for this in order to have no delay.
const NO_DELAY_MS: u64 = 1;

impl State {
    pub fn lock_delays(&self) -> impl Iterator<Item = &LockDelay> {
        self.keys.delays.values()
    }

    /// The stored entry, or an empty one that is not stored yet.
    pub(super) fn entry_or_new(&self, key: &str) -> KeyValue {
        self.keys.get(key).cloned().unwrap_or_else(|| message!(KeyValue { key: key.into() }))
    }

    pub(super) fn is_free(&self, key: &str) -> bool {
        !self.keys.delays.contains_key(key)
            && self.keys.get(key).is_none_or(|entry| entry.session.is_empty())
    }

    /// Stores `entry` as held by `session`. Its key must be free.
    pub(super) fn grant(
        &mut self,
        mut entry: KeyValue,
        session: &str,
        step: &mut Step,
    ) -> Arc<KeyValue> {
        if self.sessions.get(session).is_some_and(|own| own.waits_for == entry.key) {
            self.sessions.set_wait(session, "", step);
        }
        entry.session = session.into();
        entry.lock_index = entry.lock_index.saturating_add(1);
        entry.fence = step.next_index();
        self.keys.store(entry, step)
    }

    /// Call this when a key may have become free.
    pub(super) fn pass_on(&mut self, key: &str, step: &mut Step) {
        if let Some(next) = self.sessions.first_waiting_for(key).filter(|_| self.is_free(key)) {
            self.grant(self.entry_or_new(key), &next, step);
        }
    }

    pub(super) fn release(&mut self, mut entry: KeyValue, step: &mut Step) -> Arc<KeyValue> {
        entry.session.clear();
        entry.fence = 0;
        self.keys.store(entry, step)
    }

    /// Call this before an operation releases or deletes `key`. As in Consul, that frees it at once, unless
    /// its holder counts on a delay however it loses the key.
    pub(super) fn delay_if_asked(&mut self, key: &str, step: &Step) {
        let holder = self.keys.get(key).and_then(|entry| self.sessions.get(&entry.session));
        if let Some(holder) = holder.filter(|holder| holder.delays_every_loss).cloned() {
            self.begin_delay(key, &holder, step);
        }
    }

    fn begin_delay(&mut self, key: &str, holder: &Session, step: &Step) {
        if holder.lock_delay_ms > NO_DELAY_MS {
            self.keys.delay(key, holder.lock_delay_ms, step.next_index());
        }
    }

    /// All of them end before any key passes on, so that none of them is granted another's.
    pub(crate) fn end_sessions(&mut self, ids: &[impl AsRef<str>], step: &mut Step) {
        let ended: Vec<_> =
            ids.iter().filter_map(|id| self.sessions.remove(id.as_ref(), step)).collect();
        for session in ended {
            self.free_keys_of(&session, |_| false, step);
        }
    }

    /// The session has been removed.
    pub(super) fn free_keys_of(
        &mut self,
        session: &Session,
        skips_delay: impl Fn(&str) -> bool,
        step: &mut Step,
    ) {
        let held: Vec<Key> = self.keys.held_by(&session.id).cloned().collect();
        for key in held {
            if !skips_delay(&key) {
                self.begin_delay(&key, session, step);
            }
            if session.deletes_keys {
                self.keys.remove(&key, step);
            } else {
                self.release(self.entry_or_new(&key), step);
            }
            self.pass_on(&key, step);
        }
    }

    /// A delay that has begun anew since the leader looked goes on.
    pub(crate) fn end_delays(&mut self, ended: &[LockDelay], step: &mut Step) {
        for delay in ended {
            if self.keys.delays.get(&*delay.key) == Some(delay) {
                self.keys.delays.remove(&*delay.key);
                self.pass_on(&delay.key, step);
            }
        }
    }
}
