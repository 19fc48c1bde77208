//! Stored outcomes: the responses to recent writes, by idempotency key, so that a retry gets the
//! first response and applies nothing.
//!
//! Invariants:
//!
//! - An outcome is stored by the command that produced it, so no crash can separate the two.
//! - Refusals are stored too. Otherwise a delayed first attempt could succeed after its retry was refused.
//! - A key is a hash of the caller's credential and request id, so no caller gets another's outcome.
//! - A key that comes back with a different request is refused.
//! - An outcome is kept for at least `OUTCOME_RETENTION` on the log's clock, which never runs ahead
//!   of real time. A full table refuses new keys, and never forgets early.
//! - No outcome holds a secret, so the retry of a write that generated a secret is refused.
//!
//! The table is part of the state. It is in every snapshot, and a restart or a new leader has all of it.

use std::sync::Arc;

use imbl::{OrdMap, Vector};
use muster_proto::limits::OUTCOME_RETENTION;
use muster_proto::v1::Reason;
use muster_proto::versions::VERSION_0_2;
use muster_proto::{Error, Version};
use prost::Message;

use crate::log::{IdempotencyKey, Outcome, OutcomeRecord, outcome};
use crate::wording;

/// While the table is small it keeps outcomes longer than it promises, for scripts that are slow
/// to retry.
const RELAXED_RETENTION_MS: u64 = 15 * 60 * 1000;
const RELAXED_BYTES: usize = 8 << 20;
const MAX_BYTES: usize = 512 << 20;
const OVERHEAD_BYTES: usize = 128;
/// What a message for people counts as, whatever its length.
const MESSAGE_BYTES: usize = 256;
/// Since its length does not count, a stored refusal is cut to this.
const MAX_REFUSAL_BYTES: usize = 1024;
/// Bounds one command's work. More than one, so that expiry outruns arrival.
const EXPIRED_PER_COMMAND: usize = 16;

type Key = [u8; 16];

#[derive(Clone)]
struct StoredOutcome {
    fingerprint: u64,
    outcome: Arc<[u8]>,
}

#[derive(Clone, Default)]
pub(crate) struct StoredOutcomes {
    by_key: OrdMap<Key, StoredOutcome>,
    oldest_first: Vector<(u64, Key)>,
    /// The sum of what the outcomes count as. It decides when they expire, so it is state.
    bytes: usize,
    sizing: Sizing,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Sizing {
    /// The rule of cluster version 0.1.0.
    #[default]
    WithWording,
    WithoutWording,
}

impl Sizing {
    fn bytes_of(self, encoded: &[u8]) -> usize {
        if self == Self::WithWording {
            return OVERHEAD_BYTES + encoded.len();
        }
        let mut outcome = Outcome::decode(encoded).unwrap_or_default();
        let messages = wording::strip_outcome(&mut outcome);
        OVERHEAD_BYTES + outcome.encoded_len() + messages * MESSAGE_BYTES
    }
}

fn key_of(idempotency_key: &IdempotencyKey) -> Key {
    idempotency_key.key.first_chunk().copied().unwrap_or_default()
}

impl StoredOutcomes {
    /// The encoded outcome of a command that must not run; `None` if it should.
    pub(crate) fn settle(
        &self,
        idempotency_key: &IdempotencyKey,
        generates_secret: bool,
    ) -> Option<Vec<u8>> {
        let refusal = match self.by_key.get(&key_of(idempotency_key)) {
            None if self.bytes < MAX_BYTES => return None,
            None => Reason::OverLimit.because("too many recent writes are remembered; slow down"),
            Some(first) if first.fingerprint != idempotency_key.fingerprint => Reason::Conflict
                .because("this Idempotency-Key was used for another request; send a new key"),
            Some(first) => match generates_secret.then(|| lost_secret(&first.outcome)).flatten() {
                Some(refusal) => refusal,
                None => return Some(first.outcome.to_vec()),
            },
        };
        Some(Outcome::from(Err(refusal)).encode_to_vec())
    }

