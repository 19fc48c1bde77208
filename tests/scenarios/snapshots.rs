//! Snapshots, the purged log, and restarts.

use muster_client::{Registration, query};
use muster_harness::{Allocators, Cluster, Link, eventually, require};

use crate::{cluster, numbers, uid};

/// About 1 MiB in all.
pub(crate) fn heavy_rows(service: &str) -> impl Iterator<Item = Registration> {
    crate::rows(service, 100).map(|row| row.meta("filler", "x".repeat(10_000)))
}

/// Writes until the server `at` has purged all that its log holds now.
pub(crate) async fn outrun_the_log(cluster: &Cluster, at: usize) {
    let (client, mut port) = (cluster.client_from(at), 0);
    let purges = || cluster[at].log().matches("purging the log").count();
    let last_snapshot = || {
        std::fs::metadata(cluster[at].data_dir.join("snapshot"))
            .and_then(|file| file.modified())
            .ok()
    };
    // The snapshot that is being written, the first to start after now, and the one after that.
    let mut snapshots = vec![last_snapshot()];
    let goal = purges() + 3;
    eventually("snapshots and purges", async || {
        port += 1;
        client.register(heavy_rows("filler").map(|row| row.port(port))).await.unwrap();
        snapshots.push(last_snapshot());
        snapshots.dedup();
        require((snapshots.len(), purges()), |&(snapshots, purges)| snapshots > 3 && purges >= goal)
    })
    .await;
}

#[tokio::test]
async fn a_server_behind_the_purged_log_gets_a_snapshot_larger_than_one_message() {
    let mut cluster = cluster(3)
        .flag("--snapshot-after-bytes", "65536")
        .flag("--election-timeout", "3s")
        .start()
        .await;
    let (leader, away) = (cluster.leader().await, cluster.follower().await);
    cluster[away].kill();
    let client = cluster.client_from(leader);
    uid(&client, "web").await;
    for service in 0..5 {
        client.register(heavy_rows(&format!("s{service}"))).await.unwrap();
    }
    outrun_the_log(&cluster, leader).await;
    uid(&client, "db").await;

    cluster.start_all().await;
    assert!(cluster[away].log().contains("installed a snapshot"));
    let everything = async |client: muster_client::Client| {
        let services = client.read(query::Services::in_namespace("*")).await.unwrap();
        let instances = client.read(query::Service::named("s3")).await.unwrap();
        (services.index, services.value, instances.index, instances.value, numbers(&client).await)
    };
    let expected = everything(client).await;
    assert!(everything(cluster[away].client()).await == expected);

    // Alone, it has only its own snapshot and log to go by.
    cluster.servers.iter_mut().for_each(|server| server.kill());
    cluster[away].start();
    assert!(everything(cluster[away].client().stale()).await == expected);
}

#[tokio::test]
async fn a_restarted_leader_does_not_resume_its_term() {
    let mut cluster = cluster(1).start().await;
    let before = cluster.client().status().await.unwrap().term;
    cluster[0].kill();
    cluster.start_all().await;
    assert!(cluster.client().status().await.unwrap().term > before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_joins_a_busy_cluster_over_a_slow_link_that_breaks_once() {
    let builder = cluster(3)
        .relayed()
        .flag("--snapshot-after-bytes", "65536")
        .flag("--election-timeout", "2s");
    let mut cluster = builder.start().await;
    let (leader, new) = (cluster.leader().await, cluster.add());
    outrun_the_log(&cluster, leader).await;
    let slow = Link {
        bytes_per_second: Some(300_000),
        break_after_bytes: Some(300_000),
        ..Link::default()
    };
    cluster.network.set(leader, new, slow);
    let allocators = Allocators::start(|_| cluster.client_from(leader)).await;
    cluster[new].start();

    // The leader takes several snapshots of its own while the one that it sends is on its way.
    eventually("the link break", async || {
        require(cluster.network.get(leader, new).break_after_bytes, Option::is_none)
    })
    .await;
    let (client, mut port) = (cluster.client_from(leader), 1000);
    eventually("the snapshot arrive", async || {
        port += 1;
        if port < 1006 {
            client.register(heavy_rows("filler").map(|row| row.port(port))).await.unwrap();
        }
        allocators.progress().await;
        cluster[new].log().contains("installed a snapshot").then_some(()).ok_or("not yet")
    })
    .await;
    cluster.network.heal();
    cluster[new].healthy().await;
    assert_eq!(allocators.finish(cluster.servers.iter().map(|server| server.client())).await, 0);
    assert_eq!(cluster[new].log().matches("installed a snapshot").count(), 1);
}

#[tokio::test]
async fn a_leader_rebuilds_its_damaged_or_missing_snapshot_for_a_new_server() {
    let mut cluster = cluster(1).flag("--snapshot-after-bytes", "65536").start().await;
    uid(&cluster.client(), "web").await;
    outrun_the_log(&cluster, 0).await;
    // From here on no write brings a new snapshot by itself.
    cluster[0].stop().await;
    cluster[0].set_flag("--snapshot-after-bytes", None);
    cluster[0].set_flag("--bootstrap-expect", None);
    cluster[0].set_flag("--election-timeout", Some("3s"));
    cluster.start_all().await;
    let path = cluster[0].data_dir.join("snapshot");
    for (repairs, is_missing) in [(1, false), (2, true)] {
        match is_missing {
            true => std::fs::remove_file(&path).unwrap(),
            false => crate::disks::flip(&path, |bytes| bytes.len() / 2),
        }
        let new = cluster.add();
        cluster[new].set_flag("--election-timeout", Some("3s"));
        cluster.start_all().await;
        assert_eq!(numbers(&cluster[new].client().stale()).await.len(), 1);
        assert!(cluster[new].log().contains("refused a snapshot from the leader"));
        assert_eq!(cluster[0].log().matches("/snapshot is damaged: ").count(), repairs);
    }
}

#[tokio::test]
async fn a_running_server_finds_damage_to_its_snapshot_before_a_restart_needs_it() {
    let builder = cluster(1).flag("--check-state-every", "100ms");
    let mut cluster = builder.flag("--snapshot-after-bytes", "65536").start().await;
    uid(&cluster.client(), "web").await;
    outrun_the_log(&cluster, 0).await;
    cluster[0].stop().await;
    cluster[0].set_flag("--snapshot-after-bytes", None);
    cluster.start_all().await;

    let path = cluster[0].data_dir.join("snapshot");
    let file_id = || std::os::unix::fs::MetadataExt::ino(&std::fs::metadata(&path).unwrap());
    let damaged = file_id();
    crate::disks::flip(&path, |bytes| bytes.len() / 2);
    eventually("a new snapshot", async || require(file_id(), |&id| id != damaged)).await;
    assert!(cluster[0].log().contains("/snapshot is damaged: "));
    cluster[0].kill();
    cluster.start_all().await;
    assert_eq!(numbers(&cluster.client()).await.len(), 1);
}
