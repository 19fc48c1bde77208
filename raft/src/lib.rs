//! A replicated log of opaque commands.
//!
//! A [`Replica`] keeps the log on disk, finds or founds its cluster, and feeds committed commands
//! to a [`Machine`]. It knows nothing of what the commands mean, and no openraft or sled type
//! leaves this crate.
//!
//! The machine's state lives in memory. A restart therefore costs one snapshot load plus a replay
//! of the log behind it, and the state must fit in RAM. Nothing here retries a write: a caller
//! learns whether its command was certainly not applied or may have been, and decides.

#![cfg_attr(not(test), warn(clippy::disallowed_methods, clippy::disallowed_types))]

mod applier;
mod call_back;
mod campaigns;
mod cluster;
mod compaction;
mod comparison;
mod config;
mod environment;
mod error;
mod fault;
mod file_checks;
mod fitness;
mod identity;
mod leader_watch;
mod machine;
mod metrics;
mod peer;
mod peer_service;
mod proposer;
mod read_index;
mod recent_callers;
mod replica;
mod salvage;
mod startup;
mod storage;
mod types;
mod view;
mod view_publisher;

pub use bytes::Bytes;
pub use call_back::is_callable;
pub use cluster::changes::remove_member;
pub use cluster::handover::hand_over;
pub use cluster::health::{MemberHealth, Survey, survey};
pub use config::{Config, Dialer};
pub use environment::{Environment, OpenStore, PartKey, PartStore, Parts};
pub use error::{ChangeError, DIVERGED, Error, NoLeader, WriteError};
pub use machine::{Digester, Format, Frozen, Machine};
pub use metrics::Metrics;
pub use peer::{is_consensus_route, is_peer_route};
pub use peer_service::peer_routes;
pub use replica::{Application, Replica};
pub use salvage::{Salvage, salvage};
pub use startup::{BackgroundTasks, open};
pub use storage::{ChunkReader, ChunkWriter, check_decoders, check_segment, is_panic_handled};
pub use types::{MAX_COMMAND_BYTES, Profile, ServerId};
pub use view::{Member, MemberStatus, View};
