//! Heartbeats, renewals and expiry, on the leader.
//!
//! A lease is a node, or an instance with a TTL. The state says which leases exist, and only the
//! leader's memory says when each was last renewed. A renewal that changes nothing is answered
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
//!
//! # After a crash or an election
//!
//! The new leader has no timers, and gives every lease a full TTL. A dead node may therefore stay
//! in the answers for one TTL more, but no live node leaves them.

mod timers;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_fsm::DryRun;
use muster_fsm::log::{Command, Expiry, Outcome};
use muster_platform::{Clock, Platform, Workers};
use muster_proto::FIRST_VERSION;
use muster_raft::NoLeader;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{Instant, sleep};

use super::command_log::CommandLog;
use crate::Config;
use crate::capacity::Capacity;
use crate::cluster::Cluster;
use timers::{TICK, Timers};

/// One command expires up to this many leases, and forgets as many nodes and tokens.
const EXPIRIES_AT_ONCE: usize = 256;
/// An expired token is kept, so that its holder is told why it fails, and so that a wrong clock
/// does not destroy it at once.
const EXPIRED_TOKENS_KEPT: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Leases {
    cluster: Arc<Cluster>,
    log: Arc<CommandLog>,
    capacity: Arc<Capacity>,
    clock: Arc<dyn Clock>,
    workers: Arc<dyn Workers>,
    pub(super) heartbeat_ttl: Duration,
    forget_after: Duration,
    timers: Mutex<Timers>,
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
            clock: platform.clock.clone(),
            workers: platform.workers.clone(),
            heartbeat_ttl: config.heartbeat_ttl,
            forget_after: config.forget_nodes_after,
            timers: Mutex::new(Timers::new(Instant::now())),
            expiring: tokio::sync::Mutex::new(()),
        }
    }

    /// Performs a command that may renew leases. It is logged only if it must be.
    pub(super) async fn renew(&self, command: &Command) -> Result<Outcome, NoLeader> {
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
                while self.tick() && self.expire_some().await {}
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
        self.timers.lock().tick(term, Instant::now())
    }

    /// Returns whether it has logged an expiry, after which more may be due.
    async fn expire_some(&self) -> bool {
        if self.cluster.confirm_leadership().await.is_err() {
            return false;
        }
        if !self.cluster.is_callable().await {
            self.timers.lock().restart();
            return false;
        }
        let _expiring = self.expiring.lock().await;
        if !self.tick() {
            return false;
        }
        let clock_ms = self.log.clock_ms();
        let Some(expiry) = self.workers.run_in_place(|| self.due_expiry(clock_ms)) else {
            return false;
        };
        if !self.log.commit_own(&Command::expiry(expiry.clone(), clock_ms)).await {
            return false;
        }
        for id in &expiry.silent_nodes {
            tracing::warn!(id, "a node missed its heartbeats and is down");
        }
        for id in &expiry.forgotten_nodes {
            tracing::info!(id, "deleting a node that stayed down");
        }
        for id in &expiry.expired_tokens {
            tracing::info!(id, "deleted an expired token");
        }
        true
    }

    /// Visits every lease, and returns the expiry that is worth logging, if there is one.
    fn due_expiry(&self, clock_ms: u64) -> Option<Expiry> {
        let state = self.cluster.state();
        let forget_ms = self.forget_after.as_millis() as u64;
        let token_cutoff = self.clock.unix_time().saturating_sub(EXPIRED_TOKENS_KEPT);
        let lapsed =
            self.timers.lock().take_lapsed(state.leases(self.heartbeat_ttl), EXPIRIES_AT_ONCE);
        let expiry = Expiry {
            expired_tokens: state
                .tokens_expired_by(token_cutoff.as_millis() as u64, EXPIRIES_AT_ONCE),
            ..state.expiry(&lapsed, clock_ms.checked_sub(forget_ms), EXPIRIES_AT_ONCE)
        };
        let is_empty = expiry.silent_nodes.is_empty()
            && expiry.instances.is_empty()
            && expiry.forgotten_nodes.is_empty()
            && expiry.expired_tokens.is_empty();
        // The next leader knows only the time that is in the log. While a node is down, even an
        // empty expiry is logged now and then, so that the node's time adds up across leaders.
        let is_time_unlogged = clock_ms.saturating_sub(state.clock_ms()) > forget_ms / 16;
        let is_any_node_down = || !state.expiry(&[], Some(u64::MAX), 1).forgotten_nodes.is_empty();
        (!is_empty || (is_time_unlogged && is_any_node_down())).then_some(expiry)
    }
}
