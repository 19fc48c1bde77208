//! What a scenario can do to a host's disk.

use std::path::{Path, PathBuf};

use rand::seq::IndexedRandom;

use super::BACKUP_DIR;
use super::file_system::{FileSystem, Node, Trap};
use crate::machine::host::Host;

impl Host {
    pub(crate) fn set_trap(&self, trap: Option<Trap>) {
        self.disk().trap = trap;
    }

    /// Whether a trap is set and has not yet sprung.
    pub(crate) fn has_trap(&self) -> bool {
        self.disk().trap.is_some()
    }

    /// Whether the disk has refused an operation since the last call.
    pub(crate) fn take_disk_refusal(&self) -> bool {
        std::mem::take(&mut self.disk().has_refused)
    }

    pub(crate) fn has_directory(&self, path: &str) -> bool {
        self.disk().directory(Path::new(path)).is_ok()
    }

    /// Every file below `dir`, with its contents.
    pub(crate) fn read_files(&self, dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
        let mut disk = self.disk();
        let files = disk.files_in(dir).into_iter();
        files.map(|(path, id)| (path, disk.file(id).unwrap().bytes().to_vec())).collect()
    }

    pub(crate) fn remove_file(&self, path: &Path) {
        self.disk().remove(path).expect("its directory is missing");
    }

    /// Replaces the disk with an empty one. The host must be off.
    pub(crate) fn wipe(&self) {
        *self.disk() = FileSystem::default();
    }

    /// Flips one bit in one file, and returns where, unless the file that it chose is blank.
    ///
    /// Everything is synced first. Damage to entries that the durable mark has yet to cover, together
    /// with a power cut, is beyond muster's promises.
    pub(crate) fn flip_bit(&self) -> Option<String> {
        let mut disk = self.disk();
        let random = &mut *self.random.lock();
        for id in 0..disk.nodes.len() {
            disk.sync(id);
        }
        let mut files = disk.files_in(Path::new("/"));
        files.retain(|(path, _)| !path.starts_with(BACKUP_DIR));
        // Bits flip where there are many. Any damage to a small file only stops the server.
        let weight = |(path, _): &(PathBuf, _)| {
            let is_large = path.components().count() > 3 || path.ends_with("snapshot");
            if is_large { 6 } else { 1 }
        };
        let (path, id) = files.choose_weighted(random, weight).ok()?;
        let place = match &mut disk.nodes[*id] {
            Node::File(contents) => format!("byte {}", contents.flip_bit(random)?),
            Node::Store(store) => store.damage(random)?,
            Node::Directory(_) => return None,
        };
        Some(format!("{}: {place}", path.display()))
    }
}
