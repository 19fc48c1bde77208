//! Making, locking and recognising a data directory.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::files::{self, DRAFT_PREFIX, Sector};
use super::frame;
use super::journal::Journal;
use super::records::{MarksRecord, ServerRecord, Stage, VoteRecord};
use crate::Error;
use crate::fault::Fault;

const FORMAT_VERSION: u32 = 1;

const FORMAT: &str = "FORMAT";
const LOCK: &str = "lock";
const SERVER: &str = "server";
pub(super) const VOTE: &str = "vote";
pub(super) const MARKS: &str = "marks";
pub(super) const LOG: &str = "log";
pub(super) const JOURNAL: &str = "journal";
pub(super) const SNAPSHOT: &str = "snapshot";

/// A data directory, locked until this is dropped.
pub(crate) struct DataDir {
    path: PathBuf,
    pub(crate) fault: Fault,
    _lock: File,
}

impl DataDir {
    /// Opens the directory, making it if it is new. One of a newer format is left untouched.
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        is_formatted(path)?;
        create_durably(path).map_err(Error::io(path))?;
        let lock = File::create(path.join(LOCK)).map_err(Error::io(path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(path.to_owned()),
            TryLockError::Error(cause) => Error::io(path)(cause),
        })?;
        let dir = Self { path: path.to_owned(), fault: Fault::default(), _lock: lock };
        // Asked again under the lock: another process may have made it meanwhile.
        if !is_formatted(path)? {
            dir.format().map_err(Error::io(path))?;
        }
        dir.delete_drafts().map_err(Error::io(path))?;
        Ok(dir)
    }

    /// `None`, with nothing made, unless `path` is a data directory already.
    pub(crate) fn open_existing(path: &Path) -> Result<Option<Self>, Error> {
        is_formatted(path)?.then(|| Self::open(path)).transpose()
    }

    /// Stops the server if `result` is an error: after one, nothing is known about the disk.
    pub(crate) fn vital<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.fault.raise_io(&self.path, error))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn read_server(&self) -> Result<ServerRecord, Error> {
        let path = self.path.join(SERVER);
        fs::read(&path).and_then(|bytes| frame::decode(&bytes)).map_err(Error::reading(&path))
    }

    pub(crate) fn write_server(&self, record: &ServerRecord) -> io::Result<()> {
        files::replace(&self.path, SERVER, &frame::encode(record)?)
    }

    /// Makes all that is known to be committed survive a power cut now, and not within a second.
    pub(crate) fn sync_marks(&self) -> io::Result<()> {
        files::sync(&self.path.join(MARKS))
    }

    fn format(&self) -> io::Result<()> {
        let (id, founders) = (rand::random(), BTreeMap::new());
        self.write_server(&ServerRecord { id, cluster_id: None, stage: Stage::New, founders })?;
        Sector::create(&self.path, VOTE, &None::<VoteRecord>)?;
        Sector::create(&self.path, MARKS, &MarksRecord::default())?;
        Journal::create(&self.path, JOURNAL)?;
        files::replace(&self.path, FORMAT, format!("{FORMAT_VERSION}\n").as_bytes())
    }

    fn delete_drafts(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

fn is_formatted(dir: &Path) -> Result<bool, Error> {
    let path = dir.join(FORMAT);
    let has_data = || dir.join(LOG).join("db").exists() || dir.join(SNAPSHOT).exists();
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !has_data() => return Ok(false),
        other => other.map_err(Error::reading(&path))?,
    };
    match text.trim().parse() {
        Ok(FORMAT_VERSION) => Ok(true),
        Ok(found) if found > FORMAT_VERSION => {
            Err(Error::NewerFormat { path: dir.to_owned(), found, known: FORMAT_VERSION })
        }
        _ => Err(Error::damaged(&path, "it holds no format version")),
    }
}

/// Makes `path` and its parents, and syncs the directory that names each new one.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|dir| !dir.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(files::sync)
}
