//! `muster agent`: checks, reloads, repairs and stops.

use muster_client::{Client, Instance, NamespaceSpec, NodeStatus, Registration, query};
use muster_harness::{Backend, Host, Signal, eventually, require};
use serde_json::json;

use crate::{cluster, node_is, services, shows};

async fn only(client: &Client, service: &str) -> Instance {
    let page =
        client.read(query::Service::named(service).including_critical()).await.unwrap().value;
    assert_eq!(page.instances.len(), 1);
    page.instances[0].clone()
}

#[tokio::test]
async fn instances_follow_their_checks_and_nothing_else_is_written() {
    let mut cluster = cluster(1).start().await;
    let (web, db) = (cluster.ports.take(), cluster.ports.take());
    let (client, host, backend) =
        (cluster.client(), Host::new(&cluster, "host"), Backend::start(&web, "").await);
    let check = "interval = '100ms'\ntimeout = '30s'";
    host.configure(&format!(
        "[[service]]\nname = 'web'\ntags = ['b', 'a']\n[[service.check]]\nhttp = 'http://{web}/up'\n{check}
         [[service]]\nname = 'db'\n[[service.check]]\ntcp = '{db}'\n{check}"
    ));
    let agent = host.start_agent(&cluster, &[]);
    shows(&client, &["web"]).await;
    assert_eq!(only(&client, "web").await.address, "127.0.0.1");
    let node = node_is(&client, "host", NodeStatus::Ready).await;
    for key in ["unique.hostname", "os.name", "cpu.arch", "muster.version"] {
        assert!(!node.attributes[key].is_empty());
    }

    let _db = Backend::start(&db, "").await;
    backend.answer_with(500);
    shows(&client, &["db"]).await;
    assert_eq!(
        only(&client, "web").await.failure,
        format!("http://{web}/up: answered 500 Internal Server Error")
    );

    // Neither more results, nor another cause, nor the order of tags, nor a restart is a change.
    let entries = client.status().await.unwrap().log_entries;
    backend.answer_with(503);
    backend.is_called(5).await;
    backend.answer_with(500);
    let config = std::fs::read_to_string(host.config.join("agent.toml")).unwrap();
    host.configure(&config.replace("['b', 'a']", "['a', 'b']"));
    agent.says(1, "reloaded").await;
    agent.stop().await;
    let agent = host.start_agent(&cluster, &[]);
    agent.says(1, "a check fails").await;
    backend.is_called(10).await;
    assert_eq!(client.status().await.unwrap().log_entries, entries);

    backend.answer_with(200);
    shows(&client, &["db", "web"]).await;
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_a_refused_service_holds_up_no_other() {
    let mut cluster = cluster(1).start().await;
    let (client, host) = (cluster.client(), Host::new(&cluster, "host"));
    let bad = "[[service]]\nname = 'db'\nport = 'x'";
    host.configure(bad);
    let mut refused = host.start_agent(&cluster, &[]);
    assert_eq!(refused.exit().await.code(), Some(2));
    assert!(
        refused.log().contains("agent.toml:3: expected a whole number") && !host.data_dir.exists()
    );

    host.configure(&services(&["web"]));
    let agent = host.start_agent(&cluster, &[]);
    shows(&client, &["web"]).await;
    let before = only(&client, "web").await;
    host.configure(bad);
    agent.says(1, "agent.toml:3: expected a whole number").await;
    agent.signal(Signal::HUP);
    agent.says(2, "the previous configuration stays in force").await;
    assert_eq!(only(&client, "web").await, before);

    host.configure(&services(&["api", "cache"]));
    std::fs::write(host.config.join("db.toml"), services(&["db"]) + "namespace = 'prod'").unwrap();
    shows(&client, &["api", "cache"]).await;
    agent.says(1, r#"service "db": Namespace: "prod" does not exist"#).await;
    client.put_namespace(NamespaceSpec::new("prod")).await.unwrap();
    shows(&client, &["api", "cache", "db"]).await;

    let consul = format!("[[consul]]\naddress = '{}'\ntoken_file = 'late'", cluster.ports.take());
    host.configure(&(services(&["api"]) + &consul));
    agent.says(1, "token_file: cannot read").await;
    std::fs::write(host.config.join("late"), "secret").unwrap();
    shows(&client, &["api", "db"]).await;
}

#[tokio::test]
async fn instances_return_by_themselves_after_a_freeze_or_a_deletion() {
    let cluster = cluster(1).flag("--heartbeat-ttl", "2s").start().await;
    let (client, host) = (cluster.client(), Host::new(&cluster, "host"));
    host.configure(&services(&["web"]));
    let agent = host.start_agent(&cluster, &[]);
    shows(&client, &["web"]).await;

    agent.signal(Signal::STOP);
    shows(&client, &[]).await;
    agent.signal(Signal::CONT);
    shows(&client, &["web"]).await;

    let row = only(&client, "web").await;
    client.deregister("default", &row.id).await.unwrap();
    shows(&client, &["web"]).await;
    client.delete_node(&row.node_id).await.unwrap();
    shows(&client, &["web"]).await;
    assert_eq!(only(&client, "web").await.id, row.id);

    for port in 0..=100 {
        client.register([Registration::new("job", "one").port(port)]).await.unwrap();
        assert_eq!(only(&client, "job").await.port, u32::from(port));
        if port < 100 {
            client.deregister("default", "one").await.unwrap();
        }
    }
}

#[tokio::test]
async fn it_leaves_only_when_asked_and_a_drain_lasts_through_that() {
    let cluster = cluster(1).start().await;
    let (client, host) = (cluster.client(), Host::new(&cluster, "host"));
    let has_rows = async |count| {
        let all = query::Instances::in_namespace("*").including_critical();
        eventually("its rows", async || {
            require(client.read(all.clone()).await.unwrap().value.len(), |&n| n == count)
        })
        .await;
    };
    host.configure(&services(&["web"]));
    let agent = host.start_agent(&cluster, &["--leave-on-stop"]);
    shows(&client, &["web"]).await;
    cluster.cli_ok(&["node", "drain", "host", "--reason", "new disk"]).await;
    assert_eq!(cluster[0].get("/v1/service/web").send().await.json(), json!([]));
    agent.stop().await;
    has_rows(0).await;

    let agent = host.start_agent(&cluster, &["--leave-on-stop"]);
    has_rows(1).await;
    assert!(cluster.cli_ok(&["node", "show", "host"]).await.contains("new disk"));
    assert!(
        cluster
            .cli_ok(&["service", "instances", "--node", "host", "--health", "any"])
            .await
            .contains("critical")
    );
    cluster.cli_ok(&["node", "drain", "host", "--disable"]).await;
    shows(&client, &["web"]).await;
    agent.stop().await;
    assert_eq!(client.read(query::Nodes::all()).await.unwrap().value, []);
}

#[tokio::test]
async fn it_keeps_to_its_cluster_and_follows_that_through_a_restore() {
    let mut cluster = cluster(1).flag("--heartbeat-ttl", "3s").start().await;
    let (client, host) = (cluster.client(), Host::new(&cluster, "host"));
    cluster.cli_ok(&["snapshot", "save", "empty.backup"]).await;
    host.configure(&services(&["web"]));
    let agent = host.start_agent(&cluster, &[]);
    shows(&client, &["web"]).await;

    cluster[0].wipe();
    cluster.start_all().await;
    agent.says(1, "cluster-id and restart the agent").await;
    assert_eq!(client.read(query::Nodes::all()).await.unwrap().value, []);
    cluster.cli_ok(&["snapshot", "restore", "empty.backup"]).await;
    shows(&client, &["web"]).await;
}

#[tokio::test]
async fn consul_is_probed_until_it_answers_and_then_only_at_a_reload() {
    let mut cluster = cluster(1).start().await;
    let (address, absent) = (cluster.ports.take(), cluster.ports.take());
    let consul =
        Backend::start(&address, r#"{"Config": {"Datacenter": "east", "NodeName": "c1"}}"#).await;
    let (client, host) = (cluster.client(), Host::new(&cluster, "host"));
    host.configure(&format!(
        "[[consul]]\naddress = '{address}'\n[[consul]]\nname = 'far'\naddress = '{absent}'"
    ));
    let linked = async |link: Option<&str>| {
        eventually("the link", async || {
            let node = node_is(&client, "host", NodeStatus::Ready).await;
            require(node, |node| node.links.get("consul").map(|link| &**link) == link)
        })
        .await
    };
    let agent = host.start_agent(&cluster, &[]);
    let node = linked(Some("east.c1")).await;
    assert!(node.attributes.keys().all(|key| !key.contains("consul.far")));
    agent.says(1, "Config.Version is missing").await;

    consul.answer_with(500);
    agent.signal(Signal::HUP);
    linked(None).await;
    consul.answer_with(200);
    linked(Some("east.c1")).await;
    // The absent one has been tried again by now, and is reported once for each of the two loads.
    assert_eq!(consul.connections(), 3);
    assert!(
        agent
            .log()
            .lines()
            .filter(|line| line.contains("cannot read Consul") && line.contains("far"))
            .count()
            <= 2
    );
}
