//! Regions: what a primary shares, and how a secondary takes it.
//!
//! One mechanism serves every kind of record. The primary's change log names the keys that changed
//! after a cursor, or else the table is copied in pages, and the secondary logs each batch.
//! `tables.rs` has all that differs between kinds.
//!
//! A secondary never issues a number and never drops or changes one. That it is a secondary is
//! replicated state, so no server's flags can make it an allocator.

mod feed;
mod ownership;
mod tables;

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;
use muster_proto::limits::AWAITED_NUMBERS;
use muster_proto::v1::{Identity, Reason};
use muster_proto::versions::VERSION_0_2;
use muster_proto::{Error, Quoted, Version};

pub(crate) use feed::ChangeLog;
pub use feed::Changes;
pub(crate) use tables::keys_after;

use crate::log::record::Content;
use crate::log::{
    Batch, CopyProgress, Cursor, Difference, Record, Replicate, SecondaryRecord, SharedKind,
    SharedRecord,
};
use crate::step::Step;
use crate::versions::decode_whole;
use crate::{State, Topic, Unreadable};

const DIFFERENCES_NAMED: usize = 3;
const FORMER_PRIMARIES: usize = 64;
const RETIRED_HERE: &str =
    "is retired here, and the primary has lost that; run `muster identity delete` there";

#[derive(Clone, Default)]
pub struct Secondary {
    record: Arc<SecondaryRecord>,
    differences: OrdMap<(SharedKind, String), Difference>,
}

impl Secondary {
    pub(crate) fn new(record: SecondaryRecord) -> Self {
        Self { record: record.into(), differences: OrdMap::new() }
    }

    pub fn primary_region(&self) -> &str {
        &self.record.primary_region
    }

    /// `None` until the primary has been reached.
    pub fn primary_cluster_id(&self) -> Option<u64> {
        Some(self.record.primary_cluster_id).filter(|&id| id != 0)
    }

    /// The clusters that this region has followed before its present primary, oldest first.
    pub fn former_primary_ids(&self) -> &[u64] {
        &self.record.former_primary_ids
    }

    /// Only a region at version 0.2.0 remembers the one that it leaves.
    fn follow(&mut self, cluster_id: u64, version: &Version) {
        let left =
            self.primary_cluster_id().filter(|&id| id != cluster_id && *version >= VERSION_0_2);
        let record = self.edit();
        record.primary_cluster_id = cluster_id;
        record.former_primary_ids.extend(left);
        // The first stays, since every successor descends from it.
        if record.former_primary_ids.len() > FORMER_PRIMARIES {
            record.former_primary_ids.remove(1);
        }
    }

    /// The identities whose name or number differs, or that the primary lacks.
    fn differing_numbers(&self) -> impl Iterator<Item = &Difference> {
        let identities = self.differences.values().filter(|own| own.kind() == SharedKind::Identity);
        identities.filter(|own| !own.is_retired_here)
    }

    pub fn trouble(&self) -> &str {
        &self.record.trouble
    }

    pub fn cursor(&self, kind: SharedKind) -> Cursor {
        let found = self.record.cursors.iter().find(|cursor| cursor.kind() == kind);
        found.cloned().unwrap_or(Cursor { kind: kind.into(), ..Cursor::default() })
    }

    /// The primary's index up to which every change is here.
    pub fn index(&self) -> u64 {
        self.record.cursors.iter().map(|cursor| cursor.index).min().unwrap_or(0)
    }

    pub(crate) fn index_of_rights(&self) -> u64 {
        let kinds = [SharedKind::Policy, SharedKind::Role, SharedKind::Token];
        kinds.into_iter().map(|kind| self.cursor(kind).index).min().unwrap_or(0)
    }

    pub fn difference_count(&self) -> usize {
        self.differences.len()
    }

    pub fn differs_in(&self, kind: SharedKind) -> bool {
        self.differences
            .range((kind, String::new())..)
            .next()
            .is_some_and(|((own, _), _)| *own == kind)
    }

