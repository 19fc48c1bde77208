//! The snapshot file: a checksummed stream whose first chunk is the header.
//!
//! A new snapshot replaces the old one by a rename, so a transfer that has the old one open
//! finishes undisturbed. Methods block unless they say otherwise.

use std::io::{self, BufRead, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use muster_platform::{File, Open};
use parking_lot::Mutex;

use super::chunks::{ChunkReader, ChunkWriter};
use super::data_dir::{DataDir, SNAPSHOT};
use super::files::Draft;
use super::records::{decode_snapshot_header, encode_snapshot_header};
use crate::types::{LogId, Snapshot, SnapshotMeta, entries_through};
use crate::{Error, Frozen, Machine};

/// The log's syncs wait behind the snapshot's dirty pages, so few are left to pile up.
const SYNC_EVERY_BYTES: usize = 4 << 20;

pub(crate) struct Snapshots {
    pub(crate) dir: Arc<DataDir>,
    stored: Mutex<Option<SnapshotMeta>>,
    stored_bytes: AtomicU64,
    /// The stored file has failed a check, and has yet to be replaced.
    is_damaged: AtomicBool,
}

impl Snapshots {
    pub(crate) fn new(dir: Arc<DataDir>) -> Self {
        Self {
            dir,
            stored: Mutex::new(None),
            stored_bytes: AtomicU64::new(0),
            is_damaged: AtomicBool::new(false),
        }
    }

    /// Runs `work` on a thread that may block. An error stops the server.
    pub(crate) async fn run_or_stop<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let snapshots = self.clone();
        self.dir.workers().run_io(move || snapshots.dir.stop_on_error(work(&snapshots))).await
    }

    /// Restores the stored snapshot, if there is one.
    pub(crate) fn load_into(&self, machine: &dyn Machine) -> Result<Option<SnapshotMeta>, Error> {
        let path = self.dir.path().join(SNAPSHOT);
        let load = || {
            let mut file = match self.open_stored() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                opened => opened?,
            };
            self.stored_bytes.store(file.size()?, Ordering::Relaxed);
            let (meta, mut body) = open(&mut file)?;
            machine.restore(&mut body)?;
            Ok(Some(meta))
        };
        let meta = load().map_err(Error::reading(&path))?;
        self.stored.lock().clone_from(&meta);
        Ok(meta)
    }

    /// Fails unless the snapshot holds the entries that the log has given up.
    pub(crate) fn check_covers_purged(&self) -> Result<(), Error> {
        let purged = self.dir.purged_entries();
        if entries_through(self.last_entry()) < purged {
            let cause = format!("it is missing or old, and the log starts at entry {purged}");
            return Err(Error::damaged(&self.dir.path().join(SNAPSHOT), cause));
        }
        Ok(())
    }

    pub(crate) fn last_entry(&self) -> Option<LogId> {
        self.stored.lock().as_ref().and_then(|meta| meta.last_log_id)
    }

    /// This does not block.
    pub(crate) fn stored_bytes(&self) -> u64 {
        self.stored_bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn current(&self) -> io::Result<Option<Snapshot>> {
        let stored = self.stored.lock();
        let Some(meta) = stored.clone() else { return Ok(None) };
        let snapshot = match self.open_stored() {
            // Its receiver refuses an empty file, which leads to a check and so to a new snapshot.
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.scratch_file()?,
            opened => opened?,
        };
        Ok(Some(Snapshot { meta, snapshot }))
    }

    /// Whether the stored snapshot must be taken again. This does not block.
    pub(crate) fn is_damaged(&self) -> bool {
        self.is_damaged.load(Ordering::Relaxed)
    }

    /// Reads all of the stored snapshot, if there is one, and reports any damage. This does not block.
    pub(crate) async fn check(self: &Arc<Self>) {
        let snapshots = self.clone();
        let _ = self.dir.workers().run(move || snapshots.check_here()).await;
    }

    fn check_here(&self) {
        if self.stored.lock().is_none() || self.is_damaged() {
            return;
        }
        let path = self.dir.path().join(SNAPSHOT);
        if let Err(error) = self.open_stored().and_then(Self::verify)
            && !self.is_damaged.swap(true, Ordering::Relaxed)
        {
            self.dir.note_repair(&path, &error.to_string(), "a new one is built from memory");
        }
    }

    pub(crate) fn save(&self, meta: SnapshotMeta, frozen: Frozen) -> io::Result<Snapshot> {
        let mut draft = Draft::create(self.dir.platform(), self.dir.path())?;
        let snapshot = self.dir.disk().open(&draft.path, Open::Read)?;
        let mut writer = ChunkWriter::new(Paced { file: &mut draft.file, unsynced: 0 });
        writer.write_all(&encode_snapshot_header(&meta)?)?;
        writer.flush()?;
        frozen(&mut writer)?;
        writer.finish()?;
        self.keep(draft, &meta)?;
        Ok(Snapshot { meta, snapshot })
    }

    /// An unnamed file for a snapshot that is arriving.
    pub(crate) fn scratch_file(&self) -> io::Result<File> {
        self.dir.disk().scratch_file(self.dir.path())
    }

    /// Reads all of a snapshot that has arrived, and returns it if it is whole.
    pub(crate) fn verify(mut file: File) -> io::Result<Snapshot> {
        file.rewind()?;
        let (meta, mut body) = open(&mut file)?;
        io::copy(&mut body, &mut io::sink())?;
        Ok(Snapshot { meta, snapshot: file })
    }

    pub(crate) fn install(&self, mut file: File, machine: &dyn Machine) -> io::Result<()> {
        file.rewind()?;
        let (meta, mut body) = open(&mut file)?;
        // First, so that a snapshot which the machine refuses does not replace one that it reads.
        machine.restore(&mut body)?;
        let mut draft = Draft::create(self.dir.platform(), self.dir.path())?;
        file.rewind()?;
        io::copy(&mut file, &mut Paced { file: &mut draft.file, unsynced: 0 })?;
        self.keep(draft, &meta)
    }

    fn open_stored(&self) -> io::Result<File> {
        self.dir.disk().open(&self.dir.path().join(SNAPSHOT), Open::Read)
    }

    /// A slow save can end after a newer snapshot was installed; the newer one stays.
    fn keep(&self, draft: Draft, meta: &SnapshotMeta) -> io::Result<()> {
        let mut stored = self.stored.lock();
        if stored.as_ref().is_none_or(|stored| stored.last_log_id <= meta.last_log_id) {
            let bytes = draft.file.size()?;
            draft.publish(self.dir.path(), SNAPSHOT)?;
            self.stored_bytes.store(bytes, Ordering::Relaxed);
            *stored = Some(meta.clone());
            self.is_damaged.store(false, Ordering::Relaxed);
        }
        Ok(())
    }
}

fn open(file: &mut File) -> io::Result<(SnapshotMeta, ChunkReader<&mut File>)> {
    let mut reader = ChunkReader::new(file);
    let header = reader.fill_buf()?;
    let meta = decode_snapshot_header(header)?;
    let length = header.len();
    reader.consume(length);
    Ok((meta, reader))
}

/// A writer that syncs as it goes.
struct Paced<'a> {
    file: &'a mut File,
    unsynced: usize,
}

impl Write for Paced<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_EVERY_BYTES {
            self.flush()?;
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unsynced = 0;
        self.file.sync_data()
    }
}
