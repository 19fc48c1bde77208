//! The bytes of one file: what reads show, and what a power cut leaves.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::rngs::SmallRng;

/// A disk writes this much whole or not at all.
const SECTOR_BYTES: usize = 512;

enum Change {
    /// Lies within one sector.
    Write {
        offset: usize,
        bytes: Vec<u8>,
    },
    Resize(usize),
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match *self {
            Self::Write { offset, ref bytes } => {
                let end = offset + bytes.len();
                file.resize(file.len().max(end), 0);
                file[offset..end].copy_from_slice(bytes);
            }
            Self::Resize(size) => file.resize(size, 0),
        }
    }
}

/// What a power cut did to the changes that were not synced.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Kept,
    Lost,
    /// The first ones reached the disk.
    Torn,
    /// Each sector reached the disk as it was at a moment of its own.
    Reordered,
}

#[derive(Default)]
pub(super) struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

impl Contents {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.visible
    }

    pub(super) fn write(&mut self, mut offset: usize, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (piece, rest) =
                bytes.split_at(bytes.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
            self.change(Change::Write { offset, bytes: piece.to_vec() });
            offset += piece.len();
            bytes = rest;
        }
    }

    pub(super) fn resize(&mut self, size: usize) {
        self.change(Change::Resize(size));
    }

    fn change(&mut self, change: Change) {
        change.apply(&mut self.visible);
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            change.apply(&mut self.durable);
        }
    }

    /// Returns `None` if everything was synced.
    pub(super) fn cut_power(&mut self, random: &mut SmallRng) -> Option<Fate> {
        let changes = std::mem::take(&mut self.unsynced);
        if changes.is_empty() {
            return None;
        }
        let fate = [Fate::Kept, Fate::Lost, Fate::Torn, Fate::Reordered][random.random_range(0..4)];
        // Half of the tears come early, since an append is a few sectors followed by many of zeros.
        let latest_tear = if random.random() { changes.len().min(4) } else { changes.len() };
        let tear = random.random_range(0..=latest_tear);
        let mut is_sector_behind = BTreeMap::new();
        for (position, change) in changes.iter().enumerate() {
            let is_kept = match (fate, change) {
                (Fate::Kept, _) => true,
                (Fate::Lost, _) => false,
                (Fate::Torn, _) => position < tear,
                (Fate::Reordered, Change::Resize(_)) => random.random(),
                (Fate::Reordered, Change::Write { offset, .. }) => {
                    let is_behind = is_sector_behind.entry(offset / SECTOR_BYTES).or_insert(false);
                    *is_behind |= random.random::<bool>();
                    !*is_behind
                }
            };
            if is_kept {
                change.apply(&mut self.durable);
            }
        }
        self.visible.clone_from(&self.durable);
        Some(fate)
    }

    /// Flips a bit before the zeros at the file's end, and returns its byte's offset. The file must
    /// be synced.
    pub(super) fn flip_bit(&mut self, random: &mut SmallRng) -> Option<usize> {
        let last_used = self.durable.iter().rposition(|&byte| byte != 0)?;
        let offset = random.random_range(0..=last_used);
        self.durable[offset] ^= 1 << random.random_range(0..8);
        self.visible[offset] = self.durable[offset];
        Some(offset)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_cut_keeps_what_was_synced_and_any_whole_sectors_of_the_rest() {
        let mut seen = BTreeSet::new();
        for seed in 0..200 {
            let mut file = Contents::default();
            file.write(0, &[1; 3 * SECTOR_BYTES]);
            file.sync();
            file.write(SECTOR_BYTES, &[2; 2 * SECTOR_BYTES]);
            file.cut_power(&mut SmallRng::seed_from_u64(seed));
            let sectors = file.bytes().chunks(SECTOR_BYTES);
            assert!(sectors.clone().all(|sector| sector.iter().all(|&byte| byte == sector[0])));
            seen.insert(sectors.map(|sector| sector[0]).collect::<Vec<_>>());
        }
        assert_eq!(Vec::from_iter(seen), [[1, 1, 1], [1, 1, 2], [1, 2, 1], [1, 2, 2]]);
    }
}