    /// Whether a number that the primary chose now might be one that only this region knows.
    fn may_know_free_numbers(&self) -> bool {
        let (missing, given_away): (Vec<_>, Vec<_>) =
            self.differing_numbers().partition(|difference| difference.is_missing);
        // Each number that the primary has given away accounts for one missing name, which no import mends.
        missing.len() > given_away.len() || self.cursor(SharedKind::Identity).copy.is_some()
    }

    /// For people; empty if there is none.
    pub fn differences(&self) -> String {
        let line =
            |own: &Difference| format!("{} {} {}", own.kind().noun(), Quoted(&own.key), own.cause);
        let mut parts: Vec<_> =
            self.differences.values().take(DIFFERENCES_NAMED).map(line).collect();
        if let unnamed @ 1.. = self.differences.len() - parts.len() {
            parts.push(format!("and {unnamed} more"));
        }
        if self.differing_numbers().next().is_some() {
            parts.push("`muster identity import` at the primary adopts what it lacks".into());
        }
        parts.join("; ")
    }

    fn edit(&mut self) -> &mut SecondaryRecord {
        Arc::make_mut(&mut self.record)
    }

    fn move_to(&mut self, cursor: Cursor) {
        let cursors = &mut self.edit().cursors;
        cursors.retain(|own| own.kind != cursor.kind);
        cursors.insert(cursors.partition_point(|own| own.kind < cursor.kind), cursor);
    }

    /// After a restore, the tables may hold anything.
    pub(crate) fn copy_anew(&mut self) {
        for cursor in self.edit().cursors.iter_mut() {
            cursor.copy = Some(CopyProgress::default());
        }
    }

    /// Without what moves while the index stands still.
    pub(crate) fn for_backup(&self) -> Self {
        Self::new(SecondaryRecord {
            cursors: Vec::new(),
            trouble: String::new(),
            ..SecondaryRecord::clone(&self.record)
        })
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Content> {
        let differences = self.differences.values().cloned();
        std::iter::once(Content::Secondary(SecondaryRecord::clone(&self.record)))
            .chain(differences.map(Content::Difference))
    }

    pub(crate) fn load(&mut self, difference: Difference) {
        self.differences.insert((difference.kind(), difference.key.clone()), difference);
    }
}

impl Batch {
    /// Fails unless a cluster of `version` would store every record whole.
    pub fn check_readable(&self, version: &Version) -> Result<(), Error> {
        let is_readable = |own: &SharedRecord| {
            let is_whole = decode_whole::<Record>(&own.record).is_some();
            is_whole && own.version.parse().is_ok_and(|needed: Version| needed <= *version)
        };
        let Some(SharedRecord { key, version: needed, .. }) =
            self.records.iter().find(|own| !is_readable(own))
        else {
            return Ok(());
        };
        let noun = self.to.as_ref().map_or("record", |to| to.kind().noun());
        Err(Reason::VersionGate.because(format!(
            "{noun} {} (of version {}) is too new for this region, which is at {version}, \
                 so no {noun} is replicated; upgrade its servers",
            Quoted(key),
            Quoted(needed)
        )))
    }
}

impl State {
    /// `None` in a primary, and in a cluster that is alone.
    pub fn secondary(&self) -> Option<&Secondary> {
        self.secondary.as_ref()
    }

    /// The index of a record that a read of one may report. A secondary's bear the primary's.
    pub(crate) fn local_index(
        &self,
        modify_index: Option<u64>,
        if_absent: u64,
        table_index: u64,
    ) -> u64 {
        if self.secondary.is_some() { table_index } else { modify_index.unwrap_or(if_absent) }
    }

