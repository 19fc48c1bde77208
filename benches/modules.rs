//! How long a declaration of 100 modules takes, and whom a change of one module wakes.
//!
//! `cargo bench --bench modules` fails at 5 ms or more. With `--smoke` it leaves the time unjudged.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::time::{Duration, Instant};

use futures::future::join_all;
use muster_client::{AssignmentSpec, ModuleSpec, NodeSpec};
use muster_harness::{Builder, Connection};
use serde_json::json;

const MODULES: usize = 100;
const LONGEST: Duration = Duration::from_millis(5);

fn manifest(image: &str) -> String {
    let app = json!({
        "id": "app", "type": "container", "image": image, "identity": {"user": "env:PUID", "group": "env:PGID"},
        "env": {"TZ": "UTC"}, "ports": ["8096"], "volumes": ["${dir:config}:/config", "${access:media}:/media"],
    });
    let media = json!({"id": "media", "path": "/storage/media", "mode": "read-write"});
    json!({"tools": {"runs_as": "backup"}, "accesses": [media], "resources": [{"id": "config", "type": "directory"}, app]}).to_string()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let is_smoke = std::env::args().any(|arg| arg == "--smoke");
    let (nodes, rounds) = if is_smoke { (MODULES, 3) } else { (10 * MODULES, 1001) };
    let cluster =
        Builder::new(env!("CARGO_BIN_EXE_muster"), 3).flag("--heartbeat-ttl", "1h").start().await;
    let client = cluster.client();
    let server = &cluster[cluster.follower().await];
    let register = async |id: &str| {
        client
            .register_node(NodeSpec::new(id).id(id).contract(5).account("backup", 34))
            .await
            .unwrap()
    };
    let assign = async |id: &str, module: usize| {
        client.assign_module(AssignmentSpec::new(id, format!("m{module}"))).await.unwrap()
    };
    register("full").await;
    for module in 0..MODULES {
        client.put_module(ModuleSpec::new(format!("m{module}"), manifest("films"))).await.unwrap();
        assign("full", module).await;
    }

    // Each follows a change, so that no answer comes from the cache.
    let mut connection = Connection::open(&server.http).await.unwrap();
    let mut times = Vec::new();
    for round in 0..rounds {
        client
            .put_module(ModuleSpec::new("m0", manifest(&format!("films:{round}"))))
            .await
            .unwrap();
        let began = Instant::now();
        let reply = connection.send(server.get("/v1/node/full/declaration")).await.unwrap();
        times.push(began.elapsed());
        assert_eq!(reply.json()["resources"].as_array().unwrap().len(), 3 * MODULES);
        assert!(reply.text().contains(&format!("\"films:{round}\"")));
    }
    times.sort();
    let median = times[rounds / 2];
    let slow = times[rounds * 99 / 100];
    println!(
        "a declaration of {MODULES} modules through a follower: median {median:.2?}, p99 {slow:.2?} of {rounds}"
    );

    let mut watchers = Vec::new();
    for node in 0..nodes {
        register(&format!("n{node}")).await;
        let seen = assign(&format!("n{node}"), node % MODULES).await.index;
        watchers.push((seen, format!("/v1/node/n{node}/declaration?index={seen}&wait=3s")));
    }
    let watch = async |(seen, path): &(u64, String)| {
        let began = Instant::now();
        server.get(path).send().await.index() > *seen || began.elapsed() < Duration::from_secs(3)
    };
    let change = async {
        // So that it finds them waiting. One that came later would return at once, and count alike.
        tokio::time::sleep(Duration::from_secs(1)).await;
        client.put_module(ModuleSpec::new("m7", manifest("changed"))).await.unwrap()
    };
    let (returned, _) = tokio::join!(join_all(watchers.iter().map(watch)), change);
    let woken: Vec<usize> = (0..nodes).filter(|&node| returned[node]).collect();
    println!(
        "changing a module of {} nodes woke {} of {nodes} watchers",
        nodes / MODULES,
        woken.len()
    );
    assert_eq!(woken, (7..nodes).step_by(MODULES).collect::<Vec<_>>());
    assert!(is_smoke || median < LONGEST);
}
