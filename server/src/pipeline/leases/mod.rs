//! Heartbeats, renewals and expiry, on the leader.
//!
//! A lease is a node, or an instance or a session with a TTL. The state says which leases exist, and only
//! the leader's memory says when each was last renewed. A renewal that changes nothing is answered
//! without the log, so a quiet fleet writes nothing. An expiry is a command like any other.
//!
//! # Invariants
//!
//! - A renewal is answered only after a majority has confirmed this leader, so a deposed leader
//!   cannot promise a TTL that its successor does not know of.
//! - No lease expires sooner than one TTL after a renewal that was acknowledged.
//! - Once an expiry of a lease may be on its way to the log, renewals of that lease go through the
//!   log too, behind the expiry, until one of them has been applied.
//! - Time in which this leader was not listening, or most voters could not call it, counts against
//!   no lease.
//! - No node expires while the [`brake`] holds.
//! - One command expires a bounded number of rows, or one node. The log then rests as long as that
//!   command took, up to [`LONGEST_REST`].
//!
//! # After a crash or an election
//!
//! The new leader has no timers, and gives every lease a full TTL. A dead node may therefore stay
//! in the answers for one TTL more, but no live node leaves them. Its brake starts afresh too.

mod brake;
mod timers;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_fsm::log::{Command, Expiry, Outcome};
use muster_fsm::{DryRun, Lease};
use muster_platform::{Platform, Workers};
use muster_proto::{FIRST_VERSION, format_duration};
use muster_raft::NoLeader;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{Instant, sleep};

use super::command_log::CommandLog;
use crate::Config;
use crate::capacity::Capacity;
use crate::cluster::Cluster;
use brake::{Brake, Change};
use timers::{PendingExpiries, TICK, Timers};

/// A command takes no further lease once it changes this many rows, unless the backlog is large.
pub(super) const ROWS_AT_ONCE: usize = 256;
/// A commit that took longer was held up by something other than its size.
const LONGEST_REST: Duration = Duration::from_millis(100);

pub(super) struct Leases {
    cluster: Arc<Cluster>,
    log: Arc<CommandLog>,
    capacity: Arc<Capacity>,
    workers: Arc<dyn Workers>,
    pub(super) heartbeat_ttl: Duration,
    timers: Mutex<Timers>,
    /// This is locked after `timers`.
    brake: Mutex<Brake>,
    /// This is held from before leases are found lapsed until their expiry has its place in the log.
    expiring: tokio::sync::Mutex<()>,
}

impl Leases {
    pub(super) fn new(
        config: &Config,
        cluster: Arc<Cluster>,
        log: Arc<CommandLog>,
        capacity: Arc<Capacity>,
        platform: &Platform,
    ) -> Self {
        Self {
            cluster,
            log,
            capacity,
            workers: platform.workers.clone(),
            heartbeat_ttl: config.heartbeat_ttl,
            brake: Mutex::new(Brake::new(config.hold_mass_expiry_for)),
            timers: Mutex::new(Timers::new(Instant::now())),
            expiring: tokio::sync::Mutex::new(()),
        }
    }

    /// Performs a command that may renew leases. It is logged only if it must be.
    pub(super) async fn renew(&self, command: &Command) -> Result<Outcome, NoLeader> {
        let first_leases = self.cluster.state().first_leases(command);
        if let Some(leases) = first_leases {
            let pending = self.timers.lock().renew(leases, Instant::now());
            return self.renew_through_log(command, pending).await;
        }
        self.cluster.confirm_leadership().await?;
        let (index, first) = self.dry_run(command).await;
        let pending = self.timers.lock().renew(first.renewed, Instant::now());
        if first.needs_no_log && pending.is_empty() {
            if self.cluster.state().index() == index {
                return Ok(first.outcome);
            }
            // An expiry may have been applied, and its timer dropped, since the first dry run.
            let (_, second) = self.dry_run(command).await;
            if second.needs_no_log {
                return Ok(second.outcome);
            }
        }
        self.renew_through_log(command, pending).await
    }

    async fn renew_through_log(
        &self,
        command: &Command,
        pending: PendingExpiries,
    ) -> Result<Outcome, NoLeader> {
        if !pending.is_empty() {
            // This waits for the expiry, so that the renewal follows it in the log.
            drop(self.expiring.lock().await);
        }
        let outcome = self.log.commit(command).await?;
        if outcome.refusal().is_none() {
            self.timers.lock().clear_pending(pending);
        }
        Ok(outcome)
    }

