use std::ffi::OsString;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, stream};

use crate::workers::Workers;

pub type File = Box<dyn OpenFile>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Open {
    /// Opens an existing file for reading.
    Read,
    /// Opens an existing file for reading and writing.
    Update,
    /// As `Update`, but a file that is absent is made. A file that exists keeps its contents.
    Create,
}

/// A file system. Every method blocks, and what it makes only its owner may use.
///
/// A write survives a power cut only once its file is synced. A file's name survives only once
/// its directory is synced.
pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, mode: Open) -> io::Result<File>;

    /// Makes a file in `dir` that has no name, and is gone once it is closed.
    #[cfg(feature = "server")]
    fn scratch_file(&self, dir: &Path) -> io::Result<File>;

    /// Locks a file, which is made if it is absent, until the result is dropped. Fails with
    /// `WouldBlock` while someone else holds the lock.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>>;

    fn exists(&self, path: &Path) -> bool;

    /// The names in a directory, sorted.
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>>;

    /// Makes a directory and its ancestors, where they are absent.
    fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// Replaces `to`, if it exists, in one step.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file, if it exists.
    fn remove_file(&self, path: &Path) -> io::Result<()>;

    /// Removes a directory with all that is in it, if it exists.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;

    /// Syncs a file or a directory.
    fn sync(&self, path: &Path) -> io::Result<()>;

    /// Syncs each directory above `path` that this user may have made.
    #[cfg(feature = "server")]
    fn sync_ancestors(&self, path: &Path) -> io::Result<()>;
}

impl dyn Disk {
    /// Reads a file, or its first `max_bytes` if it is longer.
    pub fn read(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path, Open::Read)?.take(max_bytes).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// An open file. Every method blocks.
pub trait OpenFile: Read + Write + Seek + Send + Sync {
    /// Writes all of `bytes` at `offset`, and leaves the file's position as it is.
    #[cfg(feature = "server")]
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    fn size(&self) -> io::Result<u64>;

    fn truncate(&self, size: u64) -> io::Result<()>;

    /// Makes the contents and the size durable.
    fn sync_data(&self) -> io::Result<()>;

    /// Makes the other metadata durable too.
    fn sync_all(&self) -> io::Result<()>;
}

/// A file for an async task, which reads and writes it on a thread that may block.
pub struct AsyncFile {
    file: File,
    workers: Arc<dyn Workers>,
}

impl AsyncFile {
    pub fn new(file: File, workers: Arc<dyn Workers>) -> Self {
        Self { file, workers }
    }

    /// Writes `bytes` at the file's position, and gives the file back.
    pub async fn write(self, bytes: Bytes) -> io::Result<Self> {
        let Self { mut file, workers } = self;
        let file = workers.run_io(move || file.write_all(&bytes).map(|()| file)).await?;
        Ok(Self { file, workers })
    }

    /// The rest of the file, in pieces of up to `piece_bytes`.
    pub fn into_pieces(self, piece_bytes: usize) -> impl Stream<Item = io::Result<Bytes>> + Send {
        stream::try_unfold(self, move |Self { mut file, workers }| async move {
            let reading = workers.run_io(move || {
                let mut piece = Vec::with_capacity(piece_bytes);
                (&mut file).take(piece_bytes as u64).read_to_end(&mut piece)?;
                Ok((piece, file))
            });
            let (piece, file) = reading.await?;
            if piece.is_empty() {
                return Ok(None);
            }
            Ok(Some((piece.into(), Self { file, workers })))
        })
    }

    pub fn into_inner(self) -> File {
        self.file
    }
}
