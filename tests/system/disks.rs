//! Power cuts and full disks, on ext4 in a loop-mounted image.
//!
//! The image file holds what the file system has written to its device, and nothing of its page
//! cache. A copy of it is therefore the disk after a power cut. It does not model a drive that
//! loses or reorders writes after a flush.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use muster_client::{Registration, query};
use muster_harness::{Allocators, Builder, Cluster, eventually};
use tempfile::TempDir;

use crate::{MUSTER, run};

struct Disk(TempDir);

impl Disk {
    fn new(megabytes: u64) -> Self {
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

    fn root(&self) -> PathBuf {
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
    fn cut_power(&self) {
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
fn on_disks(builder: Builder, megabytes: u64) -> (Vec<Disk>, Cluster) {
    let mut cluster = builder.plan();
    let disks: Vec<Disk> = cluster.servers.iter().map(|_| Disk::new(megabytes)).collect();
    for (server, disk) in cluster.servers.iter_mut().zip(&disks) {
        server.data_dir = disk.root().join("var/muster");
    }
    (disks, cluster)
}

fn cut_power(cluster: &mut Cluster, disks: &[Disk]) {
    cluster.servers.iter_mut().for_each(|server| server.kill());
    disks.iter().for_each(Disk::cut_power);
}

#[test]
fn a_power_cut_loses_what_was_not_synced() {
    let disk = Disk::new(32);
    let mut file = File::create(disk.root().join("file")).unwrap();
    file.write_all(b"synced").unwrap();
    file.sync_all().unwrap();
    file.write_all(b", and not").unwrap();
    drop(file);
    disk.cut_power();
    assert_eq!(fs::read_to_string(disk.root().join("file")).unwrap(), "synced");
}

/// sled syncs by itself twice a second, so the cut must come right after the acknowledgement.
#[tokio::test]
async fn a_write_that_was_just_acknowledged_survives_a_power_cut() {
    let (disks, mut cluster) =
        on_disks(Builder::new(MUSTER, 1).flag("--snapshot-after-bytes", "500000"), 128);
    let mut last_term = 0;
    for round in 0..12 {
        cluster.start_all().await;
        let client = cluster.client();
        let stored = client.read(query::Services::in_namespace("default")).await.unwrap().value;
        assert_eq!(stored.len(), round, "an acknowledged write is gone");
        let term = client.status().await.unwrap().term;
        assert!(term > std::mem::replace(&mut last_term, term), "the vote is gone");

        // From one small row to an entry of a megabyte.
        let row = |at| {
            Registration::new(format!("s{round}"), format!("{round}-{at}"))
                .tag("x".repeat(500 * (round % 4)))
        };
        client.register((0..1 + round % 3 * 300).map(row)).await.unwrap();
        cut_power(&mut cluster, &disks);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_number_is_lost_when_every_server_loses_power_during_allocation() {
    let (disks, mut cluster) =
        on_disks(Builder::new(MUSTER, 3).flag("--snapshot-after-bytes", "16384"), 64);
    cluster.start_all().await;
    let allocators = Allocators::start(|worker| cluster.client_from(worker % 3)).await;
    for _ in 0..8 {
        allocators.progress().await;
        cut_power(&mut cluster, &disks);
        cluster.start_all().await;
    }
    allocators.finish(cluster.servers.iter().map(|server| server.client())).await;
}

#[tokio::test]
async fn a_full_disk_stops_the_server_until_there_is_room() {
    // The first fills the disk with its log, and the second mostly with snapshots.
    for snapshot_after_bytes in ["1000000000", "1024"] {
        let (disks, mut cluster) = on_disks(
            Builder::new(MUSTER, 1).flag("--snapshot-after-bytes", snapshot_after_bytes),
            96,
        );
        let ballast = disks[0].root().join("ballast");
        fs::write(&ballast, vec![1; 70 << 20]).unwrap();
        cluster.start_all().await;
        let (client, mut acknowledged) = (cluster.client().with_timeout(Duration::ZERO), 0);
        let row = |at: usize| [Registration::new("web", at.to_string()).tag("x".repeat(50_000))];
        while client.register(row(acknowledged)).await.is_ok() {
            acknowledged += 1;
        }
        let last_words = cluster[0].failure().await;
        assert!(
            last_words.contains("No space left on device") && last_words.contains("make room"),
            "{last_words}"
        );

        // A start may need no new block, or free some. Either it or a later write must fail, and harm nothing.
        let rest = disks[0].root().join("rest");
        fs::write(&rest, vec![1; 96 << 20]).unwrap_err();
        let logged = cluster[0].log().len();
        cluster[0].start();
        let exit = eventually("the server exit", async || {
            while client.register(row(acknowledged)).await.is_ok() {
                acknowledged += 1;
            }
            cluster[0].try_exit().ok_or("it still runs")
        })
        .await;
        assert_eq!(exit.code(), Some(1));
        let last_words = cluster[0].log().split_off(logged);
        assert!(
            last_words.contains("No space left on device") && !last_words.contains("damaged"),
            "{last_words}"
        );

        [ballast, rest].iter().for_each(|file| fs::remove_file(file).unwrap());
        cluster.start_all().await;
        let stored =
            cluster.client().read(query::Service::named("web")).await.unwrap().value.instances;
        assert!(acknowledged > 0 && stored.len() >= acknowledged);
    }
}
