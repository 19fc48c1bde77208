//! Keys, and the sessions that lock them.
//!
//! # Invariants
//!
//! - A key has at most one holder, and that session exists.
//! - A grant's fencing number is the index of its command, and a command grants a key once. The index
//!   only rises, through a restore too, so the number needs no counter that could be lost.
//! - A key that was taken from its holder is granted to nobody until its lock delay has ended. Only an
//!   `Expiry` ends a delay, and the leader counts it from when it has applied its start.
//! - A key that has waiters is held or delayed. The command that frees it grants it to the first.
//!
//! # After a restore
//!
//! Every session has ended, whether the backup or the running cluster had it. A holder that is cut off
//! may not know that yet, so the locks of both are delayed as after any other end.

mod locks;
mod queries;
mod sessions;
mod table;
mod transaction;
mod writes;

pub use queries::{GetKey, GetSession, ListKeys, ListSessions};
pub(crate) use sessions::Sessions;
pub(crate) use table::Keys;

use crate::State;
use crate::step::Step;

impl State {
    /// The step has its final index already.
    pub(crate) fn restore_keys(&mut self, backup: &mut State, step: &mut Step) {
        for state in [&mut *self, &mut *backup] {
            state.end_all_sessions(step);
        }
        self.keys.replace_with(&backup.keys, step.index());
    }
}
