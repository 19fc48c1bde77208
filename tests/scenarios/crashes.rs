//! SIGKILL during allocation.

use muster_harness::Allocators;

use crate::cluster;

#[tokio::test(flavor = "multi_thread")]
async fn no_number_is_lost_doubled_or_skipped_when_servers_are_killed() {
    let mut cluster = cluster(5).flag("--snapshot-after-bytes", "32768").start().await;
    let allocators = Allocators::start(|worker| cluster.client_from(worker % 5)).await;
    for _ in 0..3 {
        allocators.progress().await;
        let leader = cluster.leader().await;
        cluster[leader].kill();
        allocators.progress().await;
        let follower = cluster.follower().await;
        cluster[follower].kill();
        allocators.progress().await;
        cluster.start_all().await;

        cluster.servers.iter_mut().for_each(|server| server.kill());
        cluster.start_all().await;
    }
    allocators.progress().await;
    allocators.finish(cluster.servers.iter().map(|server| server.client())).await;
}

/// A server stands for election as soon as it starts, in case all have restarted.
#[tokio::test]
async fn the_restart_of_a_follower_deposes_no_leader() {
    let mut cluster = crate::steady(3).await;
    let (term, follower) =
        (cluster.client().status().await.unwrap().term, cluster.follower().await);
    for _ in 0..5 {
        cluster[follower].kill();
        cluster.start_all().await;
    }
    assert_eq!(cluster.client().status().await.unwrap().term, term);
}
