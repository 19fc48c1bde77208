//! The two ways in which a small file changes without ever being half written.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_platform::{Disk, File, Open, Platform};
use serde::de::DeserializeOwned;

use super::frame::{self, Framed};
use crate::Error;
use crate::error::invalid_data;

/// Files that start with this are leftovers of a crash, and are deleted at start.
pub(super) const DRAFT_PREFIX: &str = "draft-";

/// A disk writes one sector whole or not at all.
const SECTOR_BYTES: usize = 512;

/// A file that is being written under a temporary name. It is deleted unless it is published.
pub(super) struct Draft {
    pub(super) file: File,
    pub(super) path: PathBuf,
    disk: Arc<dyn Disk>,
    is_published: bool,
}

impl Draft {
    pub(super) fn create(platform: &Platform, dir: &Path) -> io::Result<Self> {
        let path = dir.join(format!("{DRAFT_PREFIX}{:016x}", platform.random.next_u64()));
        let file = platform.disk.open(&path, Open::Create)?;
        Ok(Self { file, path, disk: platform.disk.clone(), is_published: false })
    }

    /// Gives the finished file its name in the same directory, durably.
    pub(super) fn publish(mut self, dir: &Path, name: &str) -> io::Result<()> {
        self.file.sync_all()?;
        self.disk.rename(&self.path, &dir.join(name))?;
        self.is_published = true;
        self.disk.sync(dir)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_published {
            // A draft that stays is deleted at the next start.
            let _ = self.disk.remove_file(&self.path);
        }
    }
}

pub(super) fn replace(
    platform: &Platform,
    dir: &Path,
    name: &str,
    contents: &[u8],
) -> io::Result<()> {
    let mut draft = Draft::create(platform, dir)?;
    draft.file.write_all(contents)?;
    draft.publish(dir, name)
}

/// One record in one sector, overwritten in place: a length byte, the frame, then zeros.
///
/// Unlike [`replace`], a write needs no free space and no sync of the directory.
pub(super) struct Sector(File);

impl Sector {
    pub(super) fn create(
        platform: &Platform,
        dir: &Path,
        name: &str,
        record: &impl Framed,
    ) -> io::Result<()> {
        replace(platform, dir, name, &Self::encode(record)?)
    }

    pub(super) fn open<T: Framed + DeserializeOwned>(
        disk: &dyn Disk,
        path: &Path,
    ) -> Result<(Self, T), Error> {
        let read = || {
            let mut file = disk.open(path, Open::Update)?;
            let mut sector = [0; SECTOR_BYTES];
            file.read_exact(&mut sector)?;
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
        self.0.write_at(&Self::encode(record)?, 0)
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
