//! Keys and sessions through Consul's API, beyond the recorded cases.

use std::time::{Duration, Instant};

use muster_client::{KeyOperation, KeyVerb, query};
use muster_harness::{ConsulApi, Signal, eventually, require};
use serde_json::{Value, json};

use super::{Agent, cluster, comes_to};

async fn session(api: &ConsulApi, body: Value) -> String {
    api.put("session/create").json(body).settle().await.json()["ID"].as_str().unwrap().to_owned()
}

async fn acquires(api: &ConsulApi, key: &str, session: &str) -> bool {
    api.put(&format!("kv/{key}?acquire={session}")).send().await.json() == true
}

#[tokio::test]
async fn a_session_ends_with_its_check_or_its_node_and_with_no_other() {
    let mut cluster = cluster(1).flag("--heartbeat-ttl", "3s").start().await;
    let agent = Agent::start(&mut cluster, &[]).await;
    let (api, server) = (&agent.api, &cluster[0].consul);
    let check = json!({"TTL": "1h", "Status": "passing"});
    api.write("agent/service/register", json!({"Name": "db", "Check": check})).await;
    comes_to(api, "health/checks/db", "/Status", json!(["passing"])).await;
    let of_service =
        json!({"NodeChecks": [], "ServiceChecks": [{"ID": "service:db"}], "Behavior": "delete"});
    assert!(acquires(api, "primary", &session(api, of_service.clone()).await).await);
    session(api, json!({"Name": "alive", "LockDelay": 2})).await;
    let lasting = session(api, json!({"Name": "lasting", "checks": []})).await;

    api.write("agent/check/warn/service:db", Value::Null).await;
    comes_to(api, "health/checks/db", "/Status", json!(["warning"])).await;
    let held = api.get("kv/primary").send().await;
    api.write("agent/check/fail/service:db", Value::Null).await;
    let woken =
        api.get(&format!("kv/primary?consistent&index={}", held.consul_index())).send().await;
    assert_eq!((held.status, woken.status), (200, 404));
    api.put("session/create")
        .json(of_service)
        .send()
        .await
        .assert_refusal(500, "is critical or missing");

    agent.program.as_ref().unwrap().signal(Signal::STOP);
    comes_to(server, "session/node/host1", "/ID", json!([lasting])).await;
    server.write("catalog/deregister", json!({"Node": "host1"})).await;
    assert_eq!(server.read("session/list").await, json!([]));
}

#[tokio::test]
async fn a_server_makes_sessions_for_itself_and_doubles_their_ttl() {
    let cluster = cluster(1).start().await;
    let api = &cluster[0].consul;
    let id = session(api, json!({"TTL": "10s", "LockDelay": "5m"})).await;
    let shown = &api.read(&format!("session/info/{id}")).await[0];
    assert_eq!((&shown["Node"], &shown["NodeChecks"]), (&json!("s0"), &json!([])));
    let own = cluster.client().read(query::Session::with_id(&id)).await.unwrap().value.unwrap();
    assert_eq!((own.ttl_ms, own.lock_delay_ms), (20_000, 60_000));
    assert!(acquires(api, "a%20b/%C3%A9", &id).await);
    let entry = &api.read("kv/?recurse").await[0];
    assert_eq!((&entry["Key"], &entry["Fence"]), (&json!("a b/é"), &entry["ModifyIndex"]));

    let create = |body| api.put("session/create").json(body);
    let set = json!({"KV": {"Verb": "set", "Key": "k"}});
    for (request, status, words) in [
        (create(json!({"Node": "absent"})), 500, "there is no node"),
        (create(json!({"TTL": "25h"})), 500, "Invalid Session TTL"),
        (create(json!({"Behavior": "drop"})), 400, "neither release nor delete"),
        (create(json!({"LockDelai": "1s"})), 400, "LockDelay"),
        (api.put("kv/k?cas=0&acquire=x"), 400, "Conflicting flags"),
        (api.put("kv/k?cas="), 400, "cas"),
        (api.put("kv/k?acquire="), 400, "Session: is required"),
        (api.put("kv/k?flags=-1"), 400, "flags"),
        (api.put(&format!("kv/{}", "k".repeat(1025))), 400, "the limit is 1024"),
        (api.get("kv/"), 400, "Missing key name"),
        (api.request("DELETE", "kv/"), 400, "Key: is required"),
        (api.request("POST", "kv/k"), 405, "does not take"),
        (api.put("txn").json(json!([set, {"Node": {"Verb": "get"}}])), 400, "only keys"),
        (
            api.put("txn").json(json!([{"KV": {"Verb": "set", "Key": "k", "Value": "!"}}])),
            400,
            "base64",
        ),
        (api.put("txn").json(json!(vec![&set; 129])), 413, "the limit is 128"),
    ] {
        request.send().await.assert_refusal(status, words);
    }
    assert_eq!(api.read("kv/?keys").await, json!(["a b/é"]));
    api.write(&format!("kv/k?flags={}", u64::MAX), Value::Null).await;
    assert_eq!(api.read("kv/k").await[0]["Flags"], u64::MAX);
}

#[tokio::test]
async fn an_election_shortens_no_lock_delay() {
    let mut cluster = crate::cluster(3).with_consul().start().await;
    let leader = cluster.leader().await;
    let api = cluster[(leader + 1) % 3].consul.clone();
    let first = session(&api, json!({"LockDelay": "4s"})).await;
    let second = session(&api, Value::Null).await;
    assert!(acquires(&api, "k", &first).await);
    let began = Instant::now();
    api.write(&format!("session/destroy/{first}"), Value::Null).await;
    cluster[leader].kill();
    eventually("the lock", async || {
        require(api.put(&format!("kv/k?acquire={second}")).send().await, |own| own.text() == "true")
    })
    .await;
    assert!(began.elapsed() >= Duration::from_secs(4));
}

#[tokio::test]
async fn a_watcher_of_a_large_prefix_sleeps_through_changes_beside_it() {
    let mut cluster = cluster(1).start().await;
    let agent = Agent::start(&mut cluster, &[]).await;
    let client = cluster.client();
    for batch in 0..200 {
        let set = |at| KeyOperation::new(KeyVerb::Set, format!("big/{batch}/{at}")).with_value("v");
        client.transact((0..100).map(set)).await.unwrap();
    }
    let path = "kv/big/?keys&separator=/";
    let first = agent.api.get(path).send().await;
    assert_eq!(first.json().as_array().unwrap().len(), 200);
    let index = first.consul_index();
    let watching = tokio::spawn(agent.api.get(&format!("{path}&index={index}")).send());
    client.put_key("bigger", "x").await.unwrap();
    client.delete_key("bigger").await.unwrap();
    assert_eq!(
        agent.api.get(&format!("{path}&index={index}&wait=100ms")).send().await.consul_index(),
        index
    );
    let deleted = client.delete_keys("big/7/").await.unwrap();
    let woken = watching.await.unwrap();
    assert_eq!((woken.consul_index(), woken.json().as_array().unwrap().len()), (deleted, 199));
}
