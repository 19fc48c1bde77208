use muster_client::query;
use muster_harness::{Host, Program, Request, eventually, require};
use serde_json::json;

use crate::{cluster, command, port_of, words};

const TOKEN: &str = "0b7f6a52-3c1d-4e89-a5b4-7d2e9f108c63";

#[tokio::test]
async fn the_agent_fingerprints_it_with_a_token_and_a_ca() {
    let mut cluster = cluster(1).await;
    let [http, https, dns, server, gossip] = [(); 5].map(|()| cluster.ports.take());
    let consul = async |args: &[&str]| {
        let mut consul = command("consul", &cluster);
        consul.args(args);
        words(consul).await
    };
    consul(&["tls", "ca", "create"]).await;
    consul(&["tls", "cert", "create", "-server", "-dc", "east"]).await;
    let port = |address: &str| port_of(address).parse::<u16>().unwrap();
    let config = json!({
        "server": true, "bootstrap": true, "node_name": "c1", "datacenter": "east", "data_dir": "consul",
        "bind_addr": "127.0.0.1", "disable_update_check": true, "performance": {"raft_multiplier": 1},
        "ports": {
            "http": port(&http), "https": port(&https), "dns": port(&dns), "server": port(&server),
            "serf_lan": port(&gossip), "serf_wan": -1,
        },
        "cert_file": "east-server-consul-0.pem", "key_file": "east-server-consul-0-key.pem",
        "primary_datacenter": "east",
        "acl": {"enabled": true, "default_policy": "deny", "tokens": {"master": TOKEN}},
    });
    std::fs::write(cluster.dir().join("consul.json"), config.to_string()).unwrap();
    let mut agent = command("consul", &cluster);
    let _consul = Program::start(
        agent.args(["agent", "-config-file=consul.json"]),
        cluster.dir().join("consul.log"),
    );
    let own = eventually("Consul", async || {
        let reply = Request::new(&http, "GET", "/v1/agent/self")
            .header("X-Consul-Token", TOKEN)
            .try_send()
            .await;
        require(reply, |reply| reply.as_ref().is_ok_and(|reply| reply.status == 200))
    });
    let own = own.await.unwrap().json();

    let host = Host::new(&cluster, "host");
    std::fs::write(host.config.join("token"), format!("{TOKEN}\r\n")).unwrap();
    let ca = cluster.dir().join("consul-agent-ca.pem");
    host.configure(&format!(
        "[[consul]]\naddress = 'https://{https}'\ntoken_file = 'token'\nca_file = {ca:?}
         [[consul]]\nname = 'plain'\naddress = 'http://{http}'\ntoken = '{TOKEN}'
         [[consul]]\nname = 'no-token'\naddress = 'http://{http}'
         [[consul]]\nname = 'no-ca'\naddress = 'https://{https}'\ntoken = '{TOKEN}'"
    ));
    let agent = host.start_agent(&cluster, &[]);
    agent.says(2, "cannot read Consul").await;
    let node = eventually("the attributes", async || {
        let nodes = cluster.client().read(query::Nodes::all()).await.unwrap().value;
        let has_both = |node: &&muster_client::Node| {
            ["consul.sku", "consul.plain.sku"].iter().all(|key| node.attributes.contains_key(*key))
        };
        nodes.iter().find(has_both).cloned().ok_or(nodes)
    })
    .await;
    for (key, value) in [
        ("consul.server", "true"),
        ("consul.version", own["Config"]["Version"].as_str().unwrap()),
        ("consul.datacenter", "east"),
        ("consul.sku", "oss"),
        ("consul.plain.dns.port", port_of(&dns)),
        ("consul.ft.namespaces", "false"),
        ("unique.consul.name", "c1"),
    ] {
        assert_eq!(node.attributes[key], value, "{key}");
    }
    assert_eq!(node.links["consul"], "east.c1");
    assert!(
        node.attributes.keys().all(|key| !key.contains(".no-")) && !agent.log().contains(TOKEN)
    );
}
