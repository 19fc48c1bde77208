//! Replays requests that were recorded against Nomad, on a follower.

use muster_harness::Server;
use serde_json::{Value, json};

use crate::{ADMIN, cluster, column, guarded, steady, token_for};

fn each(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

/// An answer may have more fields than the recording.
fn covers(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected
            .iter()
            .all(|(key, value)| actual.get(key).is_some_and(|found| covers(found, value))),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, e)| covers(a, e))
        }
        _ => actual == expected,
    }
}

fn recording() -> Value {
    serde_json::from_str(include_str!("../fixtures/nomad-cases.json")).unwrap()
}

async fn load(server: &Server, recording: &Value) {
    for name in each(&recording["namespaces"]) {
        server.put("/v1/namespace").token(ADMIN).json(json!({"Name": name})).send().await.json();
    }
    let nodes = each(&recording["nodes"]);
    for node in nodes {
        let answer = server.put("/v1/nodes").token(ADMIN).json(node.clone()).send().await.json();
        assert_eq!((&answer["ID"], &answer["SecretID"]), (&node["ID"], &node["SecretID"]));
    }
    for row in each(&recording["registrations"]) {
        let owner = nodes.iter().find(|node| node["ID"] == row["NodeID"]).unwrap();
        let request = server.put("/v1/services").header("X-Nomad-Token", text(&owner["SecretID"]));
        request.json(json!({"Services": [row]})).send().await.json();
    }
}

async fn assert_ports(server: &Server, query: &str, case: &Value) {
    let reply = server.get(&format!("/v1/service/web?{query}")).send().await;
    assert_eq!(
        reply.status,
        case["status"].as_u64().unwrap_or(200) as u16,
        "{case}: {}",
        reply.text()
    );
    if reply.status == 200 {
        assert_eq!(json!(column(&reply.json(), "Port")), case["ports"], "{case}");
    }
}

async fn replay(server: &Server, case: &Value) {
    let name = &case["name"];
    let headers = case["headers"].as_object().into_iter().flatten();
    let request = server.request(text(&case["method"]), text(&case["path"]));
    let reply = headers
        .fold(request, |request, (key, value)| request.header(key, text(value)))
        .send()
        .await;
    assert_eq!(json!(reply.status), case["status"], "{name}: {}", reply.text());
    if let Some(error) = case.get("error") {
        assert!(reply.text().starts_with(text(error)), "{name}: {}", reply.text());
    }
    if let Some(body) = case.get("body") {
        assert!(covers(&reply.json(), body), "{name}: {}", reply.text());
        assert_eq!(json!(reply.header("x-nomad-nexttoken")), case["next_token"], "{name}");
        assert_eq!(reply.header("x-nomad-knownleader"), Some("true"), "{name}");
        assert!(reply.index() >= 1 && reply.header("x-nomad-lastcontact").is_some(), "{name}");
    }
}

#[tokio::test]
async fn a_follower_answers_every_recorded_case() {
    let recording = recording();
    let cluster = steady(3).await;
    let follower = &cluster[cluster.follower().await];
    load(follower, &recording).await;
    for case in each(&recording["filters"]) {
        assert_ports(follower, &format!("filter={}", escaped(text(&case["filter"]))), case).await;
    }
    for case in each(&recording["choose"]) {
        assert_ports(follower, &format!("choose=7%7C{}", escaped(text(&case["key"]))), case).await;
    }
    for case in each(&recording["cases"]) {
        replay(follower, case).await;
    }
}

#[tokio::test]
async fn a_follower_answers_every_recorded_case_of_access_control() {
    let (recording, (cluster, admin)) = (recording(), guarded(cluster(3)).await);
    let follower = &cluster[cluster.follower().await];
    load(follower, &recording).await;
    let mut cases = recording["acl_cases"].to_string().replace("{management}", ADMIN);
    for (name, rules) in recording["acl_policies"].as_object().unwrap() {
        cases = cases.replace(
            &format!("{{{name}}}"),
            &token_for(&admin, &name.replace('_', "-"), text(rules)).await,
        );
    }
    for case in each(&serde_json::from_str(&cases).unwrap()) {
        replay(follower, case).await;
    }
}

#[tokio::test]
async fn every_server_describes_the_cluster_in_nomads_shapes() {
    let mut cluster = steady(3).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let addresses = json!(cluster.servers.iter().map(|server| &server.rpc).collect::<Vec<_>>());
    for server in &cluster.servers {
        assert_eq!(server.get("/v1/status/leader").send().await.json(), cluster[leader].rpc);
        assert_eq!(server.get("/v1/status/peers").send().await.json(), addresses);
        assert_eq!(server.get("/v1/regions").send().await.json(), json!(["global"]));
        assert_eq!(server.get("/v1/agent/self").send().await.json()["member"]["Name"], server.name);
        let servers = &server.get("/v1/operator/raft/configuration").send().await.json()["Servers"];
        assert_eq!(json!(column(servers, "Address")), addresses);
        assert_eq!(json!(column(servers, "Leader")), json!([0, 1, 2].map(|at| at == leader)));
        assert_eq!(column(servers, "Voter"), [true; 3]);
    }
    cluster[follower].kill();
    let members = &cluster[leader].get("/v1/agent/members").send().await.json()["Members"];
    let statuses = [0, 1, 2].map(|at| if at == follower { "failed" } else { "alive" });
    assert_eq!(column(members, "Status"), statuses);
    let (host, port) = (&members[leader]["Addr"], &members[leader]["Tags"]["port"]);
    assert_eq!(format!("{}:{}", text(host), text(port)), cluster[leader].rpc);
}
