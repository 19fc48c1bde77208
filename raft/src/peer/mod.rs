//! gRPC between servers.

mod links;
mod network;
pub(crate) mod wire;

pub(crate) use links::{Lane, Links};
pub(crate) use network::Network;

/// Whether a gRPC path is one of Raft's own calls, which must never wait behind callers' requests.
/// Forwarded requests are not, and come on another connection.
pub fn is_consensus_route(path: &str) -> bool {
    path.strip_prefix("/muster.peer.v1.Peer/").is_some_and(|method| method != "Forward")
}
