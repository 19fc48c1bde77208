//! Registration with an agent.

use futures::{StreamExt, stream};
use muster_client::query;
use muster_harness::{Backend, Signal};
use serde_json::{Value, json};

use super::{Agent, cluster, comes_to, picked};
use crate::shows;

fn with_ttl(name: &str, ttl: &str) -> Value {
    json!({"Name": name, "Port": 80, "Check": {"TTL": ttl}})
}

#[tokio::test]
async fn all_of_it_survives_a_kill_and_is_repaired() {
    let mut cluster = cluster(1).start().await;
    let mut agent = Agent::start(&mut cluster, &[]).await;
    let api = agent.api.clone();
    for name in ["api", "gone", "web"] {
        api.write("agent/service/register", with_ttl(name, "1h")).await;
    }
    api.write("agent/check/register", json!({"Name": "disk", "TTL": "1h"})).await;
    for path in [
        "check/pass/disk",
        "check/pass/service:api",
        "check/warn/service:web?note=first",
        "check/warn/service:web?note=slow",
        "service/maintenance/api?enable=true&reason=deploy",
        "service/deregister/gone",
    ] {
        api.write(&format!("agent/{path}"), Value::Null).await;
    }
    let before = (api.read("agent/services").await, api.read("agent/checks").await);
    assert_eq!(picked(&before.1, "/Status"), json!(["critical", "passing", "passing", "warning"]));
    assert_eq!(before.1["service:web"]["Output"], "slow");

    agent.restart(&cluster).await;
    assert_eq!((api.read("agent/services").await, api.read("agent/checks").await), before);
    // A new start compares at once, where a running agent waits for its next heartbeat.
    cluster[0].consul.write("catalog/deregister", json!({"Node": "host1"})).await;
    agent.restart(&cluster).await;
    shows(&cluster.client(), &["web"]).await;
    let statuses = json!(["passing", "passing", "passing", "critical", "warning"]);
    comes_to(&api, "health/node/host1", "/Status", statuses).await;

    agent.program = None;
    std::fs::write(agent.host.data_dir.join("registered.json"), "{\"regist").unwrap();
    let mut damaged = agent.host.start_agent(&cluster, &["--consul-addr", &api.0]);
    assert!(
        !damaged.exit().await.success() && damaged.log().contains("registered.json is damaged")
    );
}

#[tokio::test]
async fn a_row_that_is_deleted_in_the_cluster_returns() {
    let mut cluster = cluster(1).flag("--heartbeat-ttl", "3s").start().await;
    let agent = Agent::start(&mut cluster, &[]).await;
    agent.api.write("agent/service/register", json!({"ID": "a/b c:1", "Name": "web"})).await;
    comes_to(&agent.api, "catalog/service/web", "/ServiceID", json!(["a/b c:1"])).await;
    let created = agent.api.read("catalog/service/web").await[0]["CreateIndex"].as_u64();
    agent.api.write("catalog/deregister", json!({"Node": "host1", "ServiceID": "a/b c:1"})).await;
    comes_to(&agent.api, "catalog/service/web", "/ServiceID", json!(["a/b c:1"])).await;
    assert!(agent.api.read("catalog/service/web").await[0]["CreateIndex"].as_u64() > created);
    agent.api.write("agent/service/deregister/a/b%20c:1", Value::Null).await;
    shows(&cluster.client(), &[]).await;
}

#[tokio::test]
async fn a_ttl_runs_out_and_stays_so_through_a_restart() {
    let mut cluster = cluster(1).start().await;
    let mut agent = Agent::plan(&mut cluster, &[]);
    agent
        .host
        .configure("[[service]]\nname = 'job'\nport = 1\ncheck = [{ id = 'beat', ttl = '1h' }]");
    agent.restart(&cluster).await;
    let (api, client) = (agent.api.clone(), cluster.client());
    api.write("agent/check/pass/beat", Value::Null).await;
    shows(&client, &["job"]).await;
    api.put("agent/check/deregister/beat").send().await.assert_refusal(400, "comes from a file");

    api.write("agent/service/register", with_ttl("web", "1s")).await;
    api.write("agent/check/pass/service:web", Value::Null).await;
    let expired = json!(["check \"service:web\" was not renewed within 1s"]);
    comes_to(&api, "health/checks/web", "/Output", expired).await;
    // Any write saves the states of all TTL checks.
    api.write("agent/service/register", with_ttl("web", "1h")).await;
    agent.restart(&cluster).await;
    assert_eq!(picked(&api.read("agent/checks").await, "/Status"), json!(["passing", "critical"]));
    api.write("agent/check/fail/beat?note=stuck", Value::Null).await;
    shows(&client, &[]).await;
    let failed =
        client.read(query::Service::named("job").including_critical()).await.unwrap().value;
    assert_eq!(failed.instances[0].failure, "check \"beat\" is critical: stuck");
}

