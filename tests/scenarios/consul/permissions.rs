//! The table of callers and operations for Consul's API, on a follower and on an agent.

use muster_client::{InitializerRule, InitializerSpec};
use muster_harness::{ConsulApi, Signal};
use serde_json::{Value, json};

use super::{Agent, cluster, comes_to};
use crate::{ADMIN, guarded, token_for};

/// Besides these, the callers are `admin`, `anonymous`, and `stranger`, whose secret is nobody's.
const POLICIES: [(&str, &str); 8] = [
    ("reader", "namespace default { policy = read }"),
    ("web", "service web { policy = write }"),
    ("db", "service db { policy = write }"),
    ("hosts", "node { policy = write }"),
    ("watcher", "agent { policy = read }"),
    ("author", "key_prefix \"app/\" { policy = write }"),
    ("viewer", "key_prefix \"\" { policy = read } session_prefix \"\" { policy = read }"),
    ("locker", "session host1 { policy = write }"),
];
const EVERYONE: &str = "reader web db hosts watcher author viewer locker anonymous stranger";

/// A route, its body, who may use it beside `admin`, and words that only those see.
///
/// With such words, the others get an answer without them, and only a stranger is denied.
type Row = (&'static str, Value, &'static str, &'static str);

#[rustfmt::skip]
fn of_the_cluster() -> Vec<Row> {
    let none = || Value::Null;
    let on_ext = |service: &str, id: &str| json!({"Node": "ext", "Address": "10.0.0.1", "Service": {"Service": service, "ID": id}});
    vec![
        ("GET status/leader", none(), EVERYONE, ""),
        ("GET status/peers", none(), EVERYONE, ""),
        ("GET catalog/datacenters", none(), EVERYONE, ""),
        ("GET agent/self", none(), "watcher", ""),
        ("GET agent/members", none(), "hosts", ""),
        ("GET catalog/services", none(), "reader web", "web"),
        ("GET catalog/services?filter=ServicePort==0", none(), "reader web", "web"),
        ("GET catalog/service/web", none(), "reader web", "web"),
        ("GET catalog/service/web?cached", none(), "reader web", "web"),
        ("GET health/service/web?index=1", none(), "reader web", "web"),
        ("GET health/service/web", none(), "", "host1"),
        ("GET health/checks/web", none(), "reader web", "service:web"),
        ("GET health/state/any", none(), "reader web", "service:web"),
        ("GET catalog/nodes", none(), "hosts", "host1"),
        ("GET catalog/node/host1", none(), "hosts", "host1"),
        ("GET catalog/node-services/host1", none(), "", "web"),
        ("GET health/node/host1", none(), "hosts", "serfHealth"),
        ("PUT catalog/register", json!({"Node": "new", "Address": "10.0.0.2"}), "hosts", ""),
        ("PUT catalog/register", on_ext("web", "w"), "web", ""),
        ("PUT catalog/register", on_ext("web", "d"), "", ""),
        ("PUT catalog/register", json!({"Node": "ext", "Address": "10.0.0.1", "Check": {"Name": "c"}}), "hosts", ""),
        ("PUT catalog/deregister", json!({"Node": "ext", "ServiceID": "d"}), "db hosts", ""),
        ("PUT catalog/deregister", json!({"Node": "ext"}), "hosts", ""),
        ("PUT kv/app/a", none(), "author", ""),
        ("GET kv/app/a", none(), "author viewer", ""),
        ("GET kv/?keys&index=1", none(), "author viewer", ""),
        ("PUT txn", json!([{"KV": {"Verb": "get", "Key": "app/a"}}]), "author viewer", ""),
        ("PUT txn", json!([{"KV": {"Verb": "get-tree"}}]), "author viewer", "app/a"),
        ("DELETE kv/app/?recurse", none(), "author", ""),
        ("DELETE kv/?recurse", none(), "", ""),
        ("PUT session/create", json!({"Node": "host1"}), "locker", ""),
        ("PUT session/create", json!({"Node": "ext", "Checks": []}), "", ""),
        ("GET session/list", none(), "viewer locker", ""),
        ("GET session/info/absent", none(), "viewer locker", ""),
        ("PUT session/destroy/absent", none(), "locker", ""),
    ]
}

#[rustfmt::skip]
fn of_an_agent() -> Vec<Row> {
    let none = || Value::Null;
    vec![
        ("GET agent/services", none(), "reader web", "web"),
        ("GET agent/checks", none(), "reader web", "service:web"),
        ("GET agent/checks", none(), "hosts", "disk"),
        ("GET agent/service/web", none(), "reader web", ""),
        ("GET agent/health/service/id/web", none(), "reader web", ""),
        ("GET agent/health/service/name/web", none(), "reader web", ""),
        ("PUT agent/service/register", json!({"Name": "db"}), "db", ""),
        ("PUT agent/service/register", json!({"Name": "db", "ID": "web"}), "", ""),
        ("PUT agent/service/register", json!({"Name": "db", "Check": {"CheckID": "disk", "TTL": "1h"}}), "", ""),
        ("PUT agent/check/register", json!({"Name": "more", "ServiceID": "web", "TTL": "1h"}), "web", ""),
        ("PUT agent/check/register", json!({"Name": "disk", "TTL": "1h"}), "hosts", ""),
        ("PUT agent/check/pass/service:web", none(), "web", ""),
        ("PUT agent/check/update/disk", json!({"Status": "passing"}), "hosts", ""),
        ("PUT agent/service/maintenance/web?enable=false", none(), "web", ""),
        ("PUT agent/maintenance?enable=false", none(), "hosts", ""),
        ("PUT agent/check/deregister/disk", none(), "hosts", ""),
        ("PUT agent/service/deregister/web", none(), "web", ""),
    ]
}

async fn restock(agent: &ConsulApi) {
    let check = json!({"Name": "disk", "TTL": "1h", "Status": "passing"});
    let own = json!({"Name": "web", "Check": {"TTL": "1h", "Status": "passing"}});
    let external =
        json!({"Node": "ext", "Address": "10.0.0.1", "Service": {"Service": "db", "ID": "d"}});
    for (path, body) in [
        ("agent/service/register", own),
        ("agent/check/register", check),
        ("catalog/register", external),
    ] {
        agent.write(&format!("{path}?token={ADMIN}"), body).await;
    }
}

#[tokio::test]
async fn each_caller_may_do_just_what_the_table_says() {
    let (mut cluster, admin) = guarded(cluster(3)).await;
    std::fs::write(cluster.dir().join("token"), ADMIN).unwrap();
    let agent = Agent::start(&mut cluster, &["--token-file", "token"]).await;
    let mut callers = Vec::from(
        [("admin", ADMIN), ("anonymous", ""), ("stranger", "guess")]
            .map(|(name, secret)| (name, secret.to_owned())),
    );
    for (name, rules) in POLICIES {
        callers.push((name, token_for(&admin, name, rules).await));
    }
    restock(&agent.api).await;
    comes_to(
        &agent.api,
        &format!("health/checks/web?token={ADMIN}"),
        "/Status",
        json!(["passing"]),
    )
    .await;
    let follower = &cluster[cluster.follower().await].consul;
    for (api, rows) in
        [(follower, of_the_cluster()), (&agent.api, of_the_cluster()), (&agent.api, of_an_agent())]
    {
        for (route, body, allowed, words) in rows {
            let (method, path) = route.split_once(' ').unwrap();
            for (caller, secret) in &callers {
                let is_allowed =
                    *caller == "admin" || allowed.split(' ').any(|name| name == *caller);
                let reply = api
                    .request(method, path)
                    .header("X-Consul-Token", secret)
                    .json(body.clone())
                    .send()
                    .await;
                let is_right = if is_allowed || !words.is_empty() && *caller != "stranger" {
                    reply.status == 200 && reply.text().contains(words) == is_allowed
                } else {
                    (reply.status, reply.text()) == (403, "Permission denied")
                };
                assert!(is_right, "{caller}: {route} {body} at {}: {reply:?}", api.0);
                if is_allowed && method == "PUT" {
                    restock(&agent.api).await;
                }
            }
        }
    }
}

#[tokio::test]
async fn a_decision_outlasts_an_outage_and_not_its_token() {
    let (mut cluster, admin) = guarded(cluster(1)).await;
    std::fs::write(cluster.dir().join("token"), ADMIN).unwrap();
    let agent = Agent::start(&mut cluster, &["--token-file", "token"]).await;
    let web = token_for(&admin, "web", "service web { policy = write }").await;
    restock(&agent.api).await;
    let pass = async |token: &str| {
        let request = agent.api.put("agent/check/pass/service:web");
        request.header("Authorization", &format!("Bearer {token}")).send().await.status
    };
    assert_eq!((pass(&web).await, pass("").await), (200, 403));
    cluster[0].signal(Signal::STOP);
    assert_eq!(tokio::join!(pass(&web), pass(""), pass("unknown")), (200, 403, 500));
    cluster[0].signal(Signal::CONT);
    admin.delete_policy("web").await.unwrap();
    assert_eq!(pass(&web).await, 403);
    assert!(!agent.program.unwrap().log().contains(&web));
}

#[tokio::test]
async fn a_right_covers_neither_another_namespace_nor_anothers_held_instance() {
    let (mut cluster, admin) = guarded(cluster(1)).await;
    std::fs::write(cluster.dir().join("token"), ADMIN).unwrap();
    let mut agent = Agent::plan(&mut cluster, &["--token-file", "token"]);
    agent.host.configure(
        "service = [{ name = 'web', namespace = 'prod', check = [{ id = 'beat', ttl = '1h' }] }]",
    );
    agent.restart(&cluster).await;
    let web = token_for(&admin, "web", "service web { policy = write }").await;
    let prod = token_for(&admin, "prod", "namespace prod { service web { policy = write } }").await;
    let pass = async |token| {
        agent.api.put(&format!("agent/check/pass/beat?token={token}")).send().await.status
    };
    assert_eq!((pass(&web).await, pass(&prod).await), (403, 200));

    admin.put_initializer(InitializerSpec::new("gate").rule(InitializerRule::any())).await.unwrap();
    let at = |port| json!({"Node": "ext", "Address": "10.0.0.1", "Service": {"Service": "web", "Port": port}});
    agent.api.write(&format!("catalog/register?token={ADMIN}"), at(80)).await;
    assert_eq!(agent.api.read(&format!("catalog/service/web?token={ADMIN}")).await, json!([]));
    assert_eq!(
        agent.api.put(&format!("catalog/register?token={web}")).json(at(81)).send().await.status,
        403
    );
}
