//! The state that readers see, and its link to the log.
//!
//! After a commit the order is apply, publish, wake, reply. A reader takes the published state, and
//! keeps it unchanged for as long as it likes. That state lies between two committed commands, which
//! may be of one entry. Taking it waits for at most one small command.

use std::io::{self, BufRead};
use std::sync::Arc;

use bytes::Bytes;
use muster_fsm::log::Command;
use muster_fsm::{Effects, State, Topic};
use muster_platform::Workers;
use muster_proto::Version;
use muster_proto::versions::VERSION_0_2;
use muster_raft::{Digester, Format, Frozen, Machine, Metrics};
use parking_lot::RwLock;
use tokio::time::Instant;

use crate::events::EventLog;
use crate::waiters::Waiters;

/// A larger command could keep readers waiting for a millisecond.
const IN_PLACE_BYTES: usize = 4 << 10;

pub(crate) struct Store {
    published: RwLock<Arc<State>>,
    supported: Version,
    workers: Arc<dyn Workers>,
    metrics: Metrics,
    pub(crate) waiters: Waiters,
    pub(crate) events: EventLog,
}

impl Store {
    pub(crate) fn new(supported: Version, workers: Arc<dyn Workers>, metrics: Metrics) -> Self {
        Self {
            published: RwLock::default(),
            supported,
            workers,
            metrics,
            waiters: Waiters::default(),
            events: EventLog::default(),
        }
    }

    pub(crate) fn state(&self) -> Arc<State> {
        self.published.read().clone()
    }

    /// Changes the published state itself, which spares copying the paths to the changed rows. A
    /// reader that holds the state keeps its version all the same, since shared parts are copied.
    fn apply_in_place(&self, commands: Vec<Command>) -> io::Result<Vec<Bytes>> {
        let mut effects = Effects::default();
        let mut outcomes = Vec::with_capacity(commands.len());
        for command in commands {
            let mut state = self.published.write();
            let outcome = Arc::make_mut(&mut state).apply(command, &self.supported, &mut effects);
            outcomes.push(outcome?.into());
        }
        self.announce(effects);
        Ok(outcomes)
    }

    /// Keeps no reader waiting, and publishes nothing if a command is unreadable.
    fn apply_to_copy(&self, commands: Vec<Command>) -> io::Result<Vec<Bytes>> {
        let mut state = State::clone(&self.state());
        let mut effects = Effects::default();
        let mut outcomes = Vec::with_capacity(commands.len());
        for command in commands {
            outcomes.push(state.apply(command, &self.supported, &mut effects)?.into());
        }
        self.publish(state);
        self.announce(effects);
        Ok(outcomes)
    }

    fn publish(&self, state: State) {
        let old = std::mem::replace(&mut *self.published.write(), Arc::new(state));
        drop(old); // Freeing a state can take long, so it happens outside the lock.
    }

    fn announce(&self, Effects { woken, changes }: Effects) {
        if woken.contains(&Topic::Everything) {
            self.events.restart_after(self.state().index());
        } else {
            self.events.append(changes);
        }
        self.waiters.wake(&woken);
    }
}

impl Machine for Store {
    fn apply(&self, encoded: &[Bytes]) -> io::Result<Vec<Bytes>> {
        let began = Instant::now();
        let commands =
            encoded.iter().map(|bytes| Command::read(bytes)).collect::<Result<Vec<_>, _>>()?;
        let is_small = encoded.iter().all(|bytes| bytes.len() <= IN_PLACE_BYTES);
        let outcomes = if commands.iter().any(Command::may_be_slow) {
            self.workers.run_in_place(|| self.apply_to_copy(commands))
        } else if is_small && commands.iter().all(Command::is_write) {
            self.apply_in_place(commands)
        } else {
            self.apply_to_copy(commands)
        };
        self.metrics.histogram("muster_apply_seconds", &[]).record(began.elapsed());
        outcomes
    }

    fn freeze(&self) -> Frozen {
        let state = self.state();
        Box::new(move |output| state.write_snapshot(output))
    }

    fn digester(&self) -> Digester {
        let state = self.state();
        Box::new(move || state.digest().into())
    }

    fn restore(&self, snapshot: &mut dyn BufRead) -> io::Result<()> {
        self.publish(State::read_snapshot(snapshot, &self.supported)?);
        self.announce(Effects { woken: vec![Topic::Everything], changes: Vec::new() });
        Ok(())
    }

    fn format(&self) -> Format {
        if *self.published.read().version() >= VERSION_0_2 { Format::V2 } else { Format::V1 }
    }
}

#[cfg(test)]
mod tests {
    use muster_fsm::Origin;
    use muster_fsm::log::{RaiseVersion, Write};
    use muster_platform::Platform;
    use muster_proto::v1::EnsureIdentityRequest;
    use prost::Message;

    use super::*;
    use crate::events::Next;

    fn ensure(name: &str) -> Bytes {
        let write = Write::from(EnsureIdentityRequest { name: name.into(), ..Default::default() });
        write.into_command(&Origin::default(), String::new).0.encode_to_vec().into()
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_state_that_a_reader_holds_stays_as_it_was_and_each_command_makes_its_event() {
        let store = Store::new(VERSION_0_2, Platform::system().workers, Metrics::discarded());
        let founding = Command::raise_version(&VERSION_0_2, RaiseVersion::default());
        store.apply(&[founding.encode_to_vec().into(), ensure("a")]).unwrap();
        let held = store.state();
        let digest = held.digest();
        store.apply(&[ensure("b"), ensure("c")]).unwrap();

        assert_eq!(held.digest(), digest);
        assert_eq!(store.state().index(), held.index() + 2);
        for index in [held.index(), held.index() + 1, held.index()] {
            let Some(Next::Frame(frame)) = store.events.after(index) else { panic!("{index}") };
            assert_eq!((frame.index, frame.changes.len()), (index + 1, 1));
        }
    }
}
