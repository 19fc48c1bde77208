//! Founding a cluster, and joining one.

use muster_harness::{Cluster, eventually, require};

use crate::{cluster, numbers, uid};

async fn cluster_id(cluster: &Cluster, at: usize) -> String {
    cluster[at].client().status().await.unwrap().cluster_id
}

#[tokio::test]
async fn forms_only_once_every_founder_has_started_and_takes_host_names() {
    let mut cluster = cluster(3).plan();
    let join =
        cluster.servers.iter().map(|s| s.rpc.replace("127.0.0.1", "localhost")).collect::<Vec<_>>();
    for (server, name) in cluster.servers.iter_mut().zip(&join) {
        server.advertised.clone_from(name);
        server.set_flag("--join", Some(&join.join(",")));
    }
    cluster[2].start();
    cluster[0].start();
    for at in [0, 2] {
        cluster[at].health_says(503, &format!("waiting for an answer from {}", join[1])).await;
        assert_eq!(cluster[at].get("/v1/status/leader").send().await.json(), "");
    }
    let early_read = cluster[0].get("/v1/identities?stale").send().await;
    early_read.assert_error(503, "not_applied", "No cluster leader");

    cluster.start_all().await;
    for (at, server) in cluster.servers.iter().enumerate() {
        assert_eq!(uid(&server.client(), &server.name).await, 50_000 + at as u32);
    }
}

#[tokio::test]
async fn servers_that_share_one_join_address_find_each_other() {
    let mut cluster = cluster(3).plan();
    let seed = cluster[1].rpc.clone();
    cluster.servers.iter_mut().for_each(|server| server.set_flag("--join", Some(&seed)));
    cluster.start_all().await;
    assert_eq!(cluster[0].client().status().await.unwrap().servers.len(), 3);
}

#[tokio::test]
async fn servers_that_disagree_form_nothing_and_say_why() {
    let mut cluster = cluster(3).plan();
    cluster[1].set_flag("--bootstrap-expect", Some("5"));
    cluster.servers.iter_mut().for_each(|server| server.start());
    cluster[0].health_says(503, "\"s1\" was not started with --bootstrap-expect 3").await;
    cluster[1].kill();
    cluster[1].set_flag("--bootstrap-expect", Some("3"));
    cluster.start_all().await;
}

#[tokio::test]
async fn a_later_server_joins_as_a_learner_and_is_promoted() {
    let mut cluster = cluster(3).start().await;
    uid(&cluster.client(), "early").await;
    let (follower, new) = (cluster.follower().await, cluster.add());
    let only_a_follower = cluster[follower].rpc.clone();
    cluster[new].set_flag("--join", Some(&only_a_follower));
    cluster[new].set_flag("--bootstrap-expect", Some("3"));
    cluster.start_all().await;
    assert_eq!(numbers(&cluster[new].client().stale()).await, [("early".into(), 50_000)]);
    assert_eq!(cluster_id(&cluster, new).await, cluster_id(&cluster, 0).await);
    let voters = async || {
        cluster[0].client().status().await.unwrap().servers.iter().filter(|s| s.voter).count()
    };
    eventually("four voters", async || require(voters().await, |&count| count == 4)).await;
}

#[tokio::test]
async fn a_sole_server_still_leads_after_many_idle_election_timeouts() {
    let cluster = cluster(1).flag("--election-timeout", "100ms").start().await;
    cluster[0].get("/v1/services?index=1&wait=1s").send().await.json();
    assert_eq!(uid(&cluster.client(), "web").await, 50_000);
}

#[tokio::test]
async fn a_cluster_of_one_grows_only_without_its_bootstrap_flag() {
    let mut cluster = cluster(1).start().await;
    let new = cluster.add();
    cluster[new].start();
    cluster[new].health_says(503, "restart it without that flag").await;
    cluster[0].stop().await;
    cluster[0].set_flag("--bootstrap-expect", None);
    cluster.start_all().await;
    assert_eq!(uid(&cluster[new].client(), "web").await, 50_000);
}

#[tokio::test]
async fn a_data_directory_a_name_and_a_region_each_admit_no_stranger() {
    let mut cluster = cluster(3).start().await;
    let [same_dir, same_name, elsewhere] = [(); 3].map(|()| cluster.add());
    cluster[same_dir].data_dir = cluster[0].data_dir.clone();
    cluster[same_name].name = "s1".into();
    cluster[elsewhere].set_flag("--region", Some("eu"));
    let refusals = [
        (same_dir, "in use by another process"),
        (same_name, "choose another --name"),
        (elsewhere, "--region"),
    ];
    for (at, words) in refusals {
        cluster[at].start();
        let failure = cluster[at].failure().await;
        assert!(failure.contains(words), "{failure}");
    }
    assert_eq!(cluster[0].client().status().await.unwrap().servers.len(), 3);
}

/// The wiped server answers at its old address, and must not be counted as its predecessor.
#[tokio::test]
async fn wiped_servers_neither_vote_nor_found_a_second_cluster() {
    let mut cluster = cluster(3).start().await;
    uid(&cluster.client(), "web").await;
    let original = cluster_id(&cluster, 0).await;
    cluster[0].kill();
    for at in [1, 2] {
        cluster[at].wipe();
        cluster[at].start();
    }
    cluster[1].health_says(503, "waiting for an answer").await;
    cluster[0].start();
    for at in [1, 2] {
        eventually("the old cluster's id", async || {
            require(cluster_id(&cluster, at).await, |id| *id == original)
        })
        .await;
    }
    // Held for 5 s, in which the survivor calls several elections.
    cluster[0].put("/v1/identity/db").send().await.assert_error(
        503,
        "not_applied",
        "No cluster leader",
    );
}

#[tokio::test]
async fn wiped_founders_found_nothing_while_a_later_member_is_calling_them() {
    let mut cluster = cluster(3).start().await;
    let later = cluster.add();
    cluster.start_all().await;
    let original = cluster_id(&cluster, later).await;
    (0..3).for_each(|at| cluster[at].wipe());
    cluster[later].health_says(503, "No cluster leader").await;
    (0..3).for_each(|at| cluster[at].start());
    for at in 0..3 {
        let found = eventually("a cluster", async || {
            require(cluster_id(&cluster, at).await, |id| !id.is_empty())
        });
        assert_eq!(found.await, original);
    }
}
