//! Checks of each kind, warnings, drains and nearness, from the agent's files to the answers.

use muster_client::{CheckStatus, Client, Health, Instance, Registration, query};
use muster_harness::{Cluster, Host, eventually, require};
use serde_json::json;

use crate::{ADMIN, cluster, column, guarded, rows, services, shows, token_for};

/// Waits until the one instance of `service` has this grade.
async fn graded(client: &Client, service: &str, grade: CheckStatus) -> Instance {
    eventually(&format!("{service} {grade:?}"), async || {
        let all = client.read(query::Service::named(service).including_critical()).await.unwrap();
        let is_meant = |row: &Instance| row.grade() == grade && !row.failure.contains("passed yet");
        all.value.instances.first().filter(|row| is_meant(row)).cloned().ok_or(all)
    })
    .await
}

/// An agent whose service `disk` is checked by a command that does what the file `verdict` says.
fn host_with_command(cluster: &Cluster, verdict: &str) -> Host {
    let host = Host::new(cluster, "host");
    set_verdict(&host, verdict);
    host.configure(
        "[[service]]\nname = 'disk'\nid = 'disk-1'\n[[service.check]]\nname = 'free space'
         command = ['sh', 'verdict']\ninterval = '100ms'\ntimeout = '30s'",
    );
    host
}

fn set_verdict(host: &Host, script: &str) {
    std::fs::write(host.config.join("next"), script).unwrap();
    std::fs::rename(host.config.join("next"), host.config.join("verdict")).unwrap();
}

#[tokio::test]
async fn a_command_passes_warns_and_fails_and_its_output_can_be_read() {
    let cluster = cluster(1).with_dns().start().await;
    let client = cluster.client();
    let host = host_with_command(&cluster, "echo 10% used");
    let _agent = host.start_agent(&cluster, &[]);
    assert_eq!(graded(&client, "disk", CheckStatus::Passing).await.checks[0].output, "10% used");

    set_verdict(&host, "echo 91% used; echo of /var; exit 1");
    let warned = graded(&client, "disk", CheckStatus::Warning).await;
    assert_eq!((warned.status(), &*warned.failure), (Health::Passing, ""));
    let row = cluster[0].get("/v1/service/disk").send().await.json()[0].clone();
    assert_eq!(row["Status"], "passing");
    assert_eq!(row["Warning"], "sh: exited with code 1: 91% used");
    let check = json!({
        "ID": "service:disk-1", "Name": "free space", "Type": "command", "Status": "warning",
        "Output": "91% used\nof /var", "Notes": "",
    });
    assert_eq!(row["Checks"], json!([check]));
    assert_eq!(crate::dns::addresses(&cluster[0], "disk.service.muster").await, ["127.0.0.1"]);
    assert!(cluster.cli_ok(&["service", "show", "disk"]).await.contains("warning"));
    let table = cluster.cli_ok(&["service", "checks", "disk"]).await;
    assert!(table.contains("free space") && table.contains("of /var"), "{table}");

    set_verdict(&host, "echo full; exit 2");
    let failed = graded(&client, "disk", CheckStatus::Critical).await;
    assert_eq!((&*failed.failure, &*failed.warning), ("sh: exited with code 2: full", ""));
}

#[tokio::test]
async fn a_cluster_at_0_1_0_is_told_only_of_failures() {
    let cluster = cluster(1).flag("--compat-version", "0.1.0").start().await;
    let client = cluster.client();
    let host = host_with_command(&cluster, "exit 1");
    let _agent = host.start_agent(&cluster, &[]);
    assert_eq!(graded(&client, "disk", CheckStatus::Passing).await.checks, []);
    let drain = cluster[0].put("/v1/service/disk/disk-1/drain").json(json!({"Enable": true}));
    drain.send().await.assert_error(409, "version_gate", "0.2.0");
    set_verdict(&host, "exit 2");
    graded(&client, "disk", CheckStatus::Critical).await;
}

