//! Everything that a replica keeps on disk.
//!
//! ```text
//! FORMAT    the directory's format version, as text; written last when it is made
//! lock      held by the one process that uses the directory
//! server    this server's id, its cluster and its founders
//! vote      Raft's vote
//! marks     how far the log is purged, durable and committed
//! wal/      the write-ahead log, whose sync acknowledges a write
//! log/      sled: a copy of the same entries, which Raft reads
//! journal   format 1 only: the newest entries, on their way to sled
//! snapshot  the machine's state at one log position
//! diverged  present while the state is known to differ from the other servers'
//! ```
//!
//! sled 0.34 moves pages and overwrites their old place with no sync in between, so a power cut
//! can destroy entries that were synced long before. After a flipped bit it can open without the
//! tail of its data. So no promise rests on it: it is filled from the write-ahead log, and made
//! anew from there when it is damaged.
//!
//! An append goes into a tail in memory, from which Raft replicates it at once ([`log`]). The
//! [`writer`] thread syncs it to the write-ahead log ([`wal`]) and reports it to Raft. The
//! [`copier`] thread later puts it into sled ([`tree`]), where a [`reader`] finds it once it has
//! left the tail.
//!
//! # Invariants
//!
//! - An entry or a vote is reported to Raft only once it is durable.
//! - The log has no gap. It runs from the purge mark to the durable mark or beyond.
//! - The snapshot holds every purged entry, and was durable before the purge began.
//! - Every entry that is not purged is in the tail, in sled, or in both.
//! - The stored committed mark never passes the durable mark.
//! - In format 1, sled and the journal durably hold a prefix of the write-ahead log, with every
//!   reported entry in it. Release 0.1.0 can therefore open the directory.
//! - Every byte that is read has passed a checksum.
//! - After a failed write or sync, nothing more is written, and the server stops.
//!
//! # After a crash
//!
//! [`recovery`] cuts off an append that was not finished, and makes sled agree with the write-ahead
//! log. It heals damage from another copy where there is one. Otherwise the server names the
//! damaged file and does not start, since a server that has forgotten an entry must not vote.

mod chunks;
mod copier;
mod data_dir;
mod files;
mod frame;
mod fuzzing;
mod journal;
mod log;
mod log_files;
mod log_size;
mod marks;
mod reader;
mod records;
mod recovery;
mod segment;
mod sled_store;
mod snapshots;
#[cfg(test)]
mod tests;
mod tree;
mod wal;
mod writer;

pub use chunks::{ChunkReader, ChunkWriter};
pub(crate) use data_dir::DataDir;
pub use fuzzing::{check_decoders, check_segment};
pub(crate) use log::{Log, LogChecker};
pub(crate) use log_size::{LogRoom, LogSize};
pub(crate) use records::{ServerRecord, Stage, decode_entry, encode_entry};
pub use sled_store::is_panic_handled;
pub(crate) use snapshots::Snapshots;
