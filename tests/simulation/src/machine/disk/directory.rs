//! The names in one directory: what lookups find, and what a power cut leaves.

use std::collections::BTreeMap;
use std::ffi::OsString;

use rand::RngExt;
use rand::rngs::SmallRng;

pub(super) type NodeId = usize;
type Entries = BTreeMap<OsString, NodeId>;

/// Reaches the disk whole or not at all. A rename both removes a name and adds one.
pub(super) struct Change {
    pub(super) removed: Option<OsString>,
    pub(super) added: Option<(OsString, NodeId)>,
}

impl Change {
    fn apply(&self, entries: &mut Entries) {
        if let Some(name) = &self.removed {
            entries.remove(name);
        }
        entries.extend(self.added.clone());
    }
}

#[derive(Default)]
pub(super) struct Directory {
    visible: Entries,
    durable: Entries,
    unsynced: Vec<Change>,
}

impl Directory {
    pub(super) fn entries(&self) -> &Entries {
        &self.visible
    }

    pub(super) fn change(&mut self, change: Change) {
        change.apply(&mut self.visible);
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        self.unsynced.clear();
        self.durable.clone_from(&self.visible);
    }

    /// Keeps any of the changes that were not synced. Returns whether it has lost one.
    pub(super) fn cut_power(&mut self, random: &mut SmallRng) -> bool {
        let mut has_lost_one = false;
        for change in self.unsynced.drain(..) {
            if random.random() {
                change.apply(&mut self.durable);
            } else {
                has_lost_one = true;
            }
        }
        self.visible.clone_from(&self.durable);
        has_lost_one
    }
}
