//! The newest entries, until there are enough of them to be worth a write to sled.
//!
//! A sync of sled wakes its thread pool, waits for the disk twice, and mostly grows its file. This
//! file never changes its size, so a sync is one write. Each record is its length, as 32 bits
//! little-endian, and then a frame. A length of 0 ends them.
//!
//! The file is reused from its start. Whatever an earlier lap left is in the log too, since a
//! truncation blanks it, and so does a start, which may find part of a write that was cut short.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::files;
use super::records::decode_entry;
use crate::error::invalid_data;
use crate::types::Entry;

const FILE_BYTES: usize = 256 << 10;
const END: [u8; 4] = [0; 4];

pub(super) struct Journal {
    file: File,
    used: usize,
}

impl Journal {
    pub(super) fn create(dir: &Path, name: &str) -> io::Result<()> {
        files::replace(dir, name, &vec![0; FILE_BYTES])
    }

    /// Also returns its entries, up to the first that is not whole. Those that sled lacks must be
    /// in sled, and the file blanked, before anything is appended.
    pub(super) fn open(path: &Path) -> io::Result<(Self, Vec<Entry>)> {
        let (file, mut bytes) = (OpenOptions::new().read(true).write(true).open(path)?, Vec::new());
        if (&file).take(2 * FILE_BYTES as u64).read_to_end(&mut bytes)? != FILE_BYTES {
            return Err(invalid_data("it has the wrong size"));
        }
        Ok((Self { file, used: 0 }, entries_in(&bytes)?))
    }

    /// Makes the records durable. Returns false, having done nothing, if they do not fit.
    pub(super) fn append(&mut self, records: &[(u64, Vec<u8>)]) -> io::Result<bool> {
        let size: usize = records.iter().map(|(_, record)| END.len() + record.len()).sum();
        if self.used + size + END.len() > FILE_BYTES {
            return Ok(false);
        }
        let mut bytes = Vec::with_capacity(size + END.len());
        for (_, record) in records {
            bytes.extend((record.len() as u32).to_le_bytes());
            bytes.extend(record);
        }
        bytes.extend(END);
        self.file.write_all_at(&bytes, self.used as u64)?;
        self.used += size;
        self.file.sync_data().map(|()| true)
    }

    /// Begins a lap. All of its entries must be durable in sled.
    pub(super) fn rewind(&mut self) {
        self.used = 0;
    }

    /// As [`Self::rewind`], and no entry that it held can come back.
    pub(super) fn blank(&mut self) -> io::Result<()> {
        self.rewind();
        self.file.write_all_at(&vec![0; FILE_BYTES], 0)?;
        self.file.sync_data()
    }
}

/// A record that is not whole was being written at a crash, unless the marks show otherwise.
pub(super) fn entries_in(mut bytes: &[u8]) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    while let Some((length, rest)) = bytes.split_first_chunk()
        && let Some((record, rest)) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)
    {
        match decode_entry(record) {
            Ok(entry) => entries.push(entry),
            Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(error),
            Err(_) => break,
        }
        bytes = rest;
    }
    Ok(entries)
}
