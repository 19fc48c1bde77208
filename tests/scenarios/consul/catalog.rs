//! One catalog behind both APIs.

use hickory_proto::op::ResponseCode::NoError;
use hickory_proto::rr::RecordType::{A, SRV};
use muster_client::{NodeSpec, NodeStatus, Registration, query};
use muster_harness::Regions;
use serde_json::{Value, json};

use super::{Agent, cluster, comes_to, picked};
use crate::dns::answers;
use crate::{node_is, rows};

fn external(node: &str, service: &str) -> Value {
    json!({"Node": node, "Address": "10.0.0.7", "Service": {"Service": service, "Port": 80}})
}

#[tokio::test]
async fn what_either_api_registers_shows_in_the_other_in_dns_and_in_events() {
    let cluster = cluster(1).with_dns().flag("--dns-zone", "consul").start().await;
    let (server, client) = (&cluster[0], cluster.client());
    let mut events = server.get("/v1/event/stream?topic=Service").lines().await;
    server.consul.write("catalog/register", external("ext", "Pay_v2.eu")).await;
    assert!(events.next().await.to_string().contains(r#""ServiceName":"Pay_v2.eu""#));
    let row = &server.get("/v1/service/Pay_v2.eu").send().await.json()[0];
    assert_eq!((&row["Address"], &row["Port"]), (&json!("10.0.0.7"), &json!(80)));

    server.consul.write("catalog/register", external("ext", "My_App")).await;
    let dns = server.dns.as_ref().unwrap();
    for name in ["my_app.service.consul", "My_App.service.dc1.consul", "ext.node.consul"] {
        assert_eq!(answers(dns, name, A).await, (NoError, "10.0.0.7".into()), "{name}");
    }
    assert!(answers(dns, "_my_app._tcp.service.consul", SRV).await.1.starts_with("1 1 80 "));

    let at = |id: &str| Registration::new("web", id).address("10.0.0.1").port(80);
    client
        .register([at("a"), at("b").failure("refused"), at("c").warning("slow"), at("d")])
        .await
        .unwrap();
    client.drain_instance("", "d", "repair").await.unwrap();
    let health = server.consul.read("health/service/web").await;
    assert_eq!(picked(&health, "/Node/Node"), json!(vec!["_muster"; 4]));
    assert_eq!(
        picked(&health, "/Checks/0/Status"),
        json!(["passing", "critical", "warning", "passing"])
    );
    assert_eq!(health[3]["Checks"][1]["CheckID"], "_service_maintenance:d");
    comes_to(&server.consul, "health/service/web?passing", "/Service/ID", json!(["a"])).await;
    server.consul.write("catalog/deregister", json!({"Node": "_muster", "ServiceID": "a"})).await;
    assert_eq!(picked(&server.get("/v1/service/web").send().await.json(), "/ID"), json!(["c"]));
}

#[tokio::test]
async fn a_dead_node_shows_in_serf_health_and_one_without_an_agent_never_dies() {
    let mut cluster = cluster(1).flag("--heartbeat-ttl", "2s").start().await;
    let api = cluster[0].consul.clone();
    api.write("catalog/register", external("ext", "web")).await;
    let mut agent = Agent::start(&mut cluster, &[]).await;
    let service = json!({"Name": "web", "Check": {"TTL": "1h", "Status": "passing"}});
    agent.api.write("agent/service/register", service).await;
    comes_to(&api, "health/service/web?passing", "/Node/Node", json!(["ext", "host1"])).await;
    let refused = api.put("catalog/register").json(external("host1", "db")).send().await;
    refused.assert_refusal(400, "has an agent");

    agent.program = None;
    node_is(&cluster.client(), "host1", NodeStatus::Down).await;
    let checks = &api.read("health/service/web").await[1]["Checks"];
    assert_eq!(picked(checks, "/CheckID"), json!(["serfHealth", "service:web"]));
    assert_eq!(picked(checks, "/Status"), json!(["critical", "passing"]));
    assert_eq!(picked(&api.read("health/service/web?passing").await, "/Node/Node"), json!(["ext"]));

    cluster[0].kill();
    cluster.start_all().await;
    agent.restart(&cluster).await;
    comes_to(&api, "health/service/web?passing", "/Node/Node", json!(["ext", "host1"])).await;
}

#[tokio::test]
async fn a_registration_changes_its_node_only_where_that_differs() {
    let cluster = cluster(1).start().await;
    let api = &cluster[0].consul;
    let mut last_index = Value::Null;
    for (address, meta, is_change) in [
        ("10.0.0.7", json!({"rack": "a"}), true),
        ("10.0.0.7", json!({"rack": "a"}), false),
        ("10.0.0.7", json!({"rack": "b"}), true),
        ("10.0.0.7", json!({"row": "b"}), true),
        ("10.0.0.7", json!({"row": "b", "rack": "a"}), true),
        ("10.0.0.7", json!({"rack": "a"}), true),
        ("10.0.0.8", json!({"rack": "a"}), true),
    ] {
        let mut body = external("ext", "web");
        body["Address"] = json!(address);
        body["NodeMeta"] = meta.clone();
        api.write("catalog/register", body).await;
        let node = &api.read("catalog/node/ext").await["Node"];
        assert_eq!(node["Address"], address);
        assert_eq!(node["Meta"], meta);
        assert_eq!(node["ModifyIndex"] != last_index, is_change, "{node}");
        last_index = node["ModifyIndex"].clone();
    }
}

#[tokio::test]
async fn dc_names_a_datacenter_or_another_region() {
    let mut regions = Regions::start(cluster(1), cluster(1).flag("--datacenter", "far")).await;
    let agent = Agent::start(&mut regions.primary, &["--datacenter", "dc2"]).await;
    let (east, west) = (&regions.primary[0].consul, &regions.secondary[0].consul);
    agent.api.write("agent/service/register", json!({"Name": "web"})).await;
    east.write("catalog/register", external("near", "web")).await;
    agent.api.write("catalog/register?dc=west", external("beyond", "web")).await;
    assert_eq!(agent.api.read("catalog/datacenters").await, json!(["dc1", "dc2", "west"]));
    for (api, parameter, nodes) in [
        (east, "", json!(["host1", "near"])),
        (east, "dc=dc2", json!(["host1"])),
        (&agent.api, "dc=dc1", json!(["near"])),
        (&agent.api, "dc=west", json!(["beyond"])),
        (west, "", json!(["beyond"])),
        (west, "dc=east", json!(["host1", "near"])),
    ] {
        comes_to(api, &format!("catalog/service/web?{parameter}"), "/Node", nodes).await;
    }
    regions.cut();
    assert_eq!(east.get("catalog/services?dc=west").send().await.status, 500);
}

#[tokio::test]
async fn what_muster_lacks_is_refused_by_name_and_changes_nothing() {
    let mut cluster = cluster(1).start().await;
    let agent = Agent::start(&mut cluster, &[]).await;
    let server = &cluster[0].consul;
    for api in [server, &agent.api] {
        api.get("connect/intentions")
            .send()
            .await
            .assert_refusal(501, "muster does not have Connect");
        api.get("query").send().await.assert_refusal(501, "prepared queries");
        api.get("catalog/services?ns=team").send().await.assert_refusal(400, "Enterprise");
        api.get("catalog/nothing").send().await.assert_refusal(404, "no route");
        api.put("catalog/register").body("{").send().await.assert_refusal(400, "decode failed");
        let mut proxy = external("ext", "web");
        proxy["Service"]["Kind"] = "connect-proxy".into();
        api.put("catalog/register").json(proxy).send().await.assert_refusal(400, "Connect");
        let too_large = api.put("catalog/register").header("Content-Length", "5000000");
        assert_eq!(too_large.header("Expect", "100-continue").send().await.status, 413);
    }
    for (service, words) in [
        (json!({"Name": "x", "Connect": {"SidecarService": {"Port": 1}}}), "Connect"),
        (json!({"Name": "x", "Connect": {"SidecarService": {}}}), "Connect"),
        (
            json!({"Name": "x", "Check": {"Args": ["true"], "Interval": "1s"}}),
            "only from the agent's own files",
        ),
        (json!({"Name": "x", "Check": {"UDP": "127.0.0.1:1", "Interval": "1s"}}), "UDP"),
        (json!({"Name": "x", "Check": {"HTTP": "gopher://x", "Interval": "1s"}}), "http"),
        (json!({"Name": "x", "Checks": vec![json!({"TTL": "1s"}); 33]}), "the limit is 32"),
        (json!({"Name": "x\ny"}), "Name"),
    ] {
        agent
            .api
            .put("agent/service/register")
            .json(service)
            .send()
            .await
            .assert_refusal(400, words);
    }
    let on_server = server.put("agent/service/register").json(json!({"Name": "x"}));
    on_server.send().await.assert_refusal(400, "this is a server");
    assert_eq!(agent.api.read("agent/services").await, json!({}));
    assert_eq!(server.read("catalog/services").await, json!({}));
}

#[tokio::test]
async fn a_large_catalog_is_listed_whole() {
    let mut cluster = cluster(1).start().await;
    let agent = Agent::start(&mut cluster, &[]).await;
    let client = cluster.client();
    client.register_node(NodeSpec::new("big").id("n").secret("s")).await.unwrap();
    client.with_token("s").register(rows("web", 10_000).map(|row| row.node("n"))).await.unwrap();
    for path in ["health/service/web", "catalog/service/web?cached", "health/checks/web"] {
        assert_eq!(agent.api.read(path).await.as_array().unwrap().len(), 10_000, "{path}");
    }
    agent.api.write("catalog/deregister", json!({"Node": "big"})).await;
    assert!(client.read(query::Service::named("web")).await.unwrap().value.instances.is_empty());
}

#[tokio::test]
async fn the_api_waits_for_the_clusters_version() {
    let mut cluster = cluster(1).flag("--compat-version", "0.1.0").start().await;
    let mut agent = Agent::plan(&mut cluster, &[]);
    let file =
        r#"service { name = "web" port = 80 } check { name = "up" ttl = "1h" status = "passing" }"#;
    std::fs::write(agent.host.config.join("web.hcl"), file).unwrap();
    agent.restart(&cluster).await;
    crate::shows(&cluster.client(), &["web"]).await;
    for api in [&cluster[0].consul, &agent.api] {
        let reply = api.put("catalog/register").json(external("ext", "db")).send().await;
        reply.assert_refusal(500, "needs cluster version 0.2.0");
    }
    cluster[0].stop().await;
    cluster[0].set_flag("--compat-version", None);
    cluster.start_all().await;
    agent.restart(&cluster).await;
    comes_to(&agent.api, "health/node/host1", "/CheckID", json!(["serfHealth", "up"])).await;
    comes_to(&agent.api, "catalog/service/web", "/ServiceID", json!(["web"])).await;
}
