//! A replicated log of opaque commands.
//!
//! A [`Replica`] keeps the log on disk, finds or founds its cluster, and feeds committed commands
//! to a [`Machine`]. It knows nothing of what the commands mean, and no openraft or sled type
//! leaves this crate.
//!
//! The machine's state lives in memory. A restart therefore costs one snapshot load plus a replay
//! of the log behind it, and the state must fit in RAM. Nothing here retries a write: a caller
//! learns whether its command was certainly not applied or may have been, and decides.

mod campaigns;
mod cluster;
mod compaction;
mod comparison;
mod config;
mod error;
mod fault;
mod machine;
mod peer;
mod proposer;
mod read_index;
mod replica;
mod salvage;
mod self_checks;
mod storage;
mod types;
mod view;

pub use bytes::Bytes;
pub use config::{Config, Dialer};
pub use error::{ChangeError, DIVERGED, Error, NoLeader, WriteError};
pub use machine::{Digester, Frozen, Machine};
pub use peer::is_consensus_route;
pub use replica::{Duties, Host, Replica};
pub use salvage::{Salvage, salvage};
pub use storage::{ChunkReader, ChunkWriter, Format, check_decoders, is_panic_handled};
pub use types::{MAX_COMMAND_BYTES, Profile, ServerId};
pub use view::{Member, Standing, View};
