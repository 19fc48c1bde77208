//! The thread that copies durable entries into sled and deletes purged ones, off the path of a write.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use flume::{Receiver, Sender, TryRecvError};
use tokio::sync::oneshot;

use super::log_files::LogFiles;
use super::records::EncodedEntry;

/// When sled is this many batches behind, the writer waits, and so do the clients.
const QUEUED_BATCHES: usize = 4;

/// Deleting costs about 10 µs a key, and inserts wait behind a slice.
const SWEEP_SLICE_KEYS: usize = 128;

enum Job {
    Insert(Vec<EncodedEntry>),
    SweepBefore(u64),
    Report(oneshot::Sender<()>),
}

/// The handle of the thread, which ends when this is dropped.
pub(super) struct Copier(Sender<Job>);

impl Copier {
    /// The thread begins by deleting what sled still holds of the purged entries.
    pub(super) fn start(files: Arc<LogFiles>) -> io::Result<Self> {
        let (jobs, queue) = flume::bounded(QUEUED_BATCHES);
        let worker = Worker { files: files.clone(), unswept: 0..files.dir.purged_entries() };
        files.dir.workers().spawn_thread("log-copier", Box::pin(worker.run(queue)))?;
        Ok(Self(jobs))
    }

    pub(super) async fn insert(&self, entries: Vec<EncodedEntry>) -> io::Result<()> {
        self.send(Job::Insert(entries)).await
    }

    /// Has the entries before `index` deleted in time. The purge mark must be durable.
    pub(super) async fn sweep_before(&self, index: u64) -> io::Result<()> {
        self.send(Job::SweepBefore(index)).await
    }

    /// Returns once every earlier insert is done, or has found sled damaged.
    pub(super) async fn wait(&self) -> io::Result<()> {
        let (done, report) = oneshot::channel();
        self.send(Job::Report(done)).await?;
        report.await.map_err(|_| stopped())
    }

    async fn send(&self, job: Job) -> io::Result<()> {
        self.0.send_async(job).await.map_err(|_| stopped())
    }
}

fn stopped() -> io::Error {
    io::Error::other("the log's copy in sled has stopped")
}

struct Worker {
    files: Arc<LogFiles>,
    /// The purged entries that sled may still hold.
    unswept: Range<u64>,
}

impl Worker {
    async fn run(mut self, queue: Receiver<Job>) {
        loop {
            let job = if self.unswept.is_empty() {
                queue.recv_async().await.map_err(|_| TryRecvError::Disconnected)
            } else {
                queue.try_recv()
            };
            let result = match job {
                Ok(job) => self.perform(job),
                Err(TryRecvError::Empty) => self.sweep(SWEEP_SLICE_KEYS),
                Err(TryRecvError::Disconnected) => return,
            };
            match result {
                // The tree remembers its damage, and the writer replaces it.
                Err(error) if error.kind() == io::ErrorKind::InvalidData => self.unswept.end = 0,
                Err(error) => return self.files.dir.fault.raise_io(self.files.dir.path(), &error),
                Ok(()) => {}
            }
        }
    }

    fn perform(&mut self, job: Job) -> io::Result<()> {
        match job {
            Job::Insert(entries) => {
                let keys = self.files.tree().insert(&entries, self.files.dir.format())?;
                if let Some(last) = entries.last() {
                    self.files.copied.store(last.id.index + 1, Ordering::Release);
                }
                // Deleting more than is inserted keeps up with any rate of writes.
                self.sweep(SWEEP_SLICE_KEYS + 4 * keys)
            }
            Job::SweepBefore(index) => {
                self.unswept.end = index;
                Ok(())
            }
            Job::Report(done) => {
                let _ = done.send(());
                Ok(())
            }
        }
    }

    fn sweep(&mut self, max_keys: usize) -> io::Result<()> {
        if !self.unswept.is_empty() {
            self.unswept.start = self.files.tree().sweep(self.unswept.clone(), max_keys)?;
        }
        Ok(())
    }
}
