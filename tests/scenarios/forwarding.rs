//! Writes through any server, across the loss of the leader.

use std::time::{Duration, Instant};

use muster_client::Reason;
use muster_harness::{Link, eventually, require};

use crate::{cluster, numbers, one_row, steady, uid};

#[tokio::test]
async fn a_write_during_an_election_is_held_and_applied() {
    let mut cluster = cluster(3).start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    cluster[leader].kill();
    let answer = cluster[follower].put("/v1/identity/web").send().await.json();
    assert_eq!(
        (&answer["UID"], &answer["GID"], &answer["Created"]),
        (&50_000.into(), &50_000.into(), &true.into())
    );
}

#[tokio::test]
async fn with_no_leader_a_write_is_not_applied_then_or_later() {
    let mut cluster = cluster(3).start().await;
    let survivor = cluster.follower().await;
    (0..3).filter(|&at| at != survivor).for_each(|at| cluster[at].kill());
    cluster[survivor].health_says(503, "No cluster leader").await;

    let (sent, client) = (Instant::now(), cluster.client().with_timeout(Duration::from_secs(1)));
    let (http, grpc) =
        tokio::join!(cluster[survivor].put("/v1/identity/a").send(), client.ensure_identity("b"));
    http.assert_error(503, "not_applied", "No cluster leader");
    assert!(sent.elapsed() >= Duration::from_secs(5), "the write was not held");
    assert_eq!(grpc.unwrap_err().reason(), Reason::NotApplied);

    cluster.start_all().await;
    assert_eq!(uid(&cluster.client(), "c").await, 50_000);
}

#[tokio::test]
async fn a_lost_answer_is_unknown_and_its_retry_applies_once() {
    let cluster = cluster(3).relayed().flag("--election-timeout", "3s").start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    cluster[follower].put("/v1/identity/first").send().await.json();

    // The request takes a while to reach the leader, and its answer never comes back.
    let slow = Link { delay: Duration::from_secs(2), ..Link::default() };
    cluster.network.set(follower, leader, slow);
    let request = cluster[follower].put("/v1/identity/web").header("Idempotency-Key", "once");
    let lose_the_answer = async {
        let direct = cluster[leader].client();
        eventually("the write at the leader", async || {
            require(numbers(&direct).await, |all| all.len() == 2)
        })
        .await;
        cluster.network.set(follower, leader, Link { cut: true, ..slow });
    };
    let (reply, ()) = tokio::join!(request.clone().send(), lose_the_answer);
    reply.assert_error(504, "outcome_unknown", "may or may not");

    cluster.network.heal();
    let retried = request.settle().await.json();
    assert_eq!((&retried["UID"], &retried["Created"]), (&50_001.into(), &true.into()));
}

#[tokio::test]
async fn a_late_retry_after_a_restart_does_not_bring_a_deleted_row_back() {
    let mut cluster = cluster(3).start().await;
    let register = |at: usize| {
        cluster[at].put("/v1/services").header("Idempotency-Key", "k").json(one_row("web", "a", 80))
    };
    let (original, retry) = (register(0), register(1));
    let first = original.settle().await.json();
    cluster.client().deregister("default", "a").await.unwrap();
    cluster.servers.iter_mut().for_each(|server| server.kill());
    cluster.start_all().await;
    assert_eq!(retry.settle().await.json(), first);
    assert_eq!(cluster[2].get("/v1/service/web").settle().await.text(), "[]");
}

#[tokio::test]
async fn commands_that_share_a_log_entry_have_indexes_of_their_own() {
    let cluster = steady(3).await;
    let writes = (0..90).map(|at| {
        cluster[at % 3].put("/v1/services").json(one_row("web", &at.to_string(), 80)).send()
    });
    let replies = futures::future::join_all(writes).await;
    let mut indexes: Vec<u64> =
        replies.iter().map(|reply| reply.json()["Index"].as_u64().unwrap()).collect();
    indexes.sort();
    assert_eq!(indexes, (2..92).collect::<Vec<u64>>());
}

/// The follower learns of commits late, so only the read index keeps its answers fresh.
#[tokio::test]
async fn a_lagging_follower_reads_what_was_just_written_elsewhere() {
    let cluster = cluster(3).relayed().flag("--election-timeout", "3s").start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    cluster.network.set(
        leader,
        follower,
        Link { delay: Duration::from_millis(200), ..Link::default() },
    );
    for port in 1..=3 {
        let index =
            cluster[leader].put("/v1/services").json(one_row("web", "a", port)).send().await.json()
                ["Index"]
                .clone();
        // A stale read that names a newer index than the server has must not go back in time.
        let path = if port < 3 {
            "/v1/service/web".into()
        } else {
            format!("/v1/service/web?stale&index={index}&wait=1ms")
        };
        assert_eq!(cluster[follower].get(&path).send().await.json()[0]["Port"], port);
    }
}
