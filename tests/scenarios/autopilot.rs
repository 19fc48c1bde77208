//! The servers' health, the failure tolerance, and the removal of dead servers.

use muster_harness::{Cluster, eventually, require};
use serde_json::Value;

use crate::{cluster, column, uid};

const HEALTH: &str = "/v1/operator/autopilot/health";

async fn exit_code_of_safe_to_stop(cluster: &Cluster, server: &str) -> Option<i32> {
    cluster.cli(&["status", "--safe-to-stop", server]).await.status.code()
}

async fn leader_logs(cluster: &Cluster, leader: usize, words: &str) {
    eventually(words, async || require(cluster[leader].log(), |log| log.contains(words))).await;
}

#[tokio::test]
async fn operators_are_told_how_many_more_failures_the_cluster_survives() {
    let mut cluster = cluster(5).flag("--election-timeout", "3s").start().await;
    let leader = cluster.leader().await;
    let [first, second, third] = [1, 2, 3].map(|step| (leader + step) % 5);
    let health = cluster[third].get(HEALTH).send().await.json();
    assert_eq!((&health["Healthy"], &health["FailureTolerance"]), (&true.into(), &2.into()));
    assert_eq!(health["Leader"], cluster.id_of(leader).await);
    assert_eq!(exit_code_of_safe_to_stop(&cluster, "nobody").await, Some(3));

    cluster[first].kill();
    assert_eq!(exit_code_of_safe_to_stop(&cluster, &cluster[second].name).await, Some(0));
    cluster[second].kill();
    assert_eq!(exit_code_of_safe_to_stop(&cluster, &cluster[third].name).await, Some(4));
    assert_eq!(exit_code_of_safe_to_stop(&cluster, &cluster[first].name).await, Some(0));

    let reply = cluster[third].get(HEALTH).send().await;
    let health: Value = serde_json::from_slice(&reply.body).unwrap();
    assert_eq!((reply.status, &health["FailureTolerance"]), (429, &0.into()));
    let expected: Vec<bool> = (0..5).map(|at| at != first && at != second).collect();
    assert!(column(&health["Servers"], "Healthy").into_iter().eq(&expected), "{health}");
    let status = cluster.cli_ok(&["status"]).await;
    assert!(
        status.contains("no further failure") && status.contains("does not answer"),
        "{status}"
    );
    let metrics = cluster[third].get("/v1/metrics").send().await;
    assert!(metrics.text().contains("\nmuster_failure_tolerance 0\n"));
    leader_logs(&cluster, leader, "the cluster survives no further failure").await;

    cluster.start_all().await;
    assert_eq!(exit_code_of_safe_to_stop(&cluster, &cluster[third].name).await, Some(0));
    leader_logs(&cluster, leader, "a server is healthy again").await;
}

#[tokio::test]
async fn a_server_that_answers_but_whose_disk_hangs_does_not_count() {
    let mut cluster = cluster(3).flag("--election-timeout", "3s").plan();
    let stall_files = crate::disks::stallable(&mut cluster);
    cluster.start_all().await;
    let leader = cluster.leader().await;
    let [stalled, sound] = [1, 2].map(|step| (leader + step) % 3);
    std::fs::write(&stall_files[stalled], "").unwrap();
    for name in ["web", "db"] {
        uid(&cluster[leader].client(), name).await;
    }
    let refusal = cluster.cli(&["status", "--safe-to-stop", &cluster[sound].name]).await;
    let said = String::from_utf8_lossy(&refusal.stderr);
    assert!(refusal.status.code() == Some(4) && said.contains("behind"), "{refusal:?}");
}

#[tokio::test]
async fn a_dead_server_is_removed_once_a_replacement_votes() {
    let builder = cluster(3).flag("--election-timeout", "3s");
    let mut cluster = builder.flag("--remove-dead-servers-after", "1s").start().await;
    let leader = cluster.leader().await;
    let dead = (leader + 1) % 3;
    cluster[dead].kill();
    let silent_ms = async || cluster.members().await[dead].last_contact_ms;
    eventually("a long silence", async || require(silent_ms().await, |&ms| ms > 3000)).await;
    assert_eq!(cluster.members().await.len(), 3);

    let replacement = cluster.add();
    cluster[replacement].start();
    leader_logs(&cluster, leader, "removed a server that stayed dead").await;
    let members = cluster.members().await;
    assert!(members.len() == 3 && members.iter().all(|member| member.voter && member.is_healthy()));
}
