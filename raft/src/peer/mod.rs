//! gRPC between servers.

mod links;
mod network;
mod service;
pub(crate) mod wire;

pub(crate) use links::{Lane, Links};
pub(crate) use network::Network;
pub(crate) use service::PeerService;

/// Room for a full replication request whose last entry holds the largest command.
const MAX_MESSAGE_BYTES: usize = 2 * crate::MAX_COMMAND_BYTES;