#[tokio::test]
async fn checks_and_maintenance_count_in_musters_own_answers() {
    let mut cluster = cluster(1).start().await;
    let backend = Backend::start(&cluster.ports.take(), "fine").await;
    let mut agent = Agent::plan(&mut cluster, &[]);
    agent.host.configure("[[service]]\nname = 'db'\nid = 'db-1'\nport = 1");
    agent.restart(&cluster).await;
    let (api, client) = (&agent.api, cluster.client());
    let check = json!({"HTTP": format!("http://127.0.0.1:{}/", backend.port), "Interval": "100ms"});
    api.write("agent/service/register", json!({"Name": "web", "Check": check})).await;
    for (answer, status, code) in [
        (204, "passing", 200),
        (429, "warning", 429),
        (500, "critical", 503),
        (200, "passing", 200),
    ] {
        backend.answer_with(answer);
        comes_to(api, "health/checks/web", "/Status", json!([status])).await;
        let own = api.get("agent/health/service/name/web?format=text").send().await;
        assert_eq!((own.status, own.text()), (code, status));
    }
    let taken = api.put("agent/service/register").json(json!({"Name": "x", "ID": "db-1"}));
    taken.send().await.assert_refusal(400, "comes from a file");
    for (path, left) in [
        ("service/maintenance/db-1?enable=true", &["web"][..]),
        ("maintenance?enable=true", &[]),
        ("check/deregister/_service_maintenance:db-1", &[]),
        ("maintenance?enable=false", &["db", "web"]),
    ] {
        api.write(&format!("agent/{path}"), Value::Null).await;
        shows(&client, left).await;
    }
}

#[tokio::test]
async fn an_agent_takes_registrations_while_its_server_hangs() {
    let mut cluster = cluster(1).start().await;
    let mut agent = Agent::start(&mut cluster, &[]).await;
    agent.api.write("agent/service/register", with_ttl("web", "1h")).await;
    cluster[0].signal(Signal::STOP);
    agent.restart(&cluster).await;
    agent.api.write("agent/service/register", json!({"Name": "db"})).await;
    agent.api.write("agent/check/pass/service:web", Value::Null).await;
    cluster[0].signal(Signal::CONT);
    shows(&cluster.client(), &["db", "web"]).await;
}

#[tokio::test]
async fn an_agent_takes_a_thousand_services_and_no_more() {
    let mut cluster = cluster(1).start().await;
    let mut agent = Agent::plan(&mut cluster, &[]);
    agent.restart(&cluster).await;
    agent.program = None;
    let stored =
        (0..950).map(|at| (format!("old-{at}"), json!({"id": format!("old-{at}"), "name": "web"})));
    let file = json!({"registered": {"services": Value::from_iter(stored)}});
    std::fs::write(agent.host.data_dir.join("registered.json"), file.to_string()).unwrap();
    agent.restart(&cluster).await;
    let register = async |at| {
        let service = json!({"ID": format!("new-{at}"), "Name": "web"});
        agent.api.put("agent/service/register").json(service).send().await.status
    };
    let mut statuses: Vec<u16> =
        stream::iter(0..60).map(register).buffer_unordered(60).collect().await;
    statuses.sort();
    assert_eq!(statuses, [&[200; 50][..], &[400; 10]].concat());
    comes_to(&agent.api, "catalog/service/web", "/ServiceName", json!(vec!["web"; 1000])).await;
}

#[tokio::test]
async fn the_listener_stays_on_loopback_without_protection() {
    let mut cluster = cluster(1).start().await;
    let host = Agent::plan(&mut cluster, &[]).host;
    let open = cluster.ports.take().replace("127.0.0.1", "0.0.0.0");
    let mut agent = host.start_agent(&cluster, &["--consul-addr", &open]);
    assert!(
        !agent.exit().await.success() && agent.log().contains("--agent-host"),
        "{}",
        agent.log()
    );
    cluster[0].stop().await;
    cluster[0].consul.0 = open;
    cluster[0].start();
    cluster[0].failure().await;
    assert!(cluster[0].log().contains("error: --consul-addr 0.0.0.0"));
}

#[tokio::test]
async fn a_file_takes_over_the_id_of_a_registration_without_its_checks() {
    let mut cluster = cluster(1).start().await;
    let agent = Agent::start(&mut cluster, &[]).await;
    agent.api.write("agent/service/register", with_ttl("web", "1h")).await;
    std::fs::write(agent.host.config.join("web.hcl"), "service { name = web port = 81 }").unwrap();
    comes_to(&agent.api, "health/service/web?passing", "/Service/Port", json!([81])).await;
    assert_eq!(agent.api.read("agent/checks").await, json!({}));
}
