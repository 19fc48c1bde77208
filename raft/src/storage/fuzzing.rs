//! The entry points of the fuzzer and of the property tests.

use std::io;
use std::path::Path;

use muster_platform::{Disk, Open};

use super::chunks::ChunkReader;
use super::records::{self, EncodedEntry, ServerRecord, decode_entry, encode_entry};
use super::segment::{Segment, SegmentReader, push_record};
use super::{frame, journal};
use crate::types::{Entry, Payload, log_id};

const SALT: u32 = 7;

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

/// Makes a segment at `path` from `recipe`, recovers it as a start does, and appends an entry.
///
/// Each line of the recipe is one record. Its first byte says how many of the record's checksums are
/// made to fit, so that the rest reaches every layer. Returns false if a segment that was accepted
/// does not then hold the entries that were read from it, and the new one.
#[doc(hidden)]
pub fn check_segment(disk: &dyn Disk, path: &Path, recipe: &[u8]) -> io::Result<bool> {
    let open = || disk.open(path, Open::Create);
    let blank =
        |index| EncodedEntry::of(&Entry { log_id: log_id(1, 1, index), payload: Payload::Blank });
    open()?.truncate(0)?;
    let mut offset = Segment::create(open()?, 0, SALT)?.used_bytes();
    let mut bytes = Vec::new();
    let mut skipped = 0;
    for (index, line) in (0..).zip(recipe.split(|&byte| byte == b'\n')) {
        match line {
            [b'e', ..] => push_record(&mut bytes, SALT, &blank(index)?.frame),
            [b'f', body @ ..] => {
                let frame = frame::seal(1, [&[0; frame::HEADER_BYTES], body].concat());
                push_record(&mut bytes, SALT, &frame);
            }
            [b'r', frame @ ..] => push_record(&mut bytes, SALT, frame),
            [b's', ..] => skipped += 1,
            [b'h', ..] => offset = 0,
            raw => bytes.extend(raw),
        }
    }
    open()?.write_at(&bytes, offset)?;

    let read = || {
        let mut reader = SegmentReader::open(open()?, 0)?;
        let mut frames = Vec::new();
        if !reader.skip_to(skipped)? {
            return Err(io::ErrorKind::InvalidData.into());
        }
        while let Some(entry) = reader.read_entry()? {
            frames.push(entry.frame);
        }
        io::Result::Ok((reader, frames))
    };
    let Ok((reader, mut frames)) = read() else { return Ok(true) };
    let appended = blank(reader.next_index())?;
    frames.push(appended.frame.clone());
    reader.cut_here()?.append(&[appended])?;
    Ok(read()?.1 == frames)
}
