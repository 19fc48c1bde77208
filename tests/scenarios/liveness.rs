//! Heartbeats, TTLs and expiry, through elections and partitions.

use std::collections::BTreeSet;
use std::time::Duration;

use muster_client::{Client, NodeCredentials, NodeSpec, NodeStatus, Registration, query};
use muster_harness::{Cluster, Link, Signal, eventually, require};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{cluster, node_is, shows, steady};

async fn beat(client: &Client, node: &NodeCredentials) -> u64 {
    client.with_token(&node.secret).heartbeat(&node.id, "").await.unwrap().index
}

async fn log_entries(cluster: &Cluster) -> u64 {
    cluster[cluster.leader().await].client().status().await.unwrap().log_entries
}

#[tokio::test]
async fn heartbeats_and_renewals_write_nothing_and_a_silent_row_lapses() {
    let cluster = steady(3).await;
    let node = cluster[0].put("/v1/nodes").json(json!({"Name": "host"})).send().await.json();
    assert_eq!(node["HeartbeatTTL"], "1h");
    let (path, secret) = (
        format!("/v1/node/{}/heartbeat", node["ID"].as_str().unwrap()),
        node["SecretID"].as_str().unwrap(),
    );
    let leased = |name: &str, ttl: &str| json!({"Services": [{"ServiceName": name, "ID": name, "TTL": ttl}]});
    cluster[0].put("/v1/services").json(leased("kept", "1h")).send().await.json();

    let before = log_entries(&cluster).await;
    for server in &cluster.servers {
        server.put(&path).header("X-Muster-Token", secret).settle().await.json();
        server.put(&path).send().await.assert_error(403, "denied", "needs its secret");
        server.put("/v1/node/absent/heartbeat").send().await.assert_error(
            404,
            "not_found",
            "node not found",
        );
        server.put("/v1/services").json(leased("kept", "1h")).settle().await.json();
    }
    assert_eq!(log_entries(&cluster).await, before);

    cluster[1].put("/v1/services").json(leased("brief", "1s")).send().await.json();
    shows(&cluster.client(), &["kept"]).await;
    assert_eq!(log_entries(&cluster).await, before + 2);
}

#[tokio::test]
async fn a_resumed_or_new_leader_gives_everyone_a_full_ttl() {
    let ttl = Duration::from_secs(5);
    let mut cluster = cluster(1).flag("--heartbeat-ttl", "5s").start().await;
    let client = cluster.client();
    let node = client.register_node(NodeSpec::new("host")).await.unwrap();

    // The absences are longer than the TTL, and the second after each gives expiry its chance.
    cluster[0].signal(Signal::STOP);
    sleep(ttl).await;
    cluster[0].signal(Signal::CONT);
    sleep(ttl / 5).await;
    assert_eq!(beat(&client, &node).await, node.index);

    cluster[0].kill();
    sleep(ttl).await;
    cluster.start_all().await;
    sleep(ttl / 5).await;
    assert_eq!(beat(&client, &node).await, node.index);

    let heard = Instant::now();
    beat(&client, &node).await;
    node_is(&client, "host", NodeStatus::Down).await;
    assert!(heard.elapsed() >= ttl);
}

#[tokio::test]
async fn a_leader_that_is_cut_off_acknowledges_no_heartbeat_or_renewal() {
    let cluster = cluster(3).relayed().flag("--election-timeout", "2s").start().await;
    let client = cluster.client();
    let node = client.register_node(NodeSpec::new("host")).await.unwrap();
    let row = Registration::new("job", "job").ttl(Duration::from_secs(3600));
    client.register([row.clone()]).await.unwrap();

    let leader = cluster.leader().await;
    cluster.network.partition(&[leader], &[0, 1, 2]);
    let only_there = cluster[leader].client().with_timeout(Duration::ZERO).with_token(&node.secret);
    let (heartbeat, renewal) =
        tokio::join!(only_there.heartbeat(&node.id, ""), only_there.register([row]));
    assert!(heartbeat.is_err() && renewal.is_err(), "{heartbeat:?} {renewal:?}");
    beat(&cluster.client_from(leader).with_attempt_timeout(Duration::from_secs(2)), &node).await;
}

