//! How many connections each listener may hold.

use super::Protocol;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const MAX_CONNECTIONS: u64 = 65_536;
const MAX_DNS_CONNECTIONS: u64 = 512;
/// Kept for the log, snapshots and calls to peers, so that callers cannot starve Raft.
const RESERVED_FILES: u64 = 192;

/// Whose part of the process's open files.
pub(crate) enum FileShare {
    Of(Protocol),
    Dns,
}

impl FileShare {
    /// An HTTP watcher takes a connection of its own, where gRPC calls share one.
    pub(crate) fn connections(self) -> usize {
        let hard = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let third = files.saturating_sub(RESERVED_FILES) / 3;
        let dns = (third / 8).min(MAX_DNS_CONNECTIONS);
        let share = match self {
            Self::Of(Protocol::Http) => 2 * third - dns,
            Self::Of(Protocol::Grpc) => third,
            Self::Dns => dns,
        };
        share.clamp(16, MAX_CONNECTIONS) as usize
    }
}
