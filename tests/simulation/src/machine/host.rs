//! One simulated machine, and the state of the process on it.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::disk::FileSystem;
use crate::timeline::Timeline;

/// The time of day at which every run begins: 2026-01-01.
const START_UNIX_MS: u64 = 1_767_225_600_000;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Exit {
    Killed,
    Stopped,
    Failed(String),
}

/// What a fault may change about a host, and change back.
#[derive(Clone)]
pub(crate) struct Conditions {
    pub(crate) is_paused: bool,
    pub(crate) clock_offset_ms: i64,
    /// How many microseconds its timers count in one millisecond.
    pub(crate) clock_speed: u64,
    /// How long each piece of blocking work waits for a slow disk.
    pub(crate) slow_disk_ms: Option<RangeInclusive<u64>>,
    pub(crate) is_disk_hung: bool,
    pub(crate) is_disk_full: bool,
}

impl Default for Conditions {
    fn default() -> Self {
        Self {
            is_paused: false,
            clock_offset_ms: 0,
            clock_speed: 1000,
            slow_disk_ms: None,
            is_disk_hung: false,
            is_disk_full: false,
        }
    }
}

#[derive(Default)]
struct State {
    conditions: Conditions,
    is_off: bool,
    /// A connection that was made before the last power cut is unknown to the host.
    power_cuts: u64,
    kills: u64,
    moves: u8,
    alias: Option<String>,
    /// When the process started, while it runs.
    running_since_ms: Option<u64>,
    exit: Option<Exit>,
    /// The tasks that the network has news for.
    wakers: Vec<Waker>,
    /// The times at which the process must run, because a short timer ends then.
    alarms_ms: BTreeSet<u64>,
}

pub(crate) struct Host {
    pub(crate) id: usize,
    pub(crate) name: String,
    /// Packets between sites take longer.
    pub(crate) site: usize,
    pub(super) timeline: Timeline,
    pub(super) random: Mutex<SmallRng>,
    disk: Mutex<FileSystem>,
    state: Mutex<State>,
}

impl Host {
    pub(super) fn new(id: usize, name: String, site: usize, timeline: Timeline, seed: u64) -> Self {
        let random = Mutex::new(SmallRng::seed_from_u64(seed));
        Self { id, name, site, timeline, random, disk: Mutex::default(), state: Mutex::default() }
    }

    pub(crate) fn address(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, self.site as u8, self.id as u8, self.state.lock().moves + 1)
    }

    /// Gives the host an address that none has had. It must be off.
    pub(crate) fn move_to_new_address(&self) {
        self.state.lock().moves += 1;
    }

    /// Adds the host's address to those that `name` stands for.
    pub(crate) fn set_alias(&self, name: String) {
        self.state.lock().alias = Some(name);
    }

    pub(super) fn has_alias(&self, name: &str) -> bool {
        self.state.lock().alias.as_deref() == Some(name)
    }

    pub(crate) fn conditions(&self) -> Conditions {
        self.state.lock().conditions.clone()
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut Conditions)) {
        change(&mut self.state.lock().conditions);
    }

    pub(super) fn disk(&self) -> MutexGuard<'_, FileSystem> {
        self.disk.lock()
    }

    pub(super) fn unix_time(&self) -> Duration {
        let offset_ms = self.state.lock().conditions.clock_offset_ms;
        let true_ms = START_UNIX_MS + self.timeline.now_ms();
        Duration::from_millis(true_ms.saturating_add_signed(offset_ms))
    }

    pub(crate) fn is_running(&self) -> bool {
        self.state.lock().running_since_ms.is_some()
    }

    /// Whether its process has run for `span_ms`, and nothing holds it up. A wrong clock is no excuse.
    pub(crate) fn is_healthy(&self, span_ms: u64) -> bool {
        let state = self.state.lock();
        let conditions = &state.conditions;
        let has_sound_disk = conditions.slow_disk_ms.is_none()
            && !conditions.is_disk_hung
            && !conditions.is_disk_full;
        let has_run = |since_ms| self.timeline.now_ms() > since_ms + span_ms;
        state.running_since_ms.is_some_and(has_run) && !conditions.is_paused && has_sound_disk
    }

    pub(super) fn is_off(&self) -> bool {
        self.state.lock().is_off
    }

    pub(crate) fn power_cuts(&self) -> u64 {
        self.state.lock().power_cuts
    }

    pub(crate) fn power_on(&self) {
        self.state.lock().is_off = false;
    }

    /// Ends the process. The host closes its connections, and keeps what it wrote but did not sync.
    pub(crate) fn kill(&self) {
        self.state.lock().kills += 1;
        self.end_process(Exit::Killed);
    }

    /// Ends the process without a word to anyone. The disk keeps any part of what was not synced.
    pub(crate) fn cut_power(&self) {
        self.kill();
        let mut state = self.state.lock();
        state.is_off = true;
        state.power_cuts += 1;
        drop(state);
        self.disk().cut_power(&mut self.random.lock(), &self.timeline);
    }

    /// How the last process ended, once it has. Only the first call returns that.
    pub(crate) fn take_exit(&self) -> Option<Exit> {
        self.state.lock().exit.take()
    }

    /// Waits for the process to end.
    pub(crate) async fn exit(&self) -> Exit {
        loop {
            if let Some(exit) = self.take_exit() {
                return exit;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// How often it has been killed or cut off from power, with or without a process.
    pub(super) fn kills(&self) -> u64 {
        self.state.lock().kills
    }

    /// The process was killed in the step in which it was started.
    pub(super) fn cancel_start(&self) {
        self.state.lock().exit = Some(Exit::Killed);
    }

    pub(super) fn begin_process(&self) {
        let mut state = self.state.lock();
        state.is_off = false;
        state.running_since_ms = Some(self.timeline.now_ms());
    }

    pub(super) fn end_process(&self, exit: Exit) {
        let mut state = self.state.lock();
        if state.running_since_ms.take().is_some() {
            state.exit = Some(exit);
            self.timeline.silence(&self.name);
        }
    }

    /// Wakes a task when the process next runs, once its clock has caught up.
    pub(super) fn wake(&self, waker: Waker) {
        self.state.lock().wakers.push(waker);
    }

    /// The tasks to wake, or `None` if the process need not run now or cannot.
    pub(super) fn take_wakers(&self, is_tick_due: bool) -> Option<Vec<Waker>> {
        let now_ms = self.timeline.now_ms();
        let mut state = self.state.lock();
        let has_alarm = state.alarms_ms.first().is_some_and(|&at_ms| at_ms <= now_ms);
        let is_due = is_tick_due || has_alarm || !state.wakers.is_empty();
        if state.conditions.is_paused || !is_due {
            return None;
        }
        state.alarms_ms.retain(|&at_ms| at_ms > now_ms);
        Some(std::mem::take(&mut state.wakers))
    }

    /// Waits as long as the disk takes for the next piece of blocking work.
    pub(super) async fn wait_for_disk(&self) {
        let range_ms = self.conditions().slow_disk_ms.unwrap_or(0..=3);
        let wait_ms = self.random.lock().random_range(range_ms);
        if wait_ms > 0 {
            self.state.lock().alarms_ms.insert(self.timeline.now_ms() + wait_ms);
            tokio::time::sleep(Duration::from_millis(wait_ms)).await;
        }
        while self.conditions().is_disk_hung {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
