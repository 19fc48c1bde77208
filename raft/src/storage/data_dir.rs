//! Making, locking and recognising a data directory.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use muster_platform::{Disk, Platform, Workers};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::files::{self, DRAFT_PREFIX, Sector};
use super::frame;
use super::journal::Journal;
use super::marks::Marks;
use super::records::{MarksRecord, ServerRecord, Stage, VoteRecord};
use crate::Error;
use crate::environment::Environment;
use crate::error::invalid_data;
use crate::fault::Fault;
use crate::machine::Format;
use crate::metrics::Metrics;
use crate::types::entries_through;

/// No sound `FORMAT` or `server` file comes near this size.
const MAX_SMALL_FILE_BYTES: u64 = 1 << 20;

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

/// A data directory, locked until this is dropped.
pub(crate) struct DataDir {
    path: PathBuf,
    pub(crate) environment: Environment,
    pub(crate) metrics: Metrics,
    pub(crate) fault: Fault,
    pub(super) marks: Marks,
    format: Mutex<Format>,
    allowed_format: Mutex<Format>,
    diverged: watch::Sender<bool>,
    entries_to_replace: AtomicU64,
    _lock: Box<dyn Send + Sync>,
}

impl DataDir {
    /// Opens the directory, making it if it is new. One of a newer format is left untouched.
    pub(crate) fn open(
        path: &Path,
        environment: Environment,
        metrics: Metrics,
    ) -> Result<Self, Error> {
        let platform = &environment.platform;
        let disk = &*platform.disk;
        read_format(disk, path)?;
        let failed = Error::io(path);
        disk.create_dir(path).map_err(&failed)?;
        let lock = disk.lock(&path.join(LOCK)).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Error::Locked(path.to_owned()),
            _ => failed(error),
        })?;
        // Asked again under the lock: another process may have made it meanwhile.
        let format = match read_format(disk, path)? {
            Some(format) => format,
            None => initialize(platform, path).map_err(&failed)?,
        };
        delete_drafts(disk, path).map_err(&failed)?;
        sync_found_files(disk, path).map_err(&failed)?;
        Ok(Self {
            path: path.to_owned(),
            fault: Fault::default(),
            marks: Marks::open(disk, &path.join(MARKS))?,
            format: Mutex::new(format),
            allowed_format: Mutex::new(format),
            diverged: watch::Sender::new(disk.exists(&path.join(DIVERGED))),
            entries_to_replace: AtomicU64::new(0),
            environment,
            metrics,
            _lock: lock,
        })
    }

    /// Whether `path` is a data directory already. This makes nothing.
    pub(crate) fn exists(path: &Path, environment: &Environment) -> Result<bool, Error> {
        Ok(read_format(&*environment.platform.disk, path)?.is_some())
    }

    pub(crate) fn platform(&self) -> &Platform {
        &self.environment.platform
    }

    pub(crate) fn workers(&self) -> &(dyn Workers + 'static) {
        &*self.platform().workers
    }

    pub(super) fn disk(&self) -> &(dyn Disk + 'static) {
        &*self.platform().disk
    }

    /// Logs and counts damage that was healed. The disk that caused it may need replacing.
    pub(super) fn note_repair(&self, path: &Path, cause: &str, remedy: &str) {
        self.metrics.counter("muster_storage_repairs_total", &[]).increment(1);
        tracing::warn!("{} is damaged: {cause}; {remedy}", path.display());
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
        let bytes = self.disk().read(&path, MAX_SMALL_FILE_BYTES);
        bytes.and_then(|bytes| frame::decode(&bytes)).map_err(Error::reading(&path))
    }

    pub(crate) fn write_server(&self, record: &ServerRecord) -> io::Result<()> {
        files::replace(self.platform(), &self.path, SERVER, &frame::encode(record)?)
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
            return files::replace(self.platform(), &self.path, DIVERGED, b"");
        }
        self.disk().remove_file(&self.path.join(DIVERGED))?;
        self.disk().sync(&self.path)
    }

    /// How many entries are gone from the log, and so must be in the snapshot.
    pub(crate) fn purged_entries(&self) -> u64 {
        entries_through(self.marks.get().purged)
    }

    /// How many entries are known to survive a power cut.
    pub(crate) fn durable_entries(&self) -> u64 {
        entries_through(self.marks.get().durable)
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
        write_format(self.platform(), &self.path, format)?;
        *self.format.lock() = format;
        Ok(())
    }
}

/// Fills a new directory. Its format is written last, so a crash leaves it new.
fn initialize(platform: &Platform, dir: &Path) -> io::Result<Format> {
    // Any directory above may be new too, made by this process or by one that was killed.
    platform.disk.sync_ancestors(dir)?;
    let server = ServerRecord {
        id: platform.random.next_u64(),
        cluster_id: None,
        stage: Stage::New,
        founders: BTreeMap::new(),
    };
    files::replace(platform, dir, SERVER, &frame::encode(&server)?)?;
    Sector::create(platform, dir, VOTE, &None::<VoteRecord>)?;
    Sector::create(platform, dir, MARKS, &MarksRecord::default())?;
    Journal::create(platform, dir, JOURNAL)?;
    write_format(platform, dir, Format::V1)?;
    Ok(Format::V1)
}

/// A process that was killed may have written a vote, say, and not synced it. This process would
/// read it from the page cache and act on it, and a power cut would then take it back.
fn sync_found_files(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    for name in [VOTE, MARKS, JOURNAL] {
        let path = dir.join(name);
        if disk.exists(&path) {
            disk.sync(&path)?;
        }
    }
    // The other files were synced before they got their names.
    disk.sync(dir)
}

fn delete_drafts(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    for name in disk.list(dir)? {
        if name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()) {
            disk.remove_file(&dir.join(name))?;
        }
    }
    Ok(())
}

fn write_format(platform: &Platform, dir: &Path, format: Format) -> io::Result<()> {
    files::replace(platform, dir, FORMAT, format!("{}\n", format as u32).as_bytes())
}

/// Returns `None` for a directory that is new.
fn read_format(disk: &(dyn Disk + 'static), dir: &Path) -> Result<Option<Format>, Error> {
    let path = dir.join(FORMAT);
    let has_data = || [WAL, "log/db", SNAPSHOT].iter().any(|name| disk.exists(&dir.join(name)));
    let bytes = disk.read(&path, MAX_SMALL_FILE_BYTES);
    let text = match bytes.and_then(|bytes| String::from_utf8(bytes).map_err(invalid_data)) {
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
