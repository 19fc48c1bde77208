//! The state that readers see, and its link to the log.
//!
//! After a commit the order is apply, publish, wake, reply. A reader takes the published state
//! without a lock, and keeps it for as long as it likes.

use std::io::{self, BufRead};
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use muster_fsm::log::Command;
use muster_fsm::{Effects, State, Topic};
use muster_platform::Workers;
use muster_proto::Version;
use muster_proto::versions::VERSION_0_2;
use muster_raft::{Digester, Format, Frozen, Machine, Metrics};
use tokio::time::Instant;

use crate::events::EventLog;
use crate::waiters::Waiters;

pub(crate) struct Store {
    published: ArcSwap<State>,
    supported: Version,
    workers: Arc<dyn Workers>,
    metrics: Metrics,
    pub(crate) waiters: Waiters,
    pub(crate) events: EventLog,
}

impl Store {
    pub(crate) fn new(supported: Version, workers: Arc<dyn Workers>, metrics: Metrics) -> Self {
        Self {
            published: ArcSwap::default(),
            supported,
            workers,
            metrics,
            waiters: Waiters::default(),
            events: EventLog::default(),
        }
    }

    pub(crate) fn state(&self) -> Arc<State> {
        self.published.load_full()
    }

    fn apply_and_publish(&self, commands: Vec<Command>) -> io::Result<Vec<Bytes>> {
        let began = Instant::now();
        let mut state = State::clone(&self.state());
        let mut effects = Effects::default();
        let mut outcomes = Vec::with_capacity(commands.len());
        for command in commands {
            outcomes.push(state.apply(command, &self.supported, &mut effects)?.into());
        }
        self.publish(state, effects);
        self.metrics.histogram("muster_apply_seconds", &[]).record(began.elapsed());
        Ok(outcomes)
    }

    fn publish(&self, state: State, Effects { woken, changes }: Effects) {
        let index = state.index();
        self.published.store(Arc::new(state));
        if woken.contains(&Topic::Everything) {
            self.events.restart_after(index);
        } else {
            self.events.append(changes);
        }
        self.waiters.wake(&woken);
    }
}

impl Machine for Store {
    fn apply(&self, commands: &[Bytes]) -> io::Result<Vec<Bytes>> {
        let commands =
            commands.iter().map(|bytes| Command::read(bytes)).collect::<Result<Vec<_>, _>>()?;
        if commands.iter().any(Command::may_be_slow) {
            return self.workers.run_in_place(|| self.apply_and_publish(commands));
        }
        self.apply_and_publish(commands)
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
        let effects = Effects { woken: vec![Topic::Everything], changes: Vec::new() };
        self.publish(State::read_snapshot(snapshot, &self.supported)?, effects);
        Ok(())
    }

    fn format(&self) -> Format {
        if *self.published.load().version() >= VERSION_0_2 { Format::V2 } else { Format::V1 }
    }
}
