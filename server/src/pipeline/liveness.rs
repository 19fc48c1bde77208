//! Heartbeats, renewals and expiry, on the leader.
//!
//! A renewal that changes nothing is answered without the log. That is safe because a majority
//! has just confirmed this leader, and because no expiry of that lease can be on its way.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use muster_fsm::DryRun;
use muster_fsm::log::{Command, Expiry, Outcome};
use muster_proto::FIRST_VERSION;
use parking_lot::Mutex;
use prost::Message;
use tokio::task::block_in_place;

use super::Pipeline;
use super::leases::{TICK, Timers};
use crate::Config;
use crate::intake::by_weight;
use crate::time_of_day::unix_time;

/// Of leases, and of forgotten nodes, in one command. A node takes its instances with it.
const EXPIRIES_AT_ONCE: usize = 256;
/// So that its holder is told why it fails, and a wrong clock does not destroy it at once.
const EXPIRED_TOKENS_KEPT: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Liveness {
    heartbeat_ttl: Duration,
    forget_after: Duration,
    timers: Mutex<Timers>,
    /// Held from before leases are condemned until their expiry has its place in the log.
    expiring: tokio::sync::Mutex<()>,
}

impl Liveness {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            heartbeat_ttl: config.heartbeat_ttl,
            forget_after: config.forget_nodes_after,
            timers: Mutex::new(Timers::new(Instant::now())),
            expiring: tokio::sync::Mutex::new(()),
        }
    }

    pub(super) fn heartbeat_ttl_ms(&self) -> u64 {
        self.heartbeat_ttl.as_millis() as u64
    }
}

impl Pipeline {
    fn leading_term(&self) -> Option<u64> {
        let view = self.replica.view();
        view.is_leader().then_some(view.term)
    }

    /// Returns the term, once a majority has confirmed that this server leads in it.
    pub(super) async fn confirm_lead(&self) -> Option<u64> {
        let term = self.leading_term()?;
        self.replica.catch_up().await.ok()?;
        self.leading_term().filter(|&now| now == term)
    }

    /// Commits a command that may renew leases. `None` if this server does not lead.
    pub(super) async fn renew(&self, command: &Command) -> Option<Outcome> {
        self.confirm_lead().await?;
        let dry_run = async || {
            by_weight(command.encoded_len(), async {
                let state = self.store.state();
                (state.index(), state.dry_run(command))
            })
            .await
        };
        let (index, DryRun { outcome, renewed, needs_no_log }) = dry_run().await;
        let condemned = self.liveness.timers.lock().renew(renewed, Instant::now());
        if needs_no_log && condemned.is_empty() {
            if self.store.state().index() == index {
                return Some(outcome);
            }
            // An expiry may have been applied, and its timer dropped, since the first look.
            if let (_, DryRun { outcome, needs_no_log: true, .. }) = dry_run().await {
                return Some(outcome);
            }
        }
        if !condemned.is_empty() {
            drop(self.liveness.expiring.lock().await);
        }
        let outcome = self.log(command).await?;
        if outcome.refusal().is_none() {
            self.liveness.timers.lock().pardon(condemned);
        }
        Some(outcome)
    }

    /// Run it where heartbeats are served, so that whatever delays them stops its clock too.
    pub(crate) async fn keep_expiring(&self) -> Infallible {
        let expiring = async {
            loop {
                tokio::time::sleep(TICK).await;
                while self.tick() && self.expire_some().await.is_some() {}
            }
        };
        // A slow commit is no absence, so the clock runs on beside it.
        let ticking = async {
            loop {
                tokio::time::sleep(TICK).await;
                self.tick();
            }
        };
        tokio::select! { never = expiring => never, never = ticking => never, never = self.keep_timing_out() => never }
    }

    fn tick(&self) -> bool {
        let is_open = *self.store.state().version() >= FIRST_VERSION;
        self.liveness.timers.lock().tick(self.leading_term().filter(|_| is_open), Instant::now())
    }

    /// `None` unless it has expired something.
    async fn expire_some(&self) -> Option<()> {
        let Liveness { heartbeat_ttl, forget_after, timers, expiring } = &self.liveness;
        self.confirm_lead().await?;
        let _turn = expiring.lock().await;
        self.tick().then_some(())?;
        let clock_ms = self.clock_ms();
        let (forget_ms, grace) =
            (forget_after.as_millis() as u64, unix_time().saturating_sub(EXPIRED_TOKENS_KEPT));
        let (expiry, must_note_time) = block_in_place(|| {
            let state = self.store.state();
            let lapsed = timers.lock().condemn(state.leases(*heartbeat_ttl), EXPIRIES_AT_ONCE);
            let expired_tokens =
                state.tokens_expired_by(grace.as_millis() as u64, EXPIRIES_AT_ONCE);
            let expiry = state.expiry(&lapsed, clock_ms.checked_sub(forget_ms), EXPIRIES_AT_ONCE);
            // The next leader knows only the time that is in the log, and a down node's must add up.
            let is_unnoted = clock_ms.saturating_sub(state.clock_ms()) > forget_ms / 16;
            (
                Expiry { expired_tokens, ..expiry },
                is_unnoted && !state.expiry(&[], Some(u64::MAX), 1).forgotten_nodes.is_empty(),
            )
        });
        let Expiry { silent_nodes, instances, forgotten_nodes, expired_tokens, .. } = &expiry;
        if silent_nodes.len() + instances.len() + forgotten_nodes.len() + expired_tokens.len() == 0
            && !must_note_time
        {
            return None;
        }
        self.log(&Command::expiry(expiry.clone(), clock_ms)).await?.into_result().ok()?;
        silent_nodes
            .iter()
            .for_each(|id| tracing::warn!(id, "a node missed its heartbeats and is down"));
        forgotten_nodes
            .iter()
            .for_each(|id| tracing::info!(id, "deleting a node that stayed down"));
        expired_tokens.iter().for_each(|id| tracing::info!(id, "deleted an expired token"));
        Some(())
    }
}
