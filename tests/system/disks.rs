//! Full disks, and power cuts that take every server at once.

use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use muster_client::{Registration, query};
use muster_harness::{Allocators, Builder, Cluster, eventually};

use crate::MUSTER;
use crate::disk::{Disk, on_disks};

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
