//! The entry point of the fuzzer and of the property tests.

use super::chunks::ChunkReader;
use super::records::{self, ServerRecord, decode_entry, encode_entry};
use super::{frame, journal};

/// Feeds `body` to every decoder of what is on disk.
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