#[tokio::test]
async fn a_leader_that_nobody_can_call_hands_over_and_marks_no_node_down() {
    let flags = cluster(3).relayed().flag("--election-timeout", "2s");
    let cluster = flags.flag("--heartbeat-ttl", "10s").start().await;
    let leader = cluster.leader().await;
    let followers: Vec<usize> = (0..3).filter(|&at| at != leader).collect();
    let client = cluster[followers[0]].client();
    let node = client.register_node(NodeSpec::new("host")).await.unwrap();
    for follower in followers {
        cluster.network.set(follower, leader, Link { cut: true, ..Link::default() });
    }

    let with_secret = client.with_token(&node.secret);
    let heard = eventually("a heartbeat", async || with_secret.heartbeat(&node.id, "").await).await;
    assert_eq!(heard.index, node.index);
    assert!(cluster[leader].log().contains("most voters cannot call this server"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renewal_that_races_its_expiry_is_not_undone_by_it() {
    let ttl = Duration::from_secs(2);
    let cluster = cluster(3).relayed().flag("--election-timeout", "3s").start().await;
    let leader = cluster.leader().await;
    let (client, row) = (cluster[leader].client(), |at| {
        Registration::new(format!("s{at}"), format!("{at}")).ttl(ttl)
    });
    // Each expiry is then on its way for a fifth of a second, and some of the renewals fall into that.
    for follower in (0..3).filter(|&at| at != leader) {
        cluster.network.set(
            leader,
            follower,
            Link { delay: Duration::from_millis(100), ..Link::default() },
        );
    }
    client.register((0..100).map(row)).await.unwrap();
    let stored = Instant::now();
    let races = (0..100).map(async |at| {
        sleep_until(stored + ttl - Duration::from_millis(500) + Duration::from_millis(15) * at)
            .await;
        let sent = Instant::now();
        client.register([row(at)]).await.unwrap();
        sleep(Duration::from_millis(300)).await;
        let found =
            client.read(query::Service::named(format!("s{at}"))).await.unwrap().value.instances;
        assert!(found.len() == 1 || sent.elapsed() >= ttl, "row {at} was lost within its TTL");
    });
    futures::future::join_all(races).await;
}

#[tokio::test]
async fn a_node_that_stays_down_is_deleted_unless_it_is_drained() {
    let cluster =
        cluster(1).flag("--heartbeat-ttl", "1s").flag("--forget-nodes-after", "5s").start().await;
    let client = cluster.client();
    let drained = client.register_node(NodeSpec::new("drained")).await.unwrap();
    client.drain_node(&drained.id, "").await.unwrap();
    let gone = client.register_node(NodeSpec::new("gone")).await.unwrap();
    client
        .with_token(&gone.secret)
        .register([Registration::new("web", "w").node(&gone.id)])
        .await
        .unwrap();
    eventually("only the drained node", async || {
        require(client.read(query::Nodes::all()).await.unwrap().value, |nodes| {
            nodes.len() == 1 && nodes[0].drained
        })
    })
    .await;
    assert_eq!(cluster[0].get("/v1/service/web?health=any").send().await.json(), json!([]));
}

#[tokio::test]
async fn slow_commits_of_other_expiries_keep_no_dead_node_ready() {
    let mut cluster = cluster(1).flag("--heartbeat-ttl", "5s").plan();
    let stall = crate::disks::stallable(&mut cluster).remove(0);
    cluster.start_all().await;
    let client = cluster.client();
    let node = client.register_node(NodeSpec::new("host")).await.unwrap();
    eventually("the node go down", async || {
        client
            .register([Registration::new("job", "job").ttl(Duration::from_secs(1))])
            .await
            .unwrap();
        std::fs::write(&stall, "").unwrap();
        sleep(Duration::from_millis(2500)).await;
        std::fs::remove_file(&stall).unwrap();
        require(
            client.read(query::Node::with_id(&node.id)).await.unwrap().value.unwrap().status(),
            |&status| status == NodeStatus::Down,
        )
    })
    .await;
}

#[tokio::test]
async fn the_time_that_a_node_is_down_adds_up_across_leaders() {
    let mut cluster =
        cluster(1).flag("--heartbeat-ttl", "1s").flag("--forget-nodes-after", "4s").start().await;
    let client = cluster.client();
    client.register_node(NodeSpec::new("host")).await.unwrap();
    eventually("the node deleted", async || {
        sleep(Duration::from_millis(2500)).await;
        cluster[0].kill();
        cluster.start_all().await;
        require(client.read(query::Nodes::all()).await.unwrap().value, Vec::is_empty)
    })
    .await;
}

#[tokio::test]
async fn nodes_that_fall_silent_together_stay_in_the_answers_for_a_bounded_time() {
    let builder = cluster(3).flag("--election-timeout", "3s").flag("--heartbeat-ttl", "3s");
    let cluster = builder.flag("--hold-mass-expiry-for", "10s").start().await;
    let follower = &cluster[cluster.follower().await];
    let client = follower.client();
    let began = Instant::now();
    let joins = (0..30).map(|at| client.register_node(NodeSpec::new(format!("host-{at}"))));
    let nodes = futures::future::try_join_all(joins).await.unwrap();
    for node in &nodes {
        let row = Registration::new("web", &node.id).node(&node.id);
        client.with_token(&node.secret).register([row]).await.unwrap();
    }

    let held = async || client.status().await.unwrap().silent_nodes_held;
    eventually("the hold", async || require(held().await, |&nodes| nodes == 30)).await;
    let metrics = follower.get("/v1/metrics").send().await;
    assert!(metrics.text().contains("\nmuster_silent_nodes_held 30\n"));
    assert!(cluster.cli_ok(&["status"]).await.contains("30 nodes have fallen silent at once"));

    let mut web = client.watch(query::Service::named("web"));
    while web.next().await.unwrap().value.instances.len() == 30 {}
    assert!(began.elapsed() >= Duration::from_secs(12));
    shows(&client, &[]).await;
    assert_eq!(held().await, 0);
}

#[tokio::test]
async fn large_nodes_expire_in_commands_of_their_own() {
    let cluster = cluster(1).flag("--heartbeat-ttl", "3s").start().await;
    let client = cluster.client();
    for at in 0..5 {
        let node = client.register_node(NodeSpec::new(format!("host-{at}"))).await.unwrap();
        client
            .with_token(&node.secret)
            .register(crate::rows(&format!("s{at}"), 400).map(|row| row.node(&node.id)))
            .await
            .unwrap();
    }
    // A pause restarts every timer, so that all the nodes lapse in the same instant.
    cluster[0].signal(Signal::STOP);
    sleep(Duration::from_millis(1500)).await;
    cluster[0].signal(Signal::CONT);
    shows(&client, &[]).await;
    let nodes = client.read(query::Nodes::all()).await.unwrap().value;
    let indexes: BTreeSet<u64> = nodes.iter().map(|node| node.modify_index).collect();
    assert_eq!(indexes.len(), 5);
}
