//! What 100 initializers that match nothing cost a writer.
//!
//! `cargo bench --bench initializers` fails at 5% or more. With `--smoke` it only shows that it runs.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::future::join_all;
use muster_client::{InitializerRule, InitializerSpec, ObjectKind};
use muster_harness::{Builder, Connection, Server};
use serde_json::json;

const INITIALIZERS: usize = 100;
const WRITERS: usize = 256;
const MOST_COST: f64 = 0.05;

/// A quarter each miss by name, by namespace, by kind, and only at the end of the name.
fn near_miss(at: usize) -> InitializerRule {
    let services = InitializerRule::any().kind(ObjectKind::Service);
    match at % 4 {
        0 => services.namespace("*").name(format!("web-team{at}")).name("web-old-*"),
        1 => services.namespace(format!("team-{at}")).name("*"),
        2 => InitializerRule::any().kind(ObjectKind::Module),
        _ => services.name(format!("*-canary{at}")),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let is_smoke = std::env::args().any(|arg| arg == "--smoke");
    let (rounds, phase) =
        if is_smoke { (1, Duration::from_millis(200)) } else { (101, Duration::from_millis(300)) };
    let cluster = Builder::new(env!("CARGO_BIN_EXE_muster"), 3)
        .flag("--election-timeout", "3s")
        .start()
        .await;
    let client = cluster.client();
    let leader = &cluster[cluster.leader().await];
    let next_id = Cell::new(0);
    let mut ratios = Vec::new();
    // The table grows, so the two take turns at coming first.
    for round in 0..rounds {
        let mut rates = [0.0; 2];
        for has_them in [round % 2, 1 - round % 2] {
            let names = (0..INITIALIZERS * has_them).map(|at| (at, format!("i{at}")));
            let put = async |(at, name)| {
                client
                    .put_initializer(InitializerSpec::new(name).rule(near_miss(at)))
                    .await
                    .unwrap()
            };
            join_all(names.clone().map(put)).await;
            rates[has_them] = creations_per_second(leader, &next_id, phase).await;
            join_all(names.map(async |(_, name)| client.delete_initializer(&name).await.unwrap()))
                .await;
        }
        ratios.push((rates[1] / rates[0], rates[0]));
    }
    ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (ratio, without) = ratios[rounds / 2];
    let least = ratios[0].0;
    let most = ratios[rounds - 1].0;
    println!(
        "new instances/s with {INITIALIZERS} initializers, to {without:.0} without: {ratio:.3} ({least:.3}-{most:.3}), the median of {rounds} rounds"
    );
    assert!(is_smoke || ratio > 1.0 - MOST_COST);
}

/// Each write makes an instance, since only then are rules consulted.
async fn creations_per_second(leader: &Server, next_id: &Cell<u64>, phase: Duration) -> f64 {
    let connections = join_all((0..WRITERS).map(|_| Connection::open(&leader.http))).await;
    let began = Instant::now();
    let first = next_id.get();
    let writer = async |connection: std::io::Result<Connection>| {
        let mut connection = connection.unwrap();
        while began.elapsed() < phase {
            let id = next_id.replace(next_id.get() + 1);
            let row = json!({"ServiceName": format!("web-{}", id % 100), "ID": id.to_string(), "Address": "10.0.0.1", "Port": 80});
            let reply = connection
                .send(leader.put("/v1/services").json(json!({"Services": [row]})))
                .await
                .unwrap();
            assert_eq!(reply.json().get("Held"), None);
        }
    };
    join_all(connections.into_iter().map(writer)).await;
    (next_id.get() - first) as f64 / began.elapsed().as_secs_f64()
}