    pub(crate) fn is_half_full(&self) -> bool {
        self.bytes >= MAX_BYTES / 2
    }

    /// Takes up the rules of the cluster's version.
    pub(crate) fn follow_version(&mut self, version: &Version) {
        if *version >= VERSION_0_2 && self.sizing == Sizing::WithWording {
            self.sizing = Sizing::WithoutWording;
            let outcomes = self.by_key.values().map(|stored_outcome| &stored_outcome.outcome);
            self.bytes = outcomes.map(|outcome| self.sizing.bytes_of(outcome)).sum();
        }
    }

    pub(crate) fn record(
        &mut self,
        idempotency_key: &IdempotencyKey,
        clock_ms: u64,
        outcome: &[u8],
    ) {
        let may_be_cut = self.sizing == Sizing::WithoutWording && outcome.len() > MAX_REFUSAL_BYTES;
        let cut = may_be_cut.then(|| cut_refusal(outcome)).flatten();
        self.insert(idempotency_key, clock_ms, cut.as_deref().unwrap_or(outcome));
    }

    fn insert(&mut self, idempotency_key: &IdempotencyKey, clock_ms: u64, outcome: &[u8]) {
        let stored_outcome =
            StoredOutcome { fingerprint: idempotency_key.fingerprint, outcome: outcome.into() };
        self.bytes += self.sizing.bytes_of(outcome);
        self.by_key.insert(key_of(idempotency_key), stored_outcome);
        self.oldest_first.push_back((clock_ms, key_of(idempotency_key)));
    }

    pub(crate) fn expire(&mut self, clock_ms: u64) {
        for _ in 0..EXPIRED_PER_COMMAND {
            let is_small = self.bytes < RELAXED_BYTES;
            let kept_ms =
                if is_small { RELAXED_RETENTION_MS } else { OUTCOME_RETENTION.as_millis() as u64 };
            let Some(&(at, key)) = self.oldest_first.front() else { return };
            if clock_ms.saturating_sub(at) <= kept_ms {
                return;
            }
            self.oldest_first.pop_front();
            if let Some(stored_outcome) = self.by_key.remove(&key) {
                self.bytes -= self.sizing.bytes_of(&stored_outcome.outcome);
            }
        }
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = OutcomeRecord> {
        self.oldest_first.iter().filter_map(|&(clock_ms, key)| {
            let StoredOutcome { fingerprint, outcome } = self.by_key.get(&key)?;
            let key = key.to_vec();
            let fingerprint = *fingerprint;
            let outcome = outcome.to_vec();
            Some(OutcomeRecord { key, fingerprint, clock_ms, outcome })
        })
    }

    pub(crate) fn load(
        &mut self,
        OutcomeRecord { key, fingerprint, clock_ms, outcome }: OutcomeRecord,
    ) {
        self.insert(&IdempotencyKey { key, fingerprint }, clock_ms, &outcome);
    }
}

/// Keeps the first lines of a long refusal. Returns `None` for any other outcome.
fn cut_refusal(encoded: &[u8]) -> Option<Vec<u8>> {
    let refusal = Outcome::decode(encoded).ok()?.refusal()?;
    Some(Outcome::from(Err(refusal.cut_to(MAX_REFUSAL_BYTES, "and more"))).encode_to_vec())
}

/// The first attempt's secret was never stored, so its answer cannot be given again.
fn lost_secret(first: &[u8]) -> Option<Error> {
    match Outcome::decode(first).ok()?.result? {
        outcome::Result::Node(node) if node.created => Some(Reason::Conflict.because(format!(
            "an earlier attempt registered node {}, and its generated secret is shown only \
             once; delete that node, and register again with a SecretID of your own",
            node.id
        ))),
        outcome::Result::Token(made) => Some(Reason::Conflict.because(format!(
            "an earlier attempt made the token with accessor {}, and its generated secret is \
             shown only once; delete that token, and send a secret of your own",
            made.token?.accessor_id
        ))),
        _ => None,
    }
}
