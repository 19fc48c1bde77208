//! gRPC between servers.

mod links;
mod network;
mod outages;
pub(crate) mod wire;

pub(crate) use links::{Lane, Links, has_failed_to_connect};
pub(crate) use network::Network;

const ROUTES: &str = "/muster.peer.v1.Peer/";

/// Whether a gRPC path is one that only the servers of one cluster call.
pub fn is_peer_route(path: &str) -> bool {
    path.starts_with(ROUTES)
}

/// Whether a gRPC path is one of Raft's own calls, which must never wait behind callers' requests.
/// Forwarded requests are not, and come on another connection.
pub fn is_consensus_route(path: &str) -> bool {
    path.strip_prefix(ROUTES).is_some_and(|method| method != "Forward")
}
