//! How many connections each listener may hold.

const MIN_CONNECTIONS: u64 = 16;
const MAX_CONNECTIONS: u64 = 65_536;
const MAX_DNS_CONNECTIONS: u64 = 512;
/// These are kept for the log, snapshots and calls to peers, so that callers cannot starve Raft.
const RESERVED_FILES: u64 = 192;

pub(crate) struct ConnectionLimits {
    pub(crate) http: usize,
    pub(crate) grpc: usize,
    pub(crate) dns: usize,
}

impl ConnectionLimits {
    /// Shares out the files that the process may open. HTTP gets the most, since an HTTP watcher
    /// takes a connection of its own, where gRPC calls share one.
    pub(crate) fn within(open_files: u64) -> Self {
        let third = open_files.saturating_sub(RESERVED_FILES) / 3;
        let dns = (third / 8).min(MAX_DNS_CONNECTIONS);
        let bounded = |share: u64| share.clamp(MIN_CONNECTIONS, MAX_CONNECTIONS) as usize;
        Self { http: bounded(2 * third - dns), grpc: bounded(third), dns: bounded(dns) }
    }
}
