//! Everything that a replica keeps on disk.
//!
//! ```text
//! FORMAT    the directory's format version, as text; written last when it is made
//! lock      held by the one process that uses the directory
//! server    this server's id, its cluster and its founders
//! vote      Raft's vote
//! marks     how far the log is purged, durable and committed
//! log/      sled: the log's records
//! snapshot  the machine's state at one log position
//! ```
//!
//! sled 0.34 never calls fsync in `flush`, and after a flipped bit it can open without the tail
//! of its data. So this module syncs sled's file itself, checksums every record, and keeps the
//! vote and the marks outside sled, where they can show that a tail is missing.

mod chunks;
mod data_dir;
mod files;
mod frame;
mod log;
mod marks;
mod records;
mod snapshots;
#[cfg(test)]
mod tests;
mod tree;
mod writer;

pub use chunks::{ChunkReader, ChunkWriter};
pub(crate) use data_dir::DataDir;
pub(crate) use log::Log;
pub(crate) use records::{ServerRecord, Stage, decode_entry, encode_entry};
pub(crate) use snapshots::Snapshots;

/// Runs file work off the async workers.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
