//! The state that readers see, and its link to the log.
//!
//! After a commit the order is apply, publish, wake, reply. A reader takes the published state
//! without a lock, and keeps it for as long as it likes.

use std::io::{self, BufRead};
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use muster_fsm::{State, Topic};
use muster_proto::Version;
use muster_raft::{Frozen, Machine};

use crate::waiters::Waiters;

pub(crate) struct Store {
    published: ArcSwap<State>,
    supported: Version,
    pub(crate) waiters: Waiters,
}

impl Store {
    pub(crate) fn new(supported: Version) -> Self {
        Self { published: ArcSwap::default(), supported, waiters: Waiters::default() }
    }

    pub(crate) fn state(&self) -> Arc<State> {
        self.published.load_full()
    }

    fn apply_and_publish(&self, commands: &[Bytes]) -> io::Result<Vec<Bytes>> {
        let mut state = State::clone(&self.state());
        let mut woken = Vec::new();
        let applied =
            commands.iter().map(|command| state.apply(command, &self.supported, &mut woken));
        let outcomes = applied.map(|outcome| Ok(outcome?.into())).collect::<io::Result<_>>()?;
        self.published.store(Arc::new(state));
        self.waiters.wake(&woken);
        Ok(outcomes)
    }
}

impl Machine for Store {
    fn apply(&self, commands: &[Bytes]) -> io::Result<Vec<Bytes>> {
        if self.published.load().is_restoring() {
            return tokio::task::block_in_place(|| self.apply_and_publish(commands));
        }
        self.apply_and_publish(commands)
    }

    fn freeze(&self) -> Frozen {
        let state = self.state();
        Box::new(move |output| state.write_snapshot(output))
    }

    fn restore(&self, snapshot: &mut dyn BufRead) -> io::Result<()> {
        self.published.store(Arc::new(State::read_snapshot(snapshot, &self.supported)?));
        self.waiters.wake(&[Topic::Everything]);
        Ok(())
    }
}
