//! The directory of a server's scheduled backups. Everything here blocks.
//!
//! # Invariants
//!
//! - A file gets a backup's name only once it is synced, and has been read back and checked.
//! - An old backup is removed only once a newer one has its name on the disk.
//! - Only the files of this server and this cluster are touched. Servers can share a directory, and a
//!   cluster that replaces a lost one leaves the lost cluster's backups alone.
//!
//! A crash can leave a draft, which the next backup overwrites, and one backup too many.

use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use muster_fsm::State;
use muster_platform::{Disk, Open};

use super::file::{self, Header};
use crate::json::time_text;

const ENDING: &str = ".backup";

/// Where a server saves backups by itself, how often, and how many of them it keeps.
#[derive(Debug, Clone)]
pub struct Schedule {
    pub dir: PathBuf,
    pub every: Duration,
    pub keep: usize,
}

#[derive(Clone)]
pub(crate) struct Directory {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// The names of this server's files start with this. The time and the index follow.
    prefix: String,
}

impl Directory {
    pub(crate) fn new(disk: Arc<dyn Disk>, path: &Path, server: &str, cluster_id: u64) -> Self {
        Self { disk, path: path.to_owned(), prefix: format!("muster-{cluster_id:016x}-{server}-") }
    }

    /// The Unix time at which the newest backup was made.
    pub(crate) fn last_made(&self) -> Option<Duration> {
        let newest = self.backups().ok()?.pop()?;
        let (header, _) = file::open(self.disk.open(&newest, Open::Read).ok()?).ok()?;
        Some(Duration::from_secs(header.made_unix_seconds))
    }

    /// Adds a backup, and returns its file. [`Self::settle`] must follow.
    pub(crate) fn save(&self, header: &Header, state: &State) -> io::Result<PathBuf> {
        self.disk.create_dir(&self.path)?;
        let draft = self.path.join(format!(".{}draft", self.prefix));
        if let Err(error) = self.write_and_check(&draft, header, state) {
            // On a full disk, the draft must not keep the last of the room.
            let _ = self.disk.remove_file(&draft);
            return Err(error);
        }
        let made = time_text(header.made_unix_seconds.saturating_mul(1000)).unwrap_or_default();
        let made = made.replace(['-', ':'], "");
        let path = self.path.join(format!("{}{made}-{}{ENDING}", self.prefix, state.index()));
        self.disk.rename(&draft, &path)?;
        Ok(path)
    }

    /// Makes the name of the `newest` backup durable, and then removes all but the newest `keep`. A file that
    /// cannot be removed does not keep the others.
    pub(crate) fn settle(&self, newest: &Path, keep: usize) -> io::Result<()> {
        self.disk.sync(&self.path)?;
        self.disk.sync_ancestors(&self.path)?;
        let mut older = self.backups()?;
        older.retain(|other| other != newest);
        let surplus = older.iter().rev().skip(keep.saturating_sub(1));
        let outcomes: Vec<_> = surplus.map(|old| self.disk.remove_file(old)).collect();
        outcomes.into_iter().collect()
    }

    fn write_and_check(&self, draft: &Path, header: &Header, state: &State) -> io::Result<()> {
        self.disk.remove_file(draft)?;
        let mut output = self.disk.open(draft, Open::Create)?;
        file::write(&mut output, header, state)?;
        output.sync_all()?;
        output.rewind()?;
        file::inspect(output, state.version()).map(drop).map_err(io::Error::other)
    }

    /// Oldest first. They are ordered by index, since a clock may have been wrong.
    fn backups(&self) -> io::Result<Vec<PathBuf>> {
        let names = self.disk.list(&self.path)?;
        let indexed = names.iter().filter_map(|name| Some((self.index_in(name.to_str()?)?, name)));
        let mut indexed: Vec<_> = indexed.collect();
        indexed.sort();
        Ok(indexed.into_iter().map(|(_, name)| self.path.join(name)).collect())
    }

    /// The files of the server `a-b` start as those of `a` do, but have a further dash.
    fn index_in(&self, name: &str) -> Option<u64> {
        let (_, index) = name.strip_prefix(&self.prefix)?.strip_suffix(ENDING)?.split_once('-')?;
        index.parse().ok()
    }
}
