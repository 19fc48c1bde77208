//! Making, locking and recognising a data directory.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::files::{self, DRAFT_PREFIX, Sector};
use super::frame;
use super::journal::Journal;
use super::marks::Marks;
use super::records::{MarksRecord, ServerRecord, Stage, VoteRecord};
use crate::Error;
use crate::fault::Fault;
use crate::types::entries_through;

const FORMAT: &str = "FORMAT";
const LOCK: &str = "lock";
const SERVER: &str = "server";
const MARKS: &str = "marks";
const DIVERGED: &str = "diverged";
pub(super) const VOTE: &str = "vote";
pub(super) const WAL: &str = "wal";
pub(super) const LOG: &str = "log";
pub(super) const JOURNAL: &str = "journal";
pub(super) const SNAPSHOT: &str = "snapshot";

/// The layout of a data directory. Every directory starts with the first, because its server
/// may be joining a cluster that can still go back to an earlier release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// sled and the journal are durable, beside the write-ahead log.
    V1 = 1,
    /// Only the write-ahead log is durable.
    V2 = 2,
}

/// A data directory, locked until this is dropped.
pub(crate) struct DataDir {
    path: PathBuf,
    pub(crate) fault: Fault,
    pub(super) marks: Marks,
    format: Mutex<Format>,
    allowed_format: Mutex<Format>,
    diverged: watch::Sender<bool>,
    entries_to_replace: AtomicU64,
    lock: File,
}

impl DataDir {
    /// Opens the directory, making it if it is new. One of a newer format is left untouched.
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        read_format(path)?;
        let failed = Error::io(path);
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(&failed)?;
        let lock = File::create(path.join(LOCK)).map_err(&failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(path.to_owned()),
            TryLockError::Error(cause) => failed(cause),
        })?;
        // Asked again under the lock: another process may have made it meanwhile.
        let format = match read_format(path)? {
            Some(format) => format,
            None => initialize(path).map_err(&failed)?,
        };
        delete_drafts(path).map_err(&failed)?;
        sync_found_files(path).map_err(&failed)?;
        Ok(Self {
            path: path.to_owned(),
            fault: Fault::default(),
            marks: Marks::open(&path.join(MARKS))?,
            format: Mutex::new(format),
            allowed_format: Mutex::new(format),
            diverged: watch::Sender::new(path.join(DIVERGED).exists()),
            entries_to_replace: AtomicU64::new(0),
            lock,
        })
    }

    /// `None`, with nothing made, unless `path` is a data directory already.
    pub(crate) fn open_existing(path: &Path) -> Result<Option<Self>, Error> {
        read_format(path)?.map(|_| Self::open(path)).transpose()
    }

    /// Stops the server if `result` is an error: after one, nothing is known about the disk.
    pub(crate) fn stop_on_error<T>(&self, result: io::Result<T>) -> io::Result<T> {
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
        self.marks.sync()
    }

    pub(crate) fn has_diverged(&self) -> bool {
        *self.diverged.borrow()
    }

    pub(crate) fn watch_diverged(&self) -> watch::Receiver<bool> {
        self.diverged.subscribe()
    }

    /// Takes effect at once, and is durable when it returns.
    pub(crate) fn set_diverged(&self, has_diverged: bool) -> io::Result<()> {
        self.diverged.send_replace(has_diverged);
        if has_diverged {
            return files::replace(&self.path, DIVERGED, b"");
        }
        files::remove_file(&self.path.join(DIVERGED))?;
        files::sync(&self.path)
    }

    /// How many entries are gone from the log, and so must be in the snapshot.
    pub(crate) fn purged_entries(&self) -> u64 {
        entries_through(self.marks.get().purged)
    }

    /// How many entries a snapshot must take the place of, because the log holds damage among them.
    pub(crate) fn entries_to_replace(&self) -> u64 {
        self.entries_to_replace.load(Ordering::Relaxed)
    }

    pub(super) fn replace_entries(&self, entries: u64) {
        self.entries_to_replace.store(entries, Ordering::Relaxed);
    }

    /// Lets the log's writer move the directory to `format`, which it does within a second.
    pub(crate) fn allow_format(&self, format: Format) {
        let mut allowed = self.allowed_format.lock();
        *allowed = format.max(*allowed);
    }

    pub(super) fn allowed_format(&self) -> Format {
        *self.allowed_format.lock()
    }

    pub(super) fn format(&self) -> Format {
        *self.format.lock()
    }

    pub(super) fn write_format(&self, format: Format) -> io::Result<()> {
        write_format(&self.path, format)?;
        *self.format.lock() = format;
        Ok(())
    }
}

impl Drop for DataDir {
    /// Closing is not enough while a child process that has yet to call `exec` shares the file.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

/// Fills a new directory. Its format is written last, so a crash leaves it new.
fn initialize(dir: &Path) -> io::Result<Format> {
    sync_ancestors(dir)?;
    let server = ServerRecord {
        id: rand::random(),
        cluster_id: None,
        stage: Stage::New,
        founders: BTreeMap::new(),
    };
    files::replace(dir, SERVER, &frame::encode(&server)?)?;
    Sector::create(dir, VOTE, &None::<VoteRecord>)?;
    Sector::create(dir, MARKS, &MarksRecord::default())?;
    Journal::create(dir, JOURNAL)?;
    write_format(dir, Format::V1)?;
    Ok(Format::V1)
}

/// Any of them may be new, made by this process or by one that was killed. One that is on
/// another file system, or that this user may not read, was made by neither.
fn sync_ancestors(dir: &Path) -> io::Result<()> {
    let dir = fs::canonicalize(dir)?;
    let device = fs::metadata(&dir)?.dev();
    for ancestor in dir.ancestors().skip(1) {
        match File::open(ancestor) {
            Ok(file) if file.metadata()?.dev() == device => file.sync_all()?,
            _ => break,
        }
    }
    Ok(())
}

/// A process that was killed may have written a vote, say, and not synced it. This process would
/// read it from the page cache and act on it, and a power cut would then take it back.
fn sync_found_files(dir: &Path) -> io::Result<()> {
    for name in [VOTE, MARKS, JOURNAL] {
        let path = dir.join(name);
        if path.exists() {
            files::sync(&path)?;
        }
    }
    // The other files were synced before they got their names.
    files::sync(dir)
}

fn delete_drafts(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn write_format(dir: &Path, format: Format) -> io::Result<()> {
    files::replace(dir, FORMAT, format!("{}\n", format as u32).as_bytes())
}

/// Returns `None` for a directory that is new.
fn read_format(dir: &Path) -> Result<Option<Format>, Error> {
    let path = dir.join(FORMAT);
    let has_data = || [WAL, "log/db", SNAPSHOT].iter().any(|name| dir.join(name).exists());
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !has_data() => return Ok(None),
        other => other.map_err(Error::reading(&path))?,
    };
    match text.trim().parse() {
        Ok(1) => Ok(Some(Format::V1)),
        Ok(2) => Ok(Some(Format::V2)),
        Ok(found @ 3..) => {
            Err(Error::NewerFormat { path: dir.to_owned(), found, known: Format::V2 as u32 })
        }
        _ => Err(Error::damaged(&path, "it holds no format version")),
    }
}
