//! Format 1's store for the newest entries, until there are enough to be worth a sync of sled.
//!
//! The file never changes its size. Each record is its length, as 32 bits little-endian, and then
//! a frame. A length of 0 ends them.
//!
//! The file is reused from its start. Whatever an earlier lap left is in the log too, since a
//! truncation blanks it, and so does a start, which may find part of a write that was cut short.

use std::io::{self, Read};
use std::path::Path;

use muster_platform::{Disk, File, Open, Platform};

use super::files;
use super::records::{EncodedEntry, decode_entry};
use crate::error::invalid_data;
use crate::types::Entry;

const FILE_BYTES: usize = 256 << 10;
const END: [u8; 4] = [0; 4];

/// The file ends with this while the write-ahead log is up to date. Release 0.1.0, which knows no
/// such log, zeroes the file as it starts, and never puts anything but zeros in its last bytes.
const SIGNATURE: &[u8] = b"see ./wal";
const SIGNATURE_AT: usize = FILE_BYTES - SIGNATURE.len();

pub(super) struct Journal {
    file: File,
    used: usize,
}

pub(super) struct Contents {
    /// The entries, up to the first that is not whole.
    pub(super) entries: Vec<Entry>,
    pub(super) is_signed: bool,
}

impl Journal {
    pub(super) fn create(platform: &Platform, dir: &Path, name: &str) -> io::Result<()> {
        files::replace(platform, dir, name, &vec![0; FILE_BYTES])
    }

    /// The entries that sled lacks must be in sled, and the file blanked, before any is appended.
    pub(super) fn open(disk: &dyn Disk, path: &Path) -> io::Result<(Self, Contents)> {
        let mut file = disk.open(path, Open::Update)?;
        let mut bytes = Vec::new();
        if (&mut file).take(2 * FILE_BYTES as u64).read_to_end(&mut bytes)? != FILE_BYTES {
            return Err(invalid_data("it has the wrong size"));
        }
        let is_signed = bytes.ends_with(SIGNATURE);
        Ok((Self { file, used: 0 }, Contents { entries: entries_in(&bytes)?, is_signed }))
    }

    /// Makes the entries durable. Returns false, having done nothing, if they do not fit.
    pub(super) fn append(&mut self, entries: &[EncodedEntry]) -> io::Result<bool> {
        let size: usize = entries.iter().map(|entry| END.len() + entry.frame.len()).sum();
        if self.used + size + END.len() > SIGNATURE_AT {
            return Ok(false);
        }
        let mut bytes = Vec::with_capacity(size + END.len());
        for entry in entries {
            bytes.extend((entry.frame.len() as u32).to_le_bytes());
            bytes.extend(&entry.frame);
        }
        bytes.extend(END);
        self.file.write_at(&bytes, self.used as u64)?;
        self.used += size;
        self.file.sync_data().map(|()| true)
    }

    /// Begins a lap. All of its entries must be durable in sled.
    pub(super) fn rewind(&mut self) {
        self.used = 0;
    }

    /// As [`Self::rewind`], and no entry that it held can come back. This also signs the file, so
    /// the write-ahead log must be up to date.
    pub(super) fn blank(&mut self) -> io::Result<()> {
        self.rewind();
        let mut bytes = vec![0; SIGNATURE_AT];
        bytes.extend(SIGNATURE);
        self.file.write_at(&bytes, 0)?;
        self.file.sync_data()
    }

    /// Records that the write-ahead log is not to be trusted.
    pub(super) fn unsign(&mut self) -> io::Result<()> {
        self.file.write_at(&[0; SIGNATURE.len()], SIGNATURE_AT as u64)?;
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
