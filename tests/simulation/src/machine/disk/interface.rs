//! A host's disk, as muster's platform asks for it.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_platform::{Disk, File, Open, OpenFile};
use parking_lot::MutexGuard;

use super::BACKUP_DIR;
use super::contents::Contents;
use super::directory::{Directory, NodeId};
use super::file_system::{FileSystem, Node};
use crate::machine::host::Host;

#[derive(Clone)]
pub(crate) struct HostDisk(pub(crate) Arc<Host>);

impl HostDisk {
    /// Every change begins here. It fails if the process has ended, or a trap ends it now.
    pub(super) fn begin(&self, kind: &str, path: &Path) -> io::Result<MutexGuard<'_, FileSystem>> {
        if self.0.is_running() && self.0.has_trap() {
            self.step_on_trap(&format!("{kind} {}", path.display()));
        }
        if !self.0.is_running() {
            return Err(io::Error::other("the process has ended"));
        }
        Ok(self.0.disk())
    }

    fn step_on_trap(&self, operation: &str) {
        let mut disk = self.0.disk();
        let Some(trap) = disk.trap.as_mut().filter(|trap| operation.contains(trap.trigger)) else {
            return;
        };
        trap.trigger = "";
        if trap.operations_left > 0 {
            trap.operations_left -= 1;
            return;
        }
        let cuts_power = trap.cuts_power;
        disk.trap = None;
        drop(disk);
        let crash = if cuts_power { "loses power" } else { "is killed" };
        self.0.timeline.note("fault", format_args!("{} {crash} before: {operation}", self.0.name));
        let kind = operation.split(' ').next().unwrap_or_default();
        self.0.timeline.count(format_args!("Crash before: {kind}"));
        if cuts_power { self.0.cut_power() } else { self.0.kill() }
    }

    /// Fails while the disk is full. An operation that needs no new block does not ask.
    pub(super) fn take_room(&self, disk: &mut FileSystem, path: &Path) -> io::Result<()> {
        if self.0.conditions().is_disk_full {
            disk.has_refused |= !path.starts_with(BACKUP_DIR);
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    /// Returns the node at `path`, which is `new` if there was none.
    pub(super) fn find_or_add(&self, path: &Path, new: Node) -> io::Result<NodeId> {
        let found = self.0.disk().find(path);
        found.or_else(|_| {
            let mut disk = self.begin("create", path)?;
            self.take_room(&mut disk, path)?;
            disk.add(path, new)
        })
    }

    fn open_node(&self, id: NodeId, path: &Path) -> File {
        Box::new(HostFile { disk: self.clone(), id, path: path.to_owned(), position: 0 })
    }
}

impl Disk for HostDisk {
    fn open(&self, path: &Path, mode: Open) -> io::Result<File> {
        let id = match mode {
            Open::Create => self.find_or_add(path, Node::File(Contents::default()))?,
            Open::Read | Open::Update => self.0.disk().find(path)?,
        };
        Ok(self.open_node(id, path))
    }

    fn scratch_file(&self, dir: &Path) -> io::Result<File> {
        let path = dir.join("(unnamed)");
        let mut disk = self.begin("create", &path)?;
        self.take_room(&mut disk, &path)?;
        Ok(self.open_node(disk.add_unnamed(Node::File(Contents::default())), &path))
    }

    /// A host has one process, so no lock is ever contended.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(self.open(path, Open::Create)?))
    }

    fn exists(&self, path: &Path) -> bool {
        self.0.disk().find(path).is_ok()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        Ok(self.0.disk().directory(dir)?.entries().keys().cloned().collect())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        if let Some(parent) = path.parent() {
            self.create_dir(parent)?;
        }
        self.find_or_add(path, Node::Directory(Directory::default())).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if from.to_string_lossy().contains("spare") {
            self.0.timeline.count("Log: a segment's file was used again");
        }
        self.begin("rename", to)?.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        if !self.exists(path) {
            return Ok(());
        }
        self.begin("remove", path)?.remove(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        for name in self.list(path).unwrap_or_default() {
            self.remove_dir(&path.join(name))?;
        }
        self.remove_file(path)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.begin("sync", path)?;
        let id = disk.find(path)?;
        disk.sync(id);
        Ok(())
    }

    fn sync_ancestors(&self, path: &Path) -> io::Result<()> {
        path.ancestors().skip(1).try_for_each(|ancestor| self.sync(ancestor))
    }
}

struct HostFile {
    disk: HostDisk,
    id: NodeId,
    /// The name under which it was opened, for traps.
    path: PathBuf,
    position: u64,
}

impl Read for HostFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut disk = self.disk.0.disk();
        let mut rest =
            disk.file(self.id)?.bytes().get(self.position as usize..).unwrap_or_default();
        let length = rest.read(buffer)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Write for HostFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_at(bytes, self.position)?;
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for HostFile {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.size()?.checked_add_signed(offset),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl OpenFile for HostFile {
    /// On a full disk, the part that lies within the file is written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let room = self.size()?.saturating_sub(offset) as usize;
        let mut disk = self.disk.begin("write", &self.path)?;
        let result =
            if bytes.len() > room { self.disk.take_room(&mut disk, &self.path) } else { Ok(()) };
        let written = if result.is_ok() { bytes } else { &bytes[..room] };
        disk.file(self.id)?.write(offset as usize, written);
        result
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.0.disk().file(self.id)?.bytes().len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.begin("truncate", &self.path)?.file(self.id)?.resize(size as usize);
        Ok(())
    }

    fn sync_data(&self) -> io::Result<()> {
        self.disk.begin("sync", &self.path)?.sync(self.id);
        Ok(())
    }

    fn sync_all(&self) -> io::Result<()> {
        self.sync_data()
    }
}
