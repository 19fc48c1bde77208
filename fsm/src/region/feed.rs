//! The primary's side: what a secondary lacks.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::Vector;
use muster_proto::Error;
use muster_proto::v1::Reason;
use prost::Message;

use crate::log::{Batch, CopyProgress, Cursor, Record, SharedKind, SharedRecord};
use crate::state::FIRST_INDEX;
use crate::{Query, Rights, State, Topic};

const CHANGE_LOG_ENTRIES: usize = 1 << 16;
/// A batch ends with the first page or index that takes it past this.
const BATCH_BYTES: usize = 256 << 10;

/// The keys that changed lately. It is in no snapshot: a secondary that is further behind gets a copy.
#[derive(Clone)]
pub(crate) struct ChangeLog {
    entries: Vector<(u64, SharedKind, Arc<str>)>,
    /// It has every change after this index.
    floor: u64,
}

impl Default for ChangeLog {
    fn default() -> Self {
        Self::starting_after(FIRST_INDEX)
    }
}

impl ChangeLog {
    pub(crate) fn starting_after(floor: u64) -> Self {
        Self { entries: Vector::new(), floor }
    }

    pub(crate) fn note(&mut self, index: u64, kind: SharedKind, key: Arc<str>) {
        self.entries.push_back((index, kind, key));
        if self.entries.len() > CHANGE_LOG_ENTRIES
            && let Some((index, ..)) = self.entries.pop_front()
        {
            self.floor = index;
        }
    }
}

/// The next batch of each kind that this release and this cluster's version share.
pub struct Changes(pub Vec<Cursor>);

impl Query for Changes {
    type Answer = Vec<Batch>;

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.manages())?;
        state
            .secondary()
            .map_or(Ok(()), |_| Err(Reason::Conflict.because("this region is not a primary")))
    }

    fn topic(&self) -> Topic {
        Topic::Shared
    }

    fn index(&self, state: &State) -> u64 {
        state.shared_index()
    }

    fn answer(&self, state: &State, _: &Rights) -> Vec<Batch> {
        let asked = SharedKind::shared_at(state.version())
            .filter_map(|kind| self.0.iter().find(|cursor| cursor.kind == i32::from(kind)));
        asked.map(|cursor| state.batch_after(cursor)).collect()
    }

    fn cost(&self, _: &State) -> usize {
        CHANGE_LOG_ENTRIES
    }
}

impl State {
    /// Of the last change to a table that regions share.
    pub fn shared_index(&self) -> u64 {
        self.namespaces.index.max(self.access.index).max(self.identities.index)
    }

    fn exported(&self, kind: SharedKind, key: &str) -> SharedRecord {
        let record = Record { content: self.shared_record(kind, key) }.encode_to_vec();
        let of_fields = Record::requirement_of(&record).map(|feature| feature.version.clone());
        let version = of_fields.into_iter().fold(kind.min_version(), Ord::max).to_string();
        SharedRecord { key: key.into(), record, version }
    }

    fn batch_after(&self, cursor: &Cursor) -> Batch {
        let is_in_change_log =
            (self.change_log.floor..=self.shared_index()).contains(&cursor.index);
        let batch = match &cursor.copy {
            None if is_in_change_log => self.changes_after(cursor),
            copy => self.page_after(cursor, copy.clone().unwrap_or_default()),
        };
        Batch { from: Some(cursor.clone()), restored_index: self.restored_index, ..batch }
    }

    fn changes_after(&self, cursor: &Cursor) -> Batch {
        let later =
            self.change_log.entries.iter().rev().take_while(|(index, ..)| *index > cursor.index);
        let later: Vec<_> = later
            .filter(|(_, kind, key)| {
                *kind == cursor.kind() && !(*kind == SharedKind::Token && self.has_local_token(key))
            })
            .collect();
        let mut batch = Batch::default();
        let mut sent = BTreeSet::new();
        let mut bytes = 0;
        let mut index = self.shared_index();
        for together in later.chunk_by(|a, b| a.0 == b.0).rev() {
            if let Some((next, ..)) = together.first().filter(|_| bytes > BATCH_BYTES) {
                index = next - 1;
                break;
            }
            for (_, kind, key) in together.iter().rev().filter(|(.., key)| sent.insert(key)) {
                let record = self.exported(*kind, key);
                bytes += record.encoded_len();
                batch.records.push(record);
            }
        }
        Batch { to: Some(Cursor { index, ..cursor.clone() }), ..batch }
    }

    /// Pages come from different states. The changes since the first are sent afterwards.
    fn page_after(&self, cursor: &Cursor, copy: CopyProgress) -> Batch {
        let index = if copy.index == 0 { self.shared_index() } else { copy.index };
        let mut keys = self.shared_keys(cursor.kind(), &copy.after);
        let mut records = Vec::new();
        let mut bytes = 0;
        while bytes <= BATCH_BYTES
            && let Some(record) = keys.next().map(|key| self.exported(cursor.kind(), key))
        {
            bytes += record.encoded_len();
            records.push(record);
        }
        let to = match keys.next().and(records.last()) {
            Some(last) => Cursor {
                copy: Some(CopyProgress { index, after: last.key.clone() }),
                ..cursor.clone()
            },
            None => Cursor { kind: cursor.kind, index, copy: None },
        };
        Batch { to: Some(to), records, page_after: Some(copy.after.clone()), ..Batch::default() }
    }
}
