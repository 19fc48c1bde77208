//! The types that openraft is instantiated with.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use muster_platform::{File, Random};
use openraft::impls::leader_id_adv::LeaderId;
use openraft_rt::deterministic_rng::DeterministicRng;
use openraft_rt_tokio::TokioRuntime;

/// The largest command that the log takes.
pub const MAX_COMMAND_BYTES: usize = 8 << 20;

/// Drawn at random for each new data directory, so a wiped server is a different server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServerId(pub(crate) u64);

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for ServerId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// What a server says about itself. It is replicated, so it is known while the server is down.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Profile {
    pub name: String,
    /// The `host:port` that other servers dial.
    pub address: String,
    /// The application's own facts, such as its version.
    pub labels: BTreeMap<String, String>,
}

/// The commands that share one log entry. Clones share them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Batch(pub(crate) Arc<[Bytes]>);

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.0.len())
    }
}

openraft::declare_raft_types!(
    pub(crate) Types: D = Batch, R = Vec<Bytes>, Node = Profile, AsyncRuntime = Runtime
);

/// tokio, with random timeouts that derive from the platform's randomness.
type Runtime = DeterministicRng<TokioRuntime>;

/// Gives openraft a seed for the length of `work`. Every call that makes openraft spawn a task
/// needs one, and panics without it: those are `Raft::new` and `Raft::stream_append`.
pub(crate) fn seeded<F: Future>(
    random: &(dyn Random + 'static),
    work: F,
) -> impl Future<Output = F::Output> + use<F> {
    Runtime::scope(random.next_u64(), work)
}

type Leader = LeaderId<u64, u64>;
pub(crate) type LogId = openraft::LogId<Leader>;
pub(crate) type Vote = openraft::Vote<Leader>;
pub(crate) type Payload = openraft::EntryPayload<Batch, u64, Profile>;
pub(crate) type Entry = openraft::Entry<Leader, Payload>;
pub(crate) type Membership = openraft::Membership<u64, Profile>;
pub(crate) type StoredMembership = openraft::StoredMembership<Leader, u64, Profile>;
pub(crate) type SnapshotMeta = openraft::SnapshotMeta<Leader, u64, Profile>;
pub(crate) type Snapshot = openraft::Snapshot<Leader, u64, Profile, File>;

pub(crate) fn log_id(term: u64, node_id: u64, index: u64) -> LogId {
    LogId::new(Leader { term, node_id }, index)
}

pub(crate) fn vote(term: u64, node_id: u64, committed: bool) -> Vote {
    Vote { leader_id: Leader { term, node_id }, committed }
}

/// How many entries there are up to and including `last`.
pub(crate) fn entries_through(last: Option<LogId>) -> u64 {
    last.map_or(0, |id| id.index.saturating_add(1))
}

/// What an entry costs to keep and to replay, in bytes. An empty one is not free.
pub(crate) fn weight(entry: &Entry) -> usize {
    const OVERHEAD_BYTES: usize = 256;
    match &entry.payload {
        Payload::Normal(batch) => OVERHEAD_BYTES + batch.0.iter().map(Bytes::len).sum::<usize>(),
        Payload::Blank | Payload::Membership(_) => OVERHEAD_BYTES,
    }
}
