//! What a command does, beside changing tables.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_proto::v1::WriteResponse;

use crate::log::SharedKind;
use crate::{Change, Topic};

/// What commands did, beside changing the state.
#[derive(Default)]
pub struct Effects {
    pub woken: Vec<Topic>,
    /// Each with its index, in order.
    pub changes: Vec<(u64, Change)>,
}

/// One command's effect on the index and on waiting readers.
pub(crate) struct Step<'a> {
    before: u64,
    changed: bool,
    effects: &'a mut Effects,
    /// How many of the woken topics are those of earlier commands.
    woken_before: usize,
    /// Whether the cluster version has the indexes of `service/joined.rs`.
    pub(crate) keeps_joined_indexes: bool,
    /// The keys that it has changed, of what regions share.
    pub(crate) shared: Vec<(SharedKind, Arc<str>)>,
}

impl<'a> Step<'a> {
    pub(crate) fn after(before: u64, effects: &'a mut Effects) -> Self {
        let woken_before = effects.woken.len();
        Self {
            before,
            changed: false,
            effects,
            woken_before,
            keeps_joined_indexes: false,
            shared: Vec::new(),
        }
    }

    /// Records that the command changes `topic`, and returns the index of that change.
    pub(crate) fn change(&mut self, topic: Topic) -> u64 {
        self.changed = true;
        self.wake(topic);
        self.index()
    }

    /// For what no index covers.
    pub(crate) fn wake(&mut self, topic: Topic) {
        if self.effects.woken[self.woken_before..].last() != Some(&topic) {
            self.effects.woken.push(topic);
        }
    }

    /// The ids of the nodes that this command has changed, or whose instances it has.
    pub(crate) fn woken_nodes(&self) -> BTreeSet<Arc<str>> {
        let id_in =
            |topic: &Topic| if let Topic::Node(id) = topic { Some(id.clone()) } else { None };
        self.effects.woken[self.woken_before..].iter().filter_map(id_in).collect()
    }

    pub(crate) fn share(&mut self, kind: SharedKind, key: &str) {
        self.shared.push((kind, key.into()));
    }

    pub(crate) fn announce(&mut self, change: Change) {
        let index = self.change(Topic::Events);
        self.effects.changes.push((index, change));
    }

    pub(crate) fn index(&self) -> u64 {
        self.before.saturating_add(self.changed.into())
    }

    /// The index that this command has once it has changed something.
    pub(crate) fn next_index(&self) -> u64 {
        self.before.saturating_add(1)
    }

    /// The response of a write that returns only its index.
    pub(crate) fn written(&self) -> WriteResponse {
        WriteResponse { index: self.index() }
    }

    /// Makes this command's index exceed `index`.
    pub(crate) fn skip_past(&mut self, index: u64) {
        self.before = self.before.max(index);
    }

    /// Runs `work`, which must change only a copy, and counts its changes only if it returns true.
    pub(crate) fn tentatively(&mut self, work: impl FnOnce(&mut Self) -> bool) -> bool {
        let changed = self.changed;
        let woken = self.effects.woken.len();
        let changes = self.effects.changes.len();
        let shared = self.shared.len();
        let is_kept = work(self);
        if !is_kept {
            self.changed = changed;
            self.effects.woken.truncate(woken);
            self.effects.changes.truncate(changes);
            self.shared.truncate(shared);
        }
        is_kept
    }
}
