//! Whose entries in which folders are the agent's, and so are its to remove.
//!
//! A user is entered before its first entry is made, and struck out after its last is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use muster_platform::System;
use serde::{Deserialize, Serialize};

use super::tree::Entry;
use crate::data_dir;

const FILE: &str = "folders.json";

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub(super) folders: BTreeMap<String, Holders>,
    /// Inside those, and free of their entries.
    pub(super) declined: BTreeSet<String>,
    /// Those that had entries of the operator's somewhere, so that marks are to be looked for.
    pub(super) marked: BTreeSet<u32>,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Holders {
    /// Have access entries and default entries.
    pub(super) users: BTreeSet<u32>,
    /// Have only default entries.
    pub(super) heirs: BTreeSet<u32>,
}

impl Holders {
    pub(super) fn all(&self) -> impl Iterator<Item = u32> {
        self.users.union(&self.heirs).copied()
    }

    pub(super) fn has(&self, uid: u32) -> bool {
        self.users.contains(&uid) || self.heirs.contains(&uid)
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.users.extend(&other.users);
        self.heirs.extend(&other.heirs);
    }
}

impl Ledger {
    pub(super) fn read(data_dir: &Path) -> io::Result<Self> {
        let damaged = |_| {
            io::Error::other(format!(
                "{FILE} is damaged; delete it, and the entries made so far stay for good"
            ))
        };
        data_dir::read(&System, &data_dir.join(FILE))?
            .map_or(Ok(Self::default()), |text| serde_json::from_str(&text).map_err(damaged))
    }

    pub(super) fn replace(&mut self, new: Self, data_dir: &Path) -> io::Result<()> {
        if *self != new {
            data_dir::write(&System, data_dir, FILE, &serde_json::to_string(&new)?)?;
            *self = new;
        }
        Ok(())
    }

    /// Of every folder that the entry is or lies in.
    pub(super) fn at(&self, entry: &Entry) -> Holders {
        let mut all = Holders::default();
        for holders in around(entry, &self.declined).filter_map(|folder| self.folders.get(folder)) {
            all.add(holders);
        }
        all
    }
}

/// The entry's paths and their parents, as far as a folder that is `declined`.
pub(super) fn around<'a>(
    entry: &'a Entry,
    declined: &BTreeSet<String>,
) -> impl Iterator<Item = &'a str> {
    entry.paths().flat_map(|path| {
        path.ancestors().filter_map(Path::to_str).take_while(|folder| !declined.contains(*folder))
    })
}
