//! The disk and the replay stay bounded, whatever is written and however slow a disk is.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use futures::future::join_all;
use muster_client::{Client, NodeSpec, Registration, query};
use muster_harness::{Cluster, eventually, require};
use serde_json::json;

use crate::disks::{format_2, stallable};
use crate::{cluster, rows, uid};

const MIB: u64 = 1 << 20;

/// The blocks that `path` takes up. A file may vanish while it is being counted.
fn disk_bytes(path: &Path) -> u64 {
    let own = fs::metadata(path).map_or(0, |metadata| metadata.blocks() * 512);
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    own + entries.map(|entry| disk_bytes(&entry.path())).sum::<u64>()
}

/// About 2 MB, in few rows so that an unoptimized build takes it quickly.
fn batch(writer: usize, port: u16) -> impl Iterator<Item = Registration> {
    rows(&format!("s{writer}"), 40).map(move |row| row.tag("x".repeat(50_000)).port(port))
}

/// Has four writers rewrite 8 MB of state 25 times. Returns the most that any server's disk held.
async fn peak_under_rewrites(cluster: &Cluster, client: &Client) -> u64 {
    let write = async |writer| {
        let mut peak = 0;
        for port in 1..=25 {
            client.register(batch(writer, port)).await.unwrap();
            peak =
                cluster.running().map(|server| disk_bytes(&server.data_dir)).fold(peak, u64::max);
        }
        peak
    };
    join_all((0..4).map(write)).await.into_iter().max().unwrap()
}

#[tokio::test]
async fn the_disks_stay_small_under_rewrites_with_a_follower_whose_syncs_are_slow() {
    let mut cluster = cluster(3).flag("--election-timeout", "5s").plan();
    stallable(&mut cluster);
    cluster.start_all().await;
    let (leader, slow) = (cluster.leader().await, cluster.follower().await);
    cluster[slow].kill();
    cluster[slow].env.push(("SYNC_DELAY_MS", "300".into()));
    cluster.start_all().await;
    format_2(&cluster[slow]).await;

    let peak = peak_under_rewrites(&cluster, &cluster.client_from(leader)).await;
    assert!(peak < 200 * MIB, "{} MiB", peak / MIB);
    cluster[slow].healthy().await;
    let stored = cluster[slow].client().read(query::Service::named("s3")).await.unwrap().value;
    assert!(stored.instances.iter().map(|instance| instance.port).eq([25; 40]));
}

#[tokio::test]
async fn writers_get_a_429_while_no_snapshot_can_be_saved_and_go_on_afterwards() {
    let mut cluster = cluster(1).plan();
    let stall = stallable(&mut cluster).remove(0);
    cluster.start_all().await;
    format_2(&cluster[0]).await;
    fs::write(&stall, "draft-").unwrap();
    let body = |port: u16| {
        let row = |id: usize| json!({"ServiceName": "web", "ID": id.to_string(), "Port": port, "Tags": ["x".repeat(50_000)]});
        json!({"Services": (0..40).map(row).collect::<Vec<_>>()})
    };
    let mut port = 0;
    let refusal = loop {
        let reply = cluster[0].put("/v1/services").json(body(port + 1)).send().await;
        if reply.status != 200 {
            break reply;
        }
        port += 1;
        assert!(port < 30, "the log grows without a bound");
    };
    refusal.assert_error(429, "over_limit", "disk");
    assert_eq!(cluster[0].get("/v1/service/web").send().await.json()[0]["Port"], port);

    fs::remove_file(stall).unwrap();
    assert_eq!(uid(&cluster.client(), "web").await, 50_000);
}

#[tokio::test]
async fn a_leader_whose_log_stays_full_hands_over() {
    let mut cluster = cluster(3).flag("--election-timeout", "5s").plan();
    let stalls = stallable(&mut cluster);
    cluster.start_all().await;
    let stuck = cluster.leader().await;
    format_2(&cluster[stuck]).await;
    fs::write(&stalls[stuck], "draft-").unwrap();
    let client = cluster.client_from((stuck + 1) % 3);
    for port in 1..=22 {
        client.register(batch(0, port)).await.unwrap();
    }
    let servers = client.status().await.unwrap().servers;
    assert!(!servers[stuck].leader, "{servers:?}");
}

#[tokio::test]
async fn a_small_log_that_is_slow_to_apply_gets_a_snapshot() {
    let cluster = cluster(1).start().await;
    let client = cluster.client();
    let node = client.register_node(NodeSpec::new("n")).await.unwrap();
    let owned = rows("web", 1000).map(|row| row.node(&node.id));
    client.clone().with_token(&node.secret).register(owned).await.unwrap();
    // These are under 1 MiB of log, against the 4 MiB that is worth a snapshot by its size.
    for _ in 0..1000 {
        client.drain_node(&node.id, "").await.unwrap();
        client.end_drain(&node.id).await.unwrap();
        if cluster[0].data_dir.join("snapshot").exists() {
            return;
        }
    }
    panic!("no snapshot was taken");
}

#[tokio::test]
async fn the_space_of_a_large_state_comes_back_once_it_is_deleted() {
    let cluster = cluster(1).flag("--snapshot-after-bytes", "1000000").start().await;
    let client = cluster.client();
    let node = client.register_node(NodeSpec::new("n")).await.unwrap();
    let owner = client.clone().with_token(&node.secret);
    for writer in 0..30 {
        owner.register(batch(writer, 1).map(|row| row.node(&node.id))).await.unwrap();
    }
    let used = || disk_bytes(&cluster[0].data_dir);
    assert!(used() > 80 * MIB);
    client.delete_node(&node.id).await.unwrap();
    let mut port = 0;
    eventually("the space come back", async || {
        port += 1;
        client.register(batch(0, port)).await.unwrap();
        require(used(), |&bytes| bytes < 50 * MIB)
    })
    .await;
}