#[tokio::test]
async fn an_agent_that_stops_leaves_no_command_running() {
    let cluster = cluster(1).start().await;
    let host = host_with_command(&cluster, "sleep 600 & echo $! > pid; mv pid child; wait");
    let agent = host.start_agent(&cluster, &[]);
    let read = async || std::fs::read_to_string(host.config.join("child"));
    let stat = format!("/proc/{}/stat", eventually("the command", read).await.trim());
    agent.stop().await;
    eventually("its child's end", async || {
        require(std::fs::read_to_string(&stat).ok(), |line| {
            line.as_ref().is_none_or(|line| line.contains(") Z "))
        })
    })
    .await;
}

#[tokio::test]
async fn a_grpc_check_asks_the_health_service_and_a_ttl_runs_out() {
    let cluster = cluster(1).start().await;
    let client = cluster.client();
    let host = Host::new(&cluster, "host");
    let (rpc, http) = (&cluster[0].rpc, &cluster[0].http);
    let checks = [
        ("whole", format!("grpc = '{rpc}'")),
        ("unknown", format!("grpc = '{rpc}/shop.Cart'")),
        ("web", format!("grpc = '{http}'")),
    ];
    let table = |(name, check): (&str, String)| {
        format!(
            "[[service]]\nname = '{name}'\n[[service.check]]\n{check}\nfailures = 1\ntimeout = '30s'\n"
        )
    };
    let silent = "[[service]]\nname = 'silent'\n[[service.check]]\nid = 'beat'\nttl = '200ms'";
    host.configure(&(checks.map(table).concat() + silent));
    let _agent = host.start_agent(&cluster, &[]);
    let whole = graded(&client, "whole", CheckStatus::Passing).await;
    assert_eq!(whole.checks[0].output, format!("grpc {rpc}: answered SERVING"));
    for (service, words) in [
        ("unknown", "does not know that service"),
        ("web", "grpc"),
        ("silent", "check \"beat\" was not renewed within 200ms"),
    ] {
        let failure = graded(&client, service, CheckStatus::Critical).await.failure;
        assert!(failure.contains(words), "{failure}");
    }
}

#[tokio::test]
async fn an_agent_does_not_undo_the_drain_of_an_instance() {
    let cluster = cluster(1).flag("--heartbeat-ttl", "3s").start().await;
    let client = cluster.client();
    let host = Host::new(&cluster, "host");
    let web = "[[service]]\nname = 'web'\nid = 'a/b'\n";
    host.configure(&(services(&["db"]) + web));
    let agent = host.start_agent(&cluster, &["--leave-on-stop"]);
    shows(&client, &["db", "web"]).await;

    let drain = |path: &str| cluster[0].put(path).json(json!({"Enable": true, "Reason": "deploy"}));
    drain("/v1/service/db/a/b/drain").send().await.assert_error(404, "not_found", "not found");
    drain("/v1/service/web/a/b").send().await.assert_error(405, "wrong_method", "PUT");
    cluster[0].put("/v1/service/web/a/b/drain").send().await.assert_error(400, "invalid", "Enable");
    drain("/v1/service/web/a/b/drain").send().await.json();
    assert_eq!(cluster[0].get("/v1/service/web").send().await.json(), json!([]));
    let shown = cluster.cli_ok(&["service", "show", "web", "--health", "any"]).await;
    assert!(shown.contains("critical,drained") && shown.contains("drained: deploy"), "{shown}");

    // The drain outlasts a change of the service, its removal and return, and a leave of the agent.
    let changed = format!("{web}port = 81\n");
    host.configure(&(services(&["one"]) + &changed));
    shows(&client, &["one"]).await;
    host.configure(&services(&["two"]));
    shows(&client, &["two"]).await;
    agent.stop().await;
    host.configure(&(services(&["three"]) + &changed));
    let _agent = host.start_agent(&cluster, &[]);
    shows(&client, &["three"]).await;
    let row = cluster[0].get("/v1/service/web?health=any").send().await.json()[0].clone();
    assert_eq!(json!([row["Port"], row["DrainReason"], row["Failure"]]), json!([81, "deploy", ""]));
    cluster.cli_ok(&["service", "drain", "a/b", "--disable"]).await;
    shows(&client, &["three", "web"]).await;

    // An instance that only its drain has kept goes with that drain.
    cluster.cli_ok(&["service", "drain", "a/b"]).await;
    host.configure(&services(&["four"]));
    shows(&client, &["four"]).await;
    client.end_instance_drain("default", "a/b").await.unwrap();
    eventually("its deletion", async || {
        let all = client.read(query::Service::named("web").including_critical()).await.unwrap();
        require(all.value.instances, Vec::is_empty)
    })
    .await;
}

