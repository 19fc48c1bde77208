//! One file of the write-ahead log.
//!
//! A segment is a sequence of records. Each is its length and its checksum, both 32-bit
//! little-endian, and then a frame. The first record is the header, and the others hold entries
//! with consecutive indexes. The first record that is not whole ends the segment.
//!
//! The checksum of an entry's record starts from the header's random salt. A file that is used
//! again therefore needs no erasing: nothing from its earlier use passes for a record, not even a
//! user's text that was made to look like one.

use std::io::{self, BufReader, Read, Seek};

use muster_platform::File;

use super::frame;
use super::records::{EncodedEntry, SegmentHeader, decode_entry_id};
use crate::error::invalid_data;

const PREFIX_BYTES: u64 = 8;
const HEADER_SALT: u32 = 0;
const READ_BUFFER_BYTES: usize = 256 << 10;

/// A file grows by this many zeros at a time. A sync that changes no size is one write to the disk.
const PREALLOCATION_BYTES: u64 = 256 << 10;

/// A segment that is open for appending.
pub(super) struct Segment {
    file: File,
    salt: u32,
    used_bytes: u64,
    file_bytes: u64,
}

impl Segment {
    /// Makes `file` an empty segment, whatever it held. The first append makes that durable.
    /// `salt` must be random.
    pub(super) fn create(file: File, first_index: u64, salt: u32) -> io::Result<Self> {
        let header = frame::encode(&SegmentHeader { first_index, salt })?;
        let mut bytes = Vec::new();
        push_record(&mut bytes, HEADER_SALT, &header);
        file.write_at(&bytes, 0)?;
        let file_bytes = file.size()?;
        Ok(Self { file, salt, used_bytes: bytes.len() as u64, file_bytes })
    }

    pub(super) fn used_bytes(&self) -> u64 {
        self.used_bytes
    }

    /// Makes the entries durable with one sync.
    pub(super) fn append(&mut self, entries: &[EncodedEntry]) -> io::Result<()> {
        let size = entries.iter().map(|entry| PREFIX_BYTES as usize + entry.frame.len()).sum();
        let mut bytes = Vec::with_capacity(size);
        for entry in entries {
            push_record(&mut bytes, self.salt, &entry.frame);
        }
        let end = self.used_bytes + bytes.len() as u64;
        if end > self.file_bytes {
            self.file_bytes = end.next_multiple_of(PREALLOCATION_BYTES);
            bytes.resize((self.file_bytes - self.used_bytes) as usize, 0);
        }
        self.file.write_at(&bytes, self.used_bytes)?;
        self.used_bytes = end;
        self.file.sync_data()
    }
}

/// Reads a segment from its start.
pub(super) struct SegmentReader {
    input: BufReader<File>,
    salt: u32,
    file_bytes: u64,
    /// Where the last whole record ends.
    used_bytes: u64,
    next_index: u64,
}

impl SegmentReader {
    /// Fails unless `file` is a segment that starts at `first_index`.
    pub(super) fn open(mut file: File, first_index: u64) -> io::Result<Self> {
        file.rewind()?;
        let file_bytes = file.size()?;
        let input = BufReader::with_capacity(READ_BUFFER_BYTES, file);
        let mut reader =
            Self { input, salt: HEADER_SALT, file_bytes, used_bytes: 0, next_index: first_index };
        let record = reader.read_record()?.filter(|record| record.is_whole);
        let record = record.ok_or_else(|| invalid_data("its header fails its checksum"))?;
        let header: SegmentHeader = frame::decode(&record.frame)?;
        if header.first_index != first_index {
            return Err(invalid_data(format!("it starts at entry {}", header.first_index)));
        }
        reader.salt = header.salt;
        reader.pass(&record);
        Ok(reader)
    }

    /// The index that follows the last entry read or skipped.
    pub(super) fn next_index(&self) -> u64 {
        self.next_index
    }

    pub(super) fn used_bytes(&self) -> u64 {
        self.used_bytes
    }

    /// Passes over the entries before `index` unchecked, since damage to them does no harm.
    /// Returns false if the segment ends first.
    pub(super) fn skip_to(&mut self, index: u64) -> io::Result<bool> {
        while self.next_index < index {
            let Some(record) = self.read_record()? else { return Ok(false) };
            self.pass(&record);
            self.next_index += 1;
        }
        Ok(true)
    }

    /// Returns the next entry, or `None` at the end. It must not be called again after that.
    pub(super) fn read_entry(&mut self) -> io::Result<Option<EncodedEntry>> {
        let Some(record) = self.read_record()?.filter(|record| record.is_whole) else {
            return Ok(None);
        };
        let id = decode_entry_id(&record.frame)?;
        if id.index != self.next_index {
            return Err(invalid_data(format!("entry {} is out of place", id.index)));
        }
        self.pass(&record);
        self.next_index = self.next_index.saturating_add(1);
        Ok(Some(EncodedEntry { id, frame: record.frame }))
    }

    /// Durably cuts off all that has not been read, so that appends go on from here.
    pub(super) fn cut_here(self) -> io::Result<Segment> {
        let file = self.input.into_inner();
        file.truncate(self.used_bytes)?;
        file.sync_all()?;
        let used_bytes = self.used_bytes;
        Ok(Segment { file, salt: self.salt, used_bytes, file_bytes: used_bytes })
    }

    fn pass(&mut self, record: &Record) {
        self.used_bytes += PREFIX_BYTES + record.frame.len() as u64;
    }

    fn read_record(&mut self) -> io::Result<Option<Record>> {
        let Some(room) = self.file_bytes.checked_sub(self.used_bytes + PREFIX_BYTES) else {
            return Ok(None);
        };
        let length = self.read_word()?;
        let sum = self.read_word()?;
        if length == 0 || u64::from(length) > room {
            return Ok(None);
        }
        let mut frame = vec![0; length as usize];
        self.input.read_exact(&mut frame)?;
        let is_whole = checksum(self.salt, &frame) == sum;
        Ok(Some(Record { frame, is_whole }))
    }

    fn read_word(&mut self) -> io::Result<u32> {
        let mut word = [0; 4];
        self.input.read_exact(&mut word)?;
        Ok(u32::from_le_bytes(word))
    }
}

struct Record {
    frame: Vec<u8>,
    is_whole: bool,
}

pub(super) fn push_record(bytes: &mut Vec<u8>, salt: u32, frame: &[u8]) {
    bytes.extend((frame.len() as u32).to_le_bytes());
    bytes.extend(checksum(salt, frame).to_le_bytes());
    bytes.extend(frame);
}

fn checksum(salt: u32, frame: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(frame);
    hasher.finalize()
}
