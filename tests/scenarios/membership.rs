//! Growing, shrinking, replacing and moving servers.

use muster_client::{NodeSpec, NodeStatus, Reason, query};
use muster_harness::{Allocators, Cluster, Host, PATIENCE, Program, eventually, require};
use tokio::time::timeout;

use crate::{cluster, numbers, uid};

async fn assert_voters(cluster: &Cluster, count: usize) {
    let is_settled = |members: &Vec<muster_client::Server>| {
        members.len() == count && members.iter().all(|m| m.voter)
    };
    eventually("the expected voters", async || require(cluster.members().await, is_settled)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn grows_from_one_to_five_and_shrinks_again_under_load() {
    let mut cluster = cluster(1).flag("--election-timeout", "1s").start().await;
    cluster[0].stop().await;
    cluster[0].set_flag("--bootstrap-expect", None);
    cluster.start_all().await;
    (1..5).for_each(|_| _ = cluster.add());
    let allocators = Allocators::start(|worker| cluster.client_from(worker % 5)).await;
    for (pair, size) in [([1, 2], 3), ([3, 4], 5)] {
        pair.into_iter().for_each(|at| cluster[at].start());
        assert_voters(&cluster, size).await;
        allocators.progress().await;
    }
    // The first is the leader, unless there has been an election.
    for at in 0..4 {
        let name = cluster[at].name.clone();
        assert_eq!(
            cluster.cli_ok(&["peer", "remove", &name]).await,
            format!("removed server {name}\n")
        );
        assert!(cluster[at].failure().await.contains("was removed from the cluster"));
        allocators.progress().await;
    }
    assert_voters(&cluster, 1).await;
    assert_eq!(allocators.finish([cluster[4].client()]).await, 0);
    assert_eq!(cluster.cli(&["peer", "remove", "s4"]).await.status.code(), Some(4));
}

#[tokio::test]
async fn a_removal_must_leave_a_quorum_and_the_removed_server_disturbs_nobody() {
    let mut cluster = cluster(3).flag("--election-timeout", "2s").start().await;
    let (leader, dead) = (cluster.leader().await, cluster.follower().await);
    let (alive, dead_id) = (3 - leader - dead, cluster.id_of(dead).await);
    cluster[dead].kill();
    let remove =
        |id: &str| cluster[alive].delete(&format!("/v1/operator/raft/peer?id={id}")).send();
    remove(&cluster.id_of(alive).await).await.assert_error(
        409,
        "conflict",
        "would lose the quorum",
    );
    remove("nobody").await.assert_error(404, "not_found", "no member");
    remove("").await.assert_error(400, "invalid", "id: is required");
    let handover = cluster.client().transfer_leadership(Some(&dead_id)).await;
    assert_eq!(handover.unwrap_err().reason(), Reason::Conflict);
    remove(&dead_id).await.json();

    let term = cluster[leader].client().status().await.unwrap().term;
    cluster[dead].start();
    assert!(cluster[dead].failure().await.contains("start it with an empty data directory"));
    assert_eq!(cluster[leader].client().status().await.unwrap().term, term);
    assert_voters(&cluster, 2).await;
}

/// With one of three down for good, no record can change until the mover is reached.
#[tokio::test]
async fn a_server_returns_at_a_new_address_even_when_the_quorum_needs_it() {
    let mut cluster = cluster(3).start().await;
    cluster[0].kill();
    uid(&cluster.client(), "missed").await;
    cluster[1].kill();
    cluster.give_new_address(0);
    cluster[0].start();
    cluster.healthy().await;
    assert_eq!(uid(&cluster[0].client(), "next").await, 50_001);
    assert_eq!(cluster.members().await[0].rpc_address, cluster[0].rpc);
}

#[tokio::test]
async fn a_lone_server_returns_at_a_new_address() {
    let mut cluster = cluster(1).start().await;
    cluster[0].kill();
    cluster.give_new_address(0);
    cluster.start_all().await;
    assert_eq!(cluster.members().await[0].rpc_address, cluster[0].rpc);
}

#[tokio::test]
async fn each_server_in_turn_is_wiped_and_takes_its_own_old_place() {
    let mut cluster = cluster(3).start().await;
    for at in 0..3 {
        assert_eq!(uid(&cluster.client(), &format!("n{at}")).await, 50_000 + at as u32);
        let old_id = cluster.id_of(at).await;
        cluster[at].wipe();
        cluster.start_all().await;
        assert_voters(&cluster, 3).await;
        assert_ne!(cluster.members().await[at].id, old_id);
    }
    assert_eq!(numbers(&cluster.client()).await.len(), 3);
}

#[tokio::test]
async fn a_wiped_server_and_one_that_missed_a_number_never_issue_it_again() {
    let mut cluster = cluster(3).start().await;
    let (a, b, c) = (0, 1, 2);
    cluster[c].kill();
    assert_eq!(uid(&cluster.client(), "first").await, 50_000);
    cluster[a].kill();
    cluster[b].wipe();
    cluster[b].start();
    cluster[c].start();
    cluster[b].health_says(503, "").await;
    cluster[c].health_says(503, "").await;
    let (at_b, at_c) = tokio::join!(
        cluster[b].put("/v1/identity/second").send(),
        cluster[c].put("/v1/identity/second").send()
    );
    assert_eq!((at_b.status, at_c.status), (503, 503));

    cluster.start_all().await;
    assert_eq!(uid(&cluster[b].client(), "second").await, 50_001);
    assert_voters(&cluster, 3).await;
}

/// The election timeout is so long that only a handover can keep the cluster going.
#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_hands_over_and_fails_no_request() {
    let mut cluster = cluster(3).flag("--election-timeout", "5s").start().await;
    let patience = std::time::Duration::from_secs(5);
    let allocators =
        Allocators::start(|worker| cluster.client_from(worker % 3).with_timeout(patience)).await;
    for at in 0..3 {
        cluster.cli_ok(&["peer", "transfer", &cluster[at].name]).await;
        assert_eq!(cluster.leader().await, at);
        cluster[at].stop().await;
        assert!(cluster[at].log().contains("handed over the leadership"));
        allocators.progress().await;
        cluster.start_all().await;
    }
    assert_eq!(allocators.finish(cluster.servers.iter().map(|server| server.client())).await, 0);
    assert!(cluster.servers.iter().all(|server| !server.log().contains("no leader")));
}

#[tokio::test(flavor = "multi_thread")]
async fn agents_and_clients_follow_when_every_server_is_replaced() {
    let builder = cluster(3).flag("--election-timeout", "2s");
    let mut cluster = builder.flag("--heartbeat-ttl", "6s").start().await;
    let hosts = ["a", "b"].map(|name| Host::new(&cluster, name));
    let mut commands = hosts.each_ref().map(|host| {
        host.configure(&crate::services(&["web"]));
        host.agent_command(&cluster, &[])
    });
    let logs = hosts.each_ref().map(|host| host.data_dir.with_file_name("agent.log"));
    let mut start_agents = || [0, 1].map(|at| Program::start(&mut commands[at], logs[at].clone()));
    let agents = start_agents();
    let client = cluster.client();
    let web = async || client.read(query::Service::named("web")).await.unwrap();
    let before = eventually("both instances", async || {
        require(web().await, |web| web.value.instances.len() == 2)
    })
    .await;
    let allocators = Allocators::start(|_| client.clone()).await;

    for _ in 0..3 {
        let at = cluster.add();
        cluster[at].start();
    }
    assert_voters(&cluster, 6).await;
    for at in 0..3 {
        cluster.cli_ok(&["peer", "remove", &cluster[at].name]).await;
        cluster[at].failure().await;
        allocators.progress().await;
    }
    for agent in agents {
        agent.stop().await;
    }
    let _agents = start_agents();
    // A node that nobody keeps ready shows that a whole TTL has passed.
    client.register_node(NodeSpec::new("silent")).await.unwrap();
    crate::node_is(&client, "silent", NodeStatus::Down).await;
    assert_eq!(web().await.index, before.index);
    assert_eq!(allocators.finish([cluster[3].client()]).await, 0);
}

#[tokio::test]
async fn a_given_address_serves_when_the_advertised_one_does_not() {
    let mut cluster = cluster(1).plan();
    cluster[0].advertised = cluster.ports.take();
    let rpc = cluster[0].rpc.clone();
    cluster[0].set_flag("--join", Some(&rpc));
    cluster.start_all().await;
    let host = Host::new(&cluster, "host");
    let agent = host.start_agent(&cluster, &[]);
    agent.says(1, "learned the servers").await;
    cluster[0].kill();
    cluster.start_all().await;
    host.configure(&crate::services(&["web"]));
    crate::shows(&cluster[0].client(), &["web"]).await;
}

#[tokio::test]
async fn a_client_needs_no_token_to_learn_the_voters() {
    let (cluster, _) = crate::guarded(cluster(1)).await;
    let client = cluster.client();
    client.check_health().await.unwrap();
    let voters = timeout(PATIENCE, client.voters_other_than(&Default::default())).await.unwrap();
    assert_eq!(voters.rpc_addresses, [&*cluster[0].rpc]);
}
