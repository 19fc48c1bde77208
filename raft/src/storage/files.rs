//! The two ways in which a small file changes without ever being half written.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use tempfile::NamedTempFile;

use super::frame::{self, Framed};
use crate::Error;
use crate::error::invalid_data;

/// Files that start with this are leftovers of a crash, and are deleted at start.
pub(super) const DRAFT_PREFIX: &str = "draft-";

/// A disk writes one sector whole or not at all.
const SECTOR_BYTES: usize = 512;

pub(super) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Syncs `dir` and all that is directly in it.
pub(super) fn sync_with_contents(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        sync(&entry?.path())?;
    }
    sync(dir)
}

/// Removes a file, if it exists.
pub(super) fn remove_file(path: &Path) -> io::Result<()> {
    unless_absent(fs::remove_file(path))
}

/// Removes a directory with all that is in it, if it exists.
pub(super) fn remove_dir(path: &Path) -> io::Result<()> {
    unless_absent(fs::remove_dir_all(path))
}

fn unless_absent(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

pub(super) fn draft(dir: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(DRAFT_PREFIX, dir)
}

/// Gives a finished draft its name, durably.
pub(super) fn publish(draft: NamedTempFile, dir: &Path, name: &str) -> io::Result<File> {
    draft.as_file().sync_all()?;
    let file = draft.persist(dir.join(name))?;
    sync(dir)?;
    Ok(file)
}

pub(super) fn replace(dir: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    let mut draft = draft(dir)?;
    draft.write_all(contents)?;
    publish(draft, dir, name).map(drop)
}

/// One record in one sector, overwritten in place: a length byte, the frame, then zeros.
///
/// Unlike [`replace`], a write needs no free space and no sync of the directory.
pub(super) struct Sector(File);

impl Sector {
    pub(super) fn create(dir: &Path, name: &str, record: &impl Framed) -> io::Result<()> {
        replace(dir, name, &Self::encode(record)?)
    }

    pub(super) fn open<T: Framed>(path: &Path) -> Result<(Self, T), Error> {
        let read = || {
            let file = OpenOptions::new().read(true).write(true).open(path)?;
            let mut sector = [0; SECTOR_BYTES];
            file.read_exact_at(&mut sector, 0)?;
            let (frame, padding) = sector[1..].split_at(sector[0].into());
            if padding.iter().any(|&byte| byte != 0) {
                return Err(invalid_data("the padding is not blank"));
            }
            Ok((Self(file), frame::decode(frame)?))
        };
        read().map_err(Error::reading(path))
    }

    /// Survives the process at once, and a power cut after [`Self::sync`].
    pub(super) fn write(&self, record: &impl Framed) -> io::Result<()> {
        self.0.write_all_at(&Self::encode(record)?, 0)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn encode(record: &impl Framed) -> io::Result<[u8; SECTOR_BYTES]> {
        let frame = frame::encode(record)?;
        let mut sector = [0; SECTOR_BYTES];
        sector[0] = u8::try_from(frame.len()).map_err(io::Error::other)?;
        sector[1..=frame.len()].copy_from_slice(&frame);
        Ok(sector)
    }
}
