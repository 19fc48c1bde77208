//! Blocking reads, and an agent's cache.

use futures::future::join_all;
use muster_harness::{Cluster, ConsulApi, Reply, eventually, require};
use serde_json::json;
use tokio::task::JoinHandle;

use super::{Agent, cluster, comes_to, picked};
use crate::host_dns::metric;
use crate::{ADMIN, guarded, token_for};

async fn register(api: &ConsulApi, service: &str, id: &str, tag: &str) {
    let service = json!({"Service": service, "ID": id, "Tags": [tag]});
    let path = format!("catalog/register?token={ADMIN}");
    api.write(&path, json!({"Node": id, "ID": id, "Address": "10.0.0.1", "Service": service}))
        .await;
}

/// `path` has a query.
fn watch(api: &ConsulApi, path: &str, index: u64) -> JoinHandle<Reply> {
    tokio::spawn(api.get(&format!("{path}&index={index}")).send())
}

async fn has_waiters(cluster: &Cluster, count: f64) {
    eventually(&format!("{count} waiters"), async || {
        require(metric(cluster, "muster_waiters").await, |seen| *seen == count)
    })
    .await;
}

#[tokio::test]
async fn a_watcher_wakes_only_for_what_it_asked_about() {
    let mut cluster = cluster(1).start().await;
    let agent = Agent::start(&mut cluster, &[]).await;
    let server = &cluster[0].consul;
    for (api, tag) in [(server, "blue"), (&agent.api, "green")] {
        let path = format!("health/service/web?tag={tag}");
        let watcher = watch(api, &path, api.get(&path).send().await.consul_index());
        for (service, id) in [("db", "db"), ("web", "other")] {
            register(server, service, &format!("{id}-{tag}"), "red").await;
            // This read waits out a change, which gives a wrong wake-up the time to come.
            let index = api.get(&path).send().await.consul_index();
            watch(api, &format!("{path}&wait=200ms"), index).await.unwrap();
            assert!(!watcher.is_finished(), "{tag} woke for {id}");
        }
        register(server, "web", tag, tag).await;
        assert_eq!(picked(&watcher.await.unwrap().json(), "/Service/ID"), json!([tag]));
    }
}

#[tokio::test]
async fn a_nodes_check_wakes_the_watchers_of_its_services() {
    let cluster = cluster(1).start().await;
    let api = &cluster[0].consul;
    register(api, "web", "a", "red").await;
    let path = "health/service/web?";
    for status in ["passing", "warning", "critical"] {
        let watcher = watch(api, path, api.get(path).send().await.consul_index());
        let check = json!({"Name": "disk", "Status": status});
        api.write("catalog/register", json!({"Node": "a", "SkipNodeUpdate": true, "Check": check}))
            .await;
        assert_eq!(picked(&watcher.await.unwrap().json(), "/Checks/0/Status"), json!([status]));
    }
}

#[tokio::test]
async fn callers_with_the_same_rights_share_one_watch() {
    let (mut cluster, admin) = guarded(cluster(1)).await;
    std::fs::write(cluster.dir().join("token"), ADMIN).unwrap();
    let agent = Agent::start(&mut cluster, &["--token-file", "token"]).await;
    let reader = token_for(&admin, "reader", "service web { policy = read }").await;
    let blind = token_for(&admin, "blind", "service db { policy = read }").await;
    register(&agent.api, "web", "a", "red").await;
    // The agent itself watches its declaration.
    has_waiters(&cluster, 1.0).await;

    let path = |token: &str| format!("health/service/web?token={token}");
    let index = agent.api.get(&path(&reader)).send().await.consul_index();
    let readers: Vec<_> = (0..200).map(|_| watch(&agent.api, &path(&reader), index)).collect();
    let other = watch(&agent.api, &format!("{}&wait=3s", path(&blind)), index);
    assert_eq!(other.await.unwrap().json(), json!([]));
    has_waiters(&cluster, 2.0).await;
    register(&agent.api, "web", "b", "red").await;
    for reply in join_all(readers).await {
        assert_eq!(picked(&reply.unwrap().json(), "/Service/ID"), json!(["a", "b"]));
    }
    has_waiters(&cluster, 1.0).await;

    let cached = format!("{}&cached", path(&reader));
    comes_to(&agent.api, &cached, "/Service/ID", json!(["a", "b"])).await;
    assert_eq!(agent.api.read(&format!("{}&cached", path(&blind))).await, json!([]));
    admin.delete_policy("reader").await.unwrap();
    comes_to(&agent.api, &cached, "/Service/ID", json!([])).await;
}

#[tokio::test]
async fn the_cache_costs_the_servers_nothing_and_outlasts_them() {
    let mut cluster = cluster(1).start().await;
    let agent = Agent::start(&mut cluster, &[]).await;
    let (api, path) = (&agent.api, "health/service/web?cached");
    assert_eq!(api.get(path).send().await.header("x-cache"), Some("MISS"));
    register(api, "web", "a", "red").await;
    comes_to(api, path, "/Service/ID", json!(["a"])).await;
    let reads = r#"muster_requests_total{operation="CatalogRead""#;
    let before = metric(&cluster, reads).await;
    for _ in 0..50 {
        let reply = api.get(path).send().await;
        assert_eq!((reply.header("x-cache"), reply.header("age")), (Some("HIT"), Some("0")));
    }
    assert!(before > 0.0 && metric(&cluster, reads).await == before);

    cluster[0].kill();
    eventually("an answer that has aged", async || {
        require(api.get(path).send().await, |reply| {
            reply.header("age").is_some_and(|age| age != "0")
        })
    })
    .await;
    let with = |control: &str| api.get(path).header("Cache-Control", control).send();
    let (strict, lenient) = tokio::join!(with("max-age=0"), with("max-age=0, stale-if-error=3600"));
    assert_eq!((strict.status, picked(&lenient.json(), "/Service/ID")), (500, json!(["a"])));
    cluster.start_all().await;
    register(&cluster[0].consul, "web", "b", "red").await;
    comes_to(api, path, "/Service/ID", json!(["a", "b"])).await;
}
