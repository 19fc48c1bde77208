//! Snapshots, the purged log, and restarts.

use muster_client::{Registration, query};
use muster_harness::{Cluster, eventually, require};

use crate::{cluster, numbers, uid};

/// About 1 MiB in all.
fn heavy_rows(service: &str) -> impl Iterator<Item = Registration> {
    crate::rows(service, 100).map(|row| row.meta("filler", "x".repeat(10_000)))
}

/// Writes until `at` has replaced its snapshot often enough to have purged all that came before.
pub(crate) async fn outrun_the_log(cluster: &Cluster, at: usize) {
    let (client, mut port, mut seen) = (cluster.client_from(at), 0, Vec::new());
    eventually("four snapshots", async || {
        port += 1;
        client.register(heavy_rows("filler").map(|row| row.port(port))).await.unwrap();
        seen.extend(
            std::fs::metadata(cluster[at].data_dir.join("snapshot"))
                .map(|file| file.modified().unwrap()),
        );
        seen.dedup();
        require(seen.len(), |&snapshots| snapshots >= 4)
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