#[tokio::test]
async fn near_gives_one_datacenter_while_an_instance_passes_there() {
    let cluster = cluster(1).flag("--datacenter", "east").with_dns().start().await;
    let client = cluster.client();
    let at = |datacenter: &str, address: &str| {
        Registration::new("web", datacenter).datacenter(datacenter).address(address)
    };
    let all = [at("east", "10.0.0.1"), at("west", "10.0.0.2"), at("north", "10.0.0.3")];
    client.register(all).await.unwrap();
    let near = async |datacenter: &str| {
        let found = cluster[0].get(&format!("/v1/service/web?near={datacenter}")).send().await;
        json!(column(&found.json(), "ID"))
    };
    let nearest = async || crate::dns::addresses(&cluster[0], "web.nearest.muster").await;
    assert_eq!(near("west").await, json!(["west"]));
    assert_eq!(near("nowhere").await, json!(["east", "north", "west"]));
    assert_eq!(nearest().await, ["10.0.0.1"]);
    assert!(!cluster.cli_ok(&["service", "show", "web", "--near", "west"]).await.contains("east"));

    client.drain_instance("", "east", "").await.unwrap();
    assert_eq!(near("east").await, json!(["north", "west"]));
    assert_eq!(nearest().await, ["10.0.0.2", "10.0.0.3"]);
    cluster[0].get("/v1/services?near=east").send().await.assert_error(400, "invalid", "near");
}

#[tokio::test]
async fn metrics_count_instances_by_status_for_a_bounded_number_of_readable_services() {
    let (cluster, admin) = guarded(cluster(1)).await;
    let web = [
        Registration::new("web", "warned").warning("slow"),
        Registration::new("web", "failed").failure("down"),
    ];
    let many = (0..9000).map(|at| Registration::new(format!("app-{at}"), format!("app-{at}")));
    admin.register(rows("web", 3).chain(web).chain(many)).await.unwrap();
    let scrape = async |token: &str| {
        cluster[0].get("/v1/metrics?format=prometheus").token(token).send().await.text().to_owned()
    };
    let metrics = scrape(ADMIN).await;
    for (status, of_web, of_all) in [("passing", 3, 9003), ("warning", 1, 1), ("critical", 1, 1)] {
        let labels = format!(r#"namespace="default",service="web",status="{status}""#);
        assert!(metrics.contains(&format!("muster_service_instances{{{labels}}} {of_web}\n")));
        assert!(metrics.contains(&format!("muster_instances{{status=\"{status}\"}} {of_all}\n")));
    }
    assert_eq!(metrics.matches("muster_service_instances{").count(), 3000);
    assert!(metrics.contains("muster_services_without_series 8001\n"));

    let narrow = token_for(&admin, "p", "agent { policy = read } service app-7 { policy = read }");
    let narrow = narrow.await;
    assert_eq!(scrape(&narrow).await.matches("muster_service_instances{").count(), 3);
    admin.deregister("", "app-7").await.unwrap();
    assert!(!scrape(&narrow).await.contains("app-7"));
}
