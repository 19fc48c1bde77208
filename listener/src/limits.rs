//! How many connections each listener may hold.

const MIN_CONNECTIONS: u64 = 16;
const MAX_CONNECTIONS: u64 = 65_536;
const MAX_DNS_CONNECTIONS: u64 = 512;
/// These are kept for the log, snapshots and calls to peers, so that callers cannot starve Raft.
const RESERVED_FILES: u64 = 192;

pub struct ConnectionLimits {
    pub http: usize,
    pub grpc: usize,
    pub dns: usize,
    pub consul: usize,
}

impl ConnectionLimits {
    /// For an agent's one listener, beside `kept` files for its other work.
    pub fn of_agent(open_files: u64, kept: u64) -> usize {
        open_files.saturating_sub(kept).clamp(4 * MIN_CONNECTIONS, MAX_CONNECTIONS / 4) as usize
    }

    /// Shares out the files that the process may open. HTTP gets the most, since an HTTP watcher
    /// takes a connection of its own, where gRPC calls share one. Two HTTP listeners take half each.
    pub fn within(open_files: u64, serves_consul: bool) -> Self {
        let third = open_files.saturating_sub(RESERVED_FILES) / 3;
        let dns = (third / 8).min(MAX_DNS_CONNECTIONS);
        let bounded = |share: u64| share.clamp(MIN_CONNECTIONS, MAX_CONNECTIONS) as usize;
        let http = bounded((2 * third - dns) / if serves_consul { 2 } else { 1 });
        Self { http, grpc: bounded(third), dns: bounded(dns), consul: http }
    }
}