    /// Returns what `command` would do, and the index of the state that it was tried on.
    async fn dry_run(&self, command: &Command) -> (u64, DryRun) {
        let trying = async {
            let state = self.cluster.state();
            (state.index(), state.dry_run(command))
        };
        self.capacity.run_by_size(command.encoded_len(), trying).await
    }

    /// Expires what has lapsed, whenever this server leads.
    pub(super) async fn run(self: Arc<Self>) -> Infallible {
        let expiring = async {
            loop {
                sleep(TICK).await;
                while self.tick()
                    && let Some(took) = self.expire_some().await
                {
                    rest_after(took).await;
                }
            }
        };
        // A slow commit is no absence, so the clock runs on beside it.
        let ticking = async {
            loop {
                sleep(TICK).await;
                self.tick();
            }
        };
        tokio::select! {
            never = expiring => never,
            never = ticking => never,
        }
    }

    /// Advances the timers' clock, and returns whether anything may have lapsed.
    fn tick(&self) -> bool {
        let takes_commands = *self.cluster.state().version() >= FIRST_VERSION;
        let term = self.cluster.leading_term().filter(|_| takes_commands);
        if term.is_none() {
            self.brake.lock().reset();
            self.announce_hold(0, Duration::ZERO);
        }
        self.timers.lock().tick(term, Instant::now())
    }

    /// Returns how long the commit took, if it has logged an expiry. More may then be due.
    async fn expire_some(&self) -> Option<Duration> {
        self.cluster.confirm_leadership().await.ok()?;
        if !self.cluster.is_callable().await {
            self.timers.lock().restart();
            return None;
        }
        let _expiring = self.expiring.lock().await;
        if !self.tick() {
            return None;
        }
        let expiry = self.workers.run_in_place(|| self.due_expiry())?;
        let began = Instant::now();
        if !self.log.commit_own(&Command::expiry(expiry.clone(), self.log.clock_ms())).await {
            return None;
        }
        for id in &expiry.silent_nodes {
            tracing::warn!(id, "a node missed its heartbeats and is down");
        }
        for id in &expiry.silent_sessions {
            tracing::info!(id, "a session was not renewed and has ended");
        }
        Some(began.elapsed())
    }

    /// Returns the expiry of the next leases that have lapsed, if there are any.
    fn due_expiry(&self) -> Option<Expiry> {
        let state = self.cluster.state();
        let mut timers = self.timers.lock();
        if timers.is_scan_due() {
            timers.scan(state.leases(self.heartbeat_ttl));
        }
        let is_holding = self.update_brake(&mut timers);
        let room = timers.rows_per_command();
        let lapsed = timers.take_lapsed(room, |lease| match lease {
            Lease::Node(_) if is_holding => None,
            _ => state.terms_of(lease, self.heartbeat_ttl),
        });
        drop(timers);
        (!lapsed.is_empty()).then(|| state.expiry(&lapsed, None, 0))
    }

    /// Returns whether the brake holds.
    fn update_brake(&self, timers: &mut Timers) -> bool {
        let mut brake = self.brake.lock();
        let clock = timers.clock();
        if !brake.is_update_due(clock) {
            return brake.time_left(clock).is_some();
        }
        let silence = timers.silence(self.heartbeat_ttl);
        let change = brake.update(silence, clock);
        let time_left = brake.time_left(clock);
        match change {
            Some(Change::Engaged) => tracing::warn!(
                "{} of {} nodes have fallen silent at once, so none is marked down for up to {}; \
                 check the network around the servers",
                silence.overdue,
                silence.nodes,
                format_duration(time_left.unwrap_or_default()),
            ),
            Some(Change::Released) => {
                timers.restart_nodes();
                tracing::info!("the silence is over, so nodes are marked down as usual again");
            }
            Some(Change::RanOut) => {
                tracing::warn!(
                    "{} nodes have stayed silent, and are now marked down",
                    silence.overdue
                );
            }
            None => {}
        }
        let held_nodes = time_left.map_or(0, |_| silence.overdue as u64);
        self.announce_hold(held_nodes, time_left.unwrap_or_default());
        time_left.is_some()
    }

    fn announce_hold(&self, nodes: u64, time_left: Duration) {
        self.cluster.update_notice(|notice| {
            notice.held_nodes = nodes;
            notice.hold_left_ms = time_left.as_millis() as u64;
        });
    }
}

/// Leaves the log to other writers for as long as the leader's own last command `took`.
pub(super) async fn rest_after(took: Duration) {
    sleep(took.min(LONGEST_REST)).await;
}
