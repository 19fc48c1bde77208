//! ext4 in a loop-mounted image.
//!
//! The image file holds what the file system has written to its device, and nothing of its page
//! cache. A copy of it is therefore the disk after a power cut. It does not model a drive that
//! loses or reorders writes after a flush.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use muster_harness::{Builder, Cluster};
use tempfile::TempDir;

use crate::run;

pub(crate) struct Disk(TempDir);

impl Disk {
    pub(crate) fn new(megabytes: u64) -> Self {
        let disk = Self(TempDir::with_prefix("muster-disk-").unwrap());
        File::create(disk.image()).unwrap().set_len(megabytes << 20).unwrap();
        run(Command::new("mkfs.ext4")
            .args(["-q", "-b", "4096", "-m", "0", "-E", "lazy_itable_init=0,lazy_journal_init=0"])
            .arg(disk.image()));
        fs::create_dir(disk.root()).unwrap();
        disk.mount();
        disk
    }

    fn image(&self) -> PathBuf {
        self.0.path().join("image")
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.0.path().join("root")
    }

    /// With a long commit interval the journal's timer cannot make up for a missing sync.
    fn mount(&self) {
        run(Command::new("mount")
            .args(["-o", "loop,commit=600,noauto_da_alloc"])
            .arg(self.image())
            .arg(self.root()));
    }

    /// Nothing may be using the disk.
    pub(crate) fn cut_power(&self) {
        let copy = self.0.path().join("copy");
        run(Command::new("cp").arg("--sparse=always").arg(self.image()).arg(&copy));
        run(Command::new("umount").arg(self.root()));
        fs::rename(copy, self.image()).unwrap();
        self.mount();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.root()).status();
    }
}

/// A disk for each server, so that one's sync cannot carry another's data.
pub(crate) fn on_disks(builder: Builder, megabytes: u64) -> (Vec<Disk>, Cluster) {
    let mut cluster = builder.plan();
    let disks: Vec<Disk> = cluster.servers.iter().map(|_| Disk::new(megabytes)).collect();
    for (server, disk) in cluster.servers.iter_mut().zip(&disks) {
        server.data_dir = disk.root().join("var/muster");
    }
    (disks, cluster)
}