    pub(crate) fn replicate(
        &mut self,
        command: Replicate,
        step: &mut Step,
    ) -> Result<(), Unreadable> {
        let Some(mut secondary) = self.secondary.clone() else { return Ok(()) };
        let rights_index = secondary.index_of_rights();
        if command.primary_cluster_id != 0 {
            secondary.follow(command.primary_cluster_id, &self.version);
        }
        secondary.edit().trouble = command.trouble;
        for batch in command.batches {
            self.take_batch(batch, &mut secondary, step)?;
        }
        // A token that was resolved at the primary may now be known to be gone.
        if secondary.index_of_rights() != rights_index {
            step.wake(Topic::Rights);
        }
        step.wake(Topic::Shared);
        self.secondary = Some(secondary);
        Ok(())
    }

    /// Whether an identity that is retired here is active in a primary that has never seen it retired.
    /// It is then as a backup had it, or as an import has made it.
    fn is_revived_unawares(&self, in_primary: Option<&Content>, restored_index: u64) -> bool {
        let Some(Content::Identity(theirs)) = in_primary else { return false };
        let is_retired_here = |ours: &Identity| ours.retired && ours.uid == theirs.uid;
        self.version >= VERSION_0_2
            && !theirs.retired
            && [restored_index, theirs.create_index].contains(&theirs.modify_index)
            && self.identities.get(&theirs.name).is_some_and(is_retired_here)
    }

    /// In a secondary: the highest numbers of the identities that the primary lacks. The lower ones are
    /// the likelier to have been given away there, which no report can mend.
    pub fn numbers_missing_in_primary(&self) -> Vec<u32> {
        let missing = self
            .secondary
            .iter()
            .flat_map(Secondary::differing_numbers)
            .filter(|own| own.is_missing);
        let uids: BTreeSet<u32> =
            missing.filter_map(|own| Some(self.identities.get(&own.key)?.uid)).collect();
        uids.into_iter().rev().take(AWAITED_NUMBERS).collect()
    }

    fn take_batch(
        &mut self,
        batch: Batch,
        secondary: &mut Secondary,
        step: &mut Step,
    ) -> Result<(), Unreadable> {
        let (Some(from), Some(to)) = (batch.from, batch.to) else { return Ok(()) };
        let kind = SharedKind::try_from(to.kind).map_err(|_| Unreadable::command())?;
        // A deposed leader's batch may follow a newer one through the log.
        if from != secondary.cursor(kind) {
            return Ok(());
        }
        let mut absent = BTreeSet::new();
        if let Some(after) = &batch.page_after {
            let is_on_page = |key: &&str| to.copy.as_ref().is_none_or(|copy| **key <= *copy.after);
            let differing = secondary
                .differences
                .range((kind, after.clone())..)
                .take_while(|((own, _), _)| *own == kind);
            let differing = differing.map(|((_, key), _)| &**key).filter(|key| *key != after);
            absent.extend(
                self.shared_keys(kind, after)
                    .take_while(is_on_page)
                    .chain(differing.take_while(is_on_page))
                    .map(String::from),
            );
            for own in batch.records.iter() {
                absent.remove(&own.key);
            }
        }
        let absent = absent.into_iter().map(|key| SharedRecord { key, ..SharedRecord::default() });
        for SharedRecord { key, record, .. } in absent.chain(batch.records) {
            let content = decode_whole::<Record>(&record).ok_or_else(Unreadable::command)?.content;
            let is_missing = content.is_none();
            let is_retired_here = self.is_revived_unawares(content.as_ref(), batch.restored_index);
            let mirrored = if is_retired_here {
                Err(RETIRED_HERE.into())
            } else {
                self.mirror(kind, &key, content, step)
            };
            match mirrored {
                Ok(()) => {
                    secondary.differences.remove(&(kind, key));
                }
                Err(cause) => secondary.load(Difference {
                    kind: kind.into(),
                    key,
                    cause,
                    is_missing,
                    is_retired_here,
                }),
            }
        }
        secondary.move_to(to);
        Ok(())
    }
}
