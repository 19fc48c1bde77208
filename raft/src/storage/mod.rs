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

mod chunks;
mod data_dir;
mod filer;
mod files;
mod frame;
mod journal;
mod log;
mod log_files;
mod log_size;
mod marks;
mod reader;
mod records;
mod recovery;
mod segment;
mod snapshots;
#[cfg(test)]
mod tests;
mod tree;
mod wal;
mod writer;

pub use chunks::{ChunkReader, ChunkWriter};
pub(crate) use data_dir::DataDir;
pub use data_dir::Format;
pub(crate) use log::{Log, LogChecker};
pub(crate) use log_size::LogSize;
pub(crate) use records::{ServerRecord, Stage, decode_entry, encode_entry};
pub(crate) use snapshots::Snapshots;
pub use tree::is_panic_handled;

/// Logs and counts damage that was healed. The disk that caused it may need replacing.
fn note_repair(path: &std::path::Path, cause: &str, remedy: &str) {
    metrics::counter!("muster_storage_repairs_total").increment(1);
    tracing::warn!("{} is damaged: {cause}; {remedy}", path.display());
}

/// Runs file work off the async workers.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Feeds `body` to every decoder of what is on disk, for the fuzzer and the property tests.
///
/// Returns false if something decodes and does not survive being stored again.
#[doc(hidden)]
pub fn check_decoders(body: &[u8]) -> bool {
    // With a fitting checksum the bytes reach bincode.
    let frame = frame::seal(1, [&[0; frame::HEADER_BYTES], body].concat());
    let _ = records::decode_snapshot_header(&frame);
    let _ = frame::decode::<ServerRecord>(&frame);
    let _ = frame::decode::<records::MarksRecord>(&frame);
    let _ = frame::decode::<Option<records::VoteRecord>>(&frame);
    let _ = frame::decode::<records::SegmentHeader>(&frame);
    let _ = journal::entries_in(body);
    let _ = std::io::copy(&mut ChunkReader::new(body), &mut std::io::sink());
    [body, &frame].into_iter().filter_map(|bytes| decode_entry(bytes).ok()).all(|entry| {
        encode_entry(&entry)
            .and_then(|again| decode_entry(&again))
            .is_ok_and(|again| again == entry)
    })
}
