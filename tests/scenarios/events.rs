//! The event stream, and the targets for Prometheus.

use muster_client::{EventFilter, EventKind, NamespaceSpec, NodeSpec, Registration};
use serde_json::json;

use crate::{cluster, column, rows, steady, uid};

#[tokio::test]
async fn a_stream_has_nomads_shape_and_tells_of_health_nodes_and_identities() {
    let cluster = steady(1).await;
    let (server, client) = (&cluster[0], cluster.client());
    let mut all = server.get("/v1/event/stream").lines().await;
    let mut web = server.get("/v1/event/stream?topic=Service:web&health=any").lines().await;
    let node = client.register_node(NodeSpec::new("host").id("n1")).await.unwrap();
    let owned =
        ["db", "web"].map(|name| Registration::new(name, format!("{name}-1")).node("n1").job("j"));
    let index = client.with_token(&node.secret).register(owned).await.unwrap().index;
    server
        .put("/v1/node/n1/drain")
        .json(json!({"Enable": true, "Reason": "disk"}))
        .send()
        .await
        .json();
    uid(&client, "films").await;

    let stored = server.get("/v1/service/web?health=any").send().await.json();
    assert_eq!(web.next().await["Events"][0]["Payload"]["Service"]["Status"], "passing");
    let event = json!({
        "Topic": "Service", "Type": "ServiceRegistration", "Key": "web-1", "Namespace": "default",
        "FilterKeys": ["j", "web"], "Index": index + 1, "Payload": {"Service": stored[0]},
    });
    assert_eq!(web.next().await, json!({"Index": index + 1, "Events": [event]}));
    for expected in [
        &["NodeRegistration"][..],
        &["ServiceRegistration"; 2],
        &["NodeDrain", "ServiceDeregistration", "ServiceDeregistration"],
        &["IdentityRegistration"],
    ] {
        let frame = all.next().await;
        assert_eq!(column(&frame["Events"], "Type"), expected);
        assert!(!frame.to_string().contains(&node.secret));
    }
    server.get("/v1/event/stream?topic=a:b:c").send().await.assert_error(400, "invalid", "topic");
    server.get("/v1/event/stream?index=x").send().await.assert_error(400, "invalid", "index");
}

#[tokio::test]
async fn streams_go_on_through_elections_and_miss_nothing() {
    let mut cluster = cluster(3).start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let client = cluster.client_from(leader);
    let mut over_http = cluster[follower].get("/v1/event/stream").lines().await;
    let mut over_grpc = client.events(EventFilter::in_namespace("default"));
    let mut is_next = async |name: &str| {
        let index = client.register(rows(name, 1)).await.unwrap().index;
        assert_eq!(over_grpc.next().await.unwrap().index, index);
        index
    };
    let mut indexes = vec![is_next("before").await];
    cluster[leader].kill();
    indexes.push(is_next("after").await);

    let third = 3 - leader - follower;
    let mut seen = Vec::new();
    for stage in ["two left", "one left"] {
        loop {
            let frame = over_http.next().await;
            let is_notice = frame["Events"][0]["Type"] == "LeaderLost";
            seen.extend(frame["Index"].as_u64().filter(|_| !is_notice));
            if seen == indexes && (stage == "two left" || is_notice) {
                break;
            }
        }
        cluster[third].kill();
    }
    cluster.start_all().await;
    let last = is_next("at-last").await;
    while over_http.next().await["Index"] != last {}
}

#[tokio::test]
async fn a_reader_that_is_behind_the_buffer_is_told_so_and_carries_on() {
    let cluster = steady(1).await;
    let client = cluster.client();
    let first = client.register(rows("small", 1)).await.unwrap().index;
    // Six of these pass the buffer's 16 MiB.
    for round in 0..7 {
        client
            .register(rows("large", 50).map(|row| row.tag(round.to_string().repeat(60_000))))
            .await
            .unwrap();
    }
    let mut over_http = cluster[0]
        .get(&format!("/v1/event/stream?index={first}&topic=Service:small"))
        .lines()
        .await;
    let mut over_grpc =
        client.events(EventFilter::in_namespace("*").topic("Service:small").after(first));
    assert_eq!(column(&over_http.next().await["Events"], "Type"), ["EventsLost"]);
    assert_eq!(over_grpc.next().await.unwrap().events[0].kind(), EventKind::EventsLost);

    let next = client.deregister("default", "small-0").await.unwrap();
    assert_eq!(over_http.next().await["Index"], next);
    assert_eq!(over_grpc.next().await.unwrap().index, next);
}

#[tokio::test]
async fn prometheus_is_given_failing_targets_too() {
    let cluster = steady(1).await;
    let client = cluster.client();
    client.put_namespace(NamespaceSpec::new("prod")).await.unwrap();
    let node = client.register_node(NodeSpec::new("host").id("n1")).await.unwrap();
    let failing =
        Registration::new("web", "w").node("n1").address("2001:db8::1").port(80).failure("refused");
    let instances = [
        failing.namespace("prod").tag("a").tag("metrics").meta("app.kind", "shop"),
        Registration::new("db", "d").address("db.test").port(5432),
        Registration::new("nowhere", "n").tag("metrics"),
    ];
    client.with_token(&node.secret).register(instances).await.unwrap();
    let targets = async |query: &str| {
        cluster[0].get(&format!("/v1/sd/prometheus{query}")).send().await.json()
    };
    assert_eq!(column(&targets("").await, "targets"), [&json!(["db.test:5432"])]);
    let labels = json!({
        "__meta_muster_service": "web", "__meta_muster_namespace": "prod", "__meta_muster_id": "w",
        "__meta_muster_datacenter": "dc1", "__meta_muster_node": "host", "__meta_muster_node_id": "n1",
        "__meta_muster_tags": ",a,metrics,", "__meta_muster_health": "critical", "__meta_muster_meta_app_kind": "shop",
    });
    assert_eq!(
        targets("?namespace=*&tag=metrics").await,
        json!([{"targets": ["[2001:db8::1]:80"], "labels": labels}])
    );
}
