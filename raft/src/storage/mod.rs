//! Everything that a replica keeps on disk.
//!
//! ```text
//! FORMAT    the directory's format version, as text; written last when it is made
//! lock      held by the one process that uses the directory
//! server    this server's id, its cluster and its founders
//! vote      Raft's vote
//! marks     how far the log is purged, durable and committed
//! log/      sled: the log's records
//! journal   the newest records, on their way to sled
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
mod journal;
mod log;
mod marks;
mod reader;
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

/// Feeds `body` to every decoder of what is on disk, for the fuzzer and the property tests.
///
/// Returns false if something decodes and does not survive being stored again.
#[doc(hidden)]
pub fn check_decoders(body: &[u8]) -> bool {
    // With a fitting checksum the bytes reach bincode.
    let frame = frame::seal([&[0; frame::HEADER_BYTES], body].concat());
    let _ = records::decode_snapshot_header(&frame);
    let _ = frame::decode::<ServerRecord>(&frame);
    let _ = frame::decode::<records::MarksRecord>(&frame);
    let _ = frame::decode::<Option<records::VoteRecord>>(&frame);
    let _ = journal::entries_in(body);
    let _ = std::io::copy(&mut ChunkReader::new(body), &mut std::io::sink());
    [body, &frame].into_iter().filter_map(|bytes| decode_entry(bytes).ok()).all(|entry| {
        encode_entry(&entry)
            .and_then(|again| decode_entry(&again))
            .is_ok_and(|again| again == entry)
    })
}
