//! Moves time, and runs the processes that have something to do.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use muster_raft::Environment;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;
use tokio::time::{Instant, advance, sleep, sleep_until};

use super::host::{Exit, Host};
use super::network::Network;
use super::platform::environment;
use crate::timeline::Timeline;

/// tokio does not tell when its next timer ends. A process that gets no packet runs this often, so
/// to other hosts its timers seem up to this late.
const TICK_MS: u64 = 25;

type Program = LocalBoxFuture<'static, Result<(), String>>;

struct Start {
    host: Arc<Host>,
    program: Program,
    kills_before: u64,
}

/// The handle with which a scenario makes hosts and starts programs on them. Clones share it.
#[derive(Clone)]
pub(crate) struct World {
    pub(crate) timeline: Timeline,
    pub(crate) network: Network,
    random: Rc<RefCell<SmallRng>>,
    /// A runtime cannot be made or dropped inside another, so the scheduler does both between steps.
    starting: Rc<RefCell<Vec<Start>>>,
}

impl World {
    pub(crate) fn new(timeline: Timeline, seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let network = Network::new(timeline.clone(), random.random());
        Self { timeline, network, random: Rc::new(random.into()), starting: Rc::default() }
    }

    pub(crate) fn add_host(&self, name: String, site: usize) -> Arc<Host> {
        let seed = self.random.borrow_mut().random();
        self.network.attach(|id| Host::new(id, name, site, self.timeline.clone(), seed))
    }

    /// Powers the host on, and runs the program from the end of this step. The host must be idle.
    pub(crate) fn start<F>(
        &self,
        host: &Arc<Host>,
        program: impl FnOnce(Environment) -> F + 'static,
    ) where
        F: Future<Output = Result<(), String>>,
    {
        let environment = environment(host, &self.network);
        let program = Box::pin(async move { program(environment).await });
        let start = Start { host: host.clone(), program, kills_before: host.kills() };
        self.starting.borrow_mut().push(start);
    }
}

struct Process {
    host: Arc<Host>,
    tasks: Option<LocalSet>,
    runtime: Runtime,
    ran_at_ms: u64,
    /// What its monotonic clock should have shown then.
    clock: Instant,
}

impl Process {
    fn start(host: Arc<Host>, program: Program, now_ms: u64) -> Self {
        host.begin_process();
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("cannot make a runtime");
        let tasks = LocalSet::new();
        let ending = host.clone();
        tasks.spawn_local(async move {
            ending.end_process(program.await.map_or_else(Exit::Failed, |()| Exit::Stopped));
        });
        let clock = runtime.block_on(async { Instant::now() });
        Self { host, tasks: Some(tasks), runtime, ran_at_ms: now_ms, clock }
    }

    /// Brings its clock up to `now_ms`, wakes the tasks, and runs until all of them wait.
    fn run(&mut self, now_ms: u64, wakers: Vec<Waker>) {
        let elapsed_ms = now_ms - std::mem::replace(&mut self.ran_at_ms, now_ms);
        self.clock += Duration::from_micros(elapsed_ms * self.host.conditions().clock_speed);
        let clock = self.clock;
        let was_paused = elapsed_ms > TICK_MS;
        let step = async move {
            if was_paused {
                advance(clock.saturating_duration_since(Instant::now())).await;
            } else {
                sleep_until(clock).await;
            }
            wakers.into_iter().for_each(Waker::wake);
            // A paused clock moves only once no task can run.
            sleep(Duration::from_millis(1)).await;
        };
        if let Some(tasks) = &self.tasks {
            tasks.block_on(&self.runtime, step);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _in_runtime = self.runtime.enter();
        self.tasks = None;
    }
}

pub(crate) struct Scheduler {
    world: World,
    processes: Vec<Process>,
}

impl Scheduler {
    pub(crate) fn new(world: World) -> Self {
        Self { world, processes: Vec::new() }
    }

    /// Simulates one millisecond.
    pub(crate) fn step(&mut self) {
        let World { timeline, network, starting, .. } = &self.world;
        timeline.advance();
        let now_ms = timeline.now_ms();
        network.deliver();
        for process in &mut self.processes {
            let is_tick_due = now_ms >= process.ran_at_ms + TICK_MS;
            if let Some(wakers) = process.host.take_wakers(is_tick_due)
                && process.host.is_running()
            {
                timeline.set_speaker(Some(&process.host.name));
                process.run(now_ms, wakers);
                timeline.set_speaker(None);
            }
        }
        // The disk and the network refuse a process that has ended, so its destructors change nothing.
        self.processes.retain(|process| process.host.is_running());
        for Start { host, program, kills_before } in starting.take() {
            if host.kills() == kills_before {
                self.processes.push(Process::start(host, program, now_ms));
            } else {
                host.cancel_start();
            }
        }
    }
}
