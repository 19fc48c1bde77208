//! The services and the status of modules, with agents that change nothing on their hosts.

use muster_client::{
    AssignmentSpec, Client, ModuleSpec, ModuleState, NodeSpec, NodeStatus, Reason, query,
};
use muster_harness::{Backend, Host, eventually, require};
use serde_json::{Value, json};

use crate::{cluster, guarded, node_is, shows, steady, token_for};

fn serving(services: Value) -> String {
    json!({"resources": [{"id": "app", "type": "container", "image": "i", "services": services}]})
        .to_string()
}

/// Waits until the wiki has one instance, and returns it.
async fn only_instance(
    client: &Client,
    node_id: &str,
    is_passing: bool,
) -> muster_client::Instance {
    eventually("the instance", async || {
        let page = client.read(query::Service::named("wiki").including_critical()).await.unwrap();
        match &page.value.instances[..] {
            [row] if row.node_id == node_id && row.failure.is_empty() == is_passing => {
                Ok(row.clone())
            }
            other => Err(other.to_vec()),
        }
    })
    .await
}

#[tokio::test]
async fn a_service_follows_its_check_outlasts_a_restart_and_moves_with_its_module() {
    let mut cluster = steady(1).await;
    let client = cluster.client();
    let address = cluster.ports.take();
    let backend = Backend::start(&address, "wiki").await;
    let hosts = ["a", "b"].map(|name| Host::new(&cluster, name));
    let [first, _second] = hosts.each_ref().map(|host| host.start_agent(&cluster, &[]));
    let a = node_is(&client, "a", NodeStatus::Ready).await.id;
    let b = node_is(&client, "b", NodeStatus::Ready).await.id;
    let check = json!({"http": format!("http://{address}/"), "interval": "100ms"});
    let services =
        json!([{"name": "wiki", "port": backend.port, "check": check}, {"name": "unchecked"}]);
    client.put_module(ModuleSpec::new("docs", serving(services))).await.unwrap();
    client.assign_module(AssignmentSpec::new(&a, "docs")).await.unwrap();
    assert_eq!(only_instance(&client, &a, true).await.job_id, "docs");
    // Nothing vouches for the other service, since no container runs.
    shows(&client, &["wiki"]).await;
    backend.answer_with(500);
    only_instance(&client, &a, false).await;
    backend.answer_with(200);
    let before = only_instance(&client, &a, true).await;

    first.stop().await;
    let first = hosts[0].start_agent(&cluster, &[]);
    first.says(1, "a check passes").await;
    assert_eq!(only_instance(&client, &a, true).await, before);

    client.assign_module(AssignmentSpec::new(&b, "docs")).await.unwrap();
    client.unassign_module(&a, "docs").await.unwrap();
    only_instance(&client, &b, true).await;
    let status = eventually("the status", async || {
        let all = cluster[0].get("/v1/assignments").send().await.json();
        require(all[0]["Status"].clone(), |status| status["State"] == "held-up")
    })
    .await;
    assert_eq!(status["Reason"], "the agent runs without --apply");
}

#[tokio::test]
async fn an_agent_follows_a_hundred_modules_and_refuses_those_beyond_its_limit() {
    let cluster = steady(1).await;
    let client = cluster.client();
    let _agent = Host::new(&cluster, "a").start_agent(&cluster, &[]);
    let id = node_is(&client, "a", NodeStatus::Ready).await.id;
    let deploy = async |at: usize| {
        let name = format!("m{at:03}");
        let services = (0..5).map(|port| json!({"name": name, "port": port})).collect();
        client.put_module(ModuleSpec::new(&name, serving(services))).await.unwrap();
        client.assign_module(AssignmentSpec::new(&id, name)).await.unwrap();
    };
    futures::future::join_all((0..103).map(deploy)).await;
    eventually("every instance and status", async || {
        let rows = query::Instances::in_namespace("*").of_node(&id).including_critical();
        let rows = client.read(rows).await.unwrap().value.len();
        let all = client.read(query::Assignments::all()).await.unwrap().value;
        let statuses = all.into_iter().filter_map(|own| own.status);
        let held: Vec<_> = statuses.filter(|own| own.state() == ModuleState::HeldUp).collect();
        let refused = held.iter().filter(|own| own.reason.contains("more than 512")).count();
        require((rows, held.len(), refused), |counts| *counts == (510, 103, 1))
    })
    .await;
}

#[tokio::test]
async fn a_wait_ends_once_the_node_has_reported_on_the_latest_change() {
    let cluster = steady(1).await;
    let client = cluster.client();
    client.register_node(NodeSpec::new("n").id("n").secret("n").contract(6)).await.unwrap();
    let wait =
        async |limit| cluster.cli(&["module", "status", "m", "--wait", limit]).await.status.code();
    assert_eq!(wait("60s").await, Some(3));
    client.put_module(ModuleSpec::new("m", "{}")).await.unwrap();
    let report = async |index: u64, state: &str| {
        let status = json!({"State": state, "Revision": 1});
        let report =
            json!({"Module": "m", "Revision": 1, "AssignmentIndex": index, "Status": status});
        cluster[0]
            .put("/v1/node/n/modules/status")
            .token("n")
            .json(json!({"Reports": [report]}))
            .send()
            .await
    };
    let assigned = client.assign_module(AssignmentSpec::new("n", "m")).await.unwrap().index;
    report(assigned, "fine").await.assert_error(400, "invalid", "no state of a module");
    assert_eq!(tokio::join!(wait("60s"), report(assigned, "running")).0, Some(0));
    let restarted = client.restart_module("n", "m").await.unwrap();
    assert_eq!(wait("200ms").await, Some(4));
    report(restarted, "running").await;
    assert_eq!(wait("60s").await, Some(0));
}

#[tokio::test]
async fn an_author_needs_the_right_to_each_service_however_it_is_spelled() {
    let (_cluster, admin) = guarded(cluster(1)).await;
    let rules = "module m { policy = write } service wiki { policy = write }";
    let author = admin.with_token(&token_for(&admin, "author", rules).await);
    author.put_module(ModuleSpec::new("m", serving(json!([{"name": "wiki"}])))).await.unwrap();
    for services in [json!([{"name": "bank"}]), json!({"name": "bank", "port": "80"})] {
        let refusal = author.put_module(ModuleSpec::new("m", serving(services))).await.unwrap_err();
        assert_eq!(refusal.reason(), Reason::Denied);
    }
}

#[tokio::test]
async fn a_cluster_at_version_0_1_takes_new_spellings_but_no_new_key() {
    let cluster = cluster(1).flag("--compat-version", "0.1.0").start().await;
    let client = cluster.client();
    client.register_node(NodeSpec::new("n").id("n").contract(6)).await.unwrap();
    let listed =
        json!({"resources": [{"id": "c", "type": "container", "image": "i", "env": ["A=b"]}]});
    client.put_module(ModuleSpec::new("m", listed.to_string())).await.unwrap();
    let settings = json!({"containers": {"c": {"env": {"A": "c"}}}}).to_string();
    for refusal in [
        client.put_module(ModuleSpec::new("m", serving(json!({"name": "s"})))).await.map(drop),
        client.put_module(ModuleSpec::new("m", "{}").dry_run()).await.map(drop),
        client.assign_module(AssignmentSpec::new("n", "m").settings(settings)).await.map(drop),
        client.restart_module("n", "m").await.map(drop),
    ] {
        assert_eq!(refusal.unwrap_err().reason(), Reason::VersionGate);
    }
}
