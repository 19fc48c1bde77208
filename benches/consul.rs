//! Reads and registrations through Consul's API, beside the same through muster's own.
//!
//! `cargo bench --bench consul` fails if either is a fifth slower. With `--smoke` it only shows that it runs.
//!
//! Every instance of Consul's API has a node, so the target is set beside instances that have one too.
//! Those without a node cost less, and are measured without a target.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::future::{join_all, try_join_all};
use muster_client::NodeSpec;
use muster_harness::{Builder, Connection, Request};
use serde_json::{Value, json};

const CALLERS: usize = 64;
const INSTANCES: u32 = 10;
/// The registrations rewrite this many rows, so that the state does not grow.
const ROWS: u32 = 1000;
const LEAST_RATIO: f64 = 0.8;

/// Makes each next request.
type Load<'a> = &'a dyn Fn() -> Request;

fn on_own_node(service: &str, number: u32, port: u32) -> Value {
    json!({
        "Node": format!("{service}-{number}"), "Address": "10.0.0.1",
        "Service": {"Service": service, "Port": port, "Tags": ["a"]},
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let is_smoke = std::env::args().any(|arg| arg == "--smoke");
    let (rounds, phase) = if is_smoke { (1, 200) } else { (41, 500) };
    let phase = Duration::from_millis(phase);
    let builder = Builder::new(env!("CARGO_BIN_EXE_muster"), 3).flag("--heartbeat-ttl", "1h");
    let cluster = builder.with_consul().start().await;
    let leader = &cluster[cluster.leader().await];
    for number in 0..INSTANCES {
        let mut body = on_own_node("web", number, 80);
        body["Check"] = json!({"Name": "up", "ServiceID": "web", "Status": "passing"});
        leader.consul.write("catalog/register", body).await;
    }
    let client = leader.client();
    let register = |number| client.register_node(NodeSpec::new(format!("own-{number}")));
    let nodes = try_join_all((0..ROWS).map(register)).await.unwrap();
    let count = Cell::new(0);
    let next = || {
        count.set(count.get() + 1);
        (count.get() % ROWS, count.get() % 65_521)
    };
    let own_write = || {
        let (row, port) = next();
        let node = &nodes[row as usize];
        let row = json!({
            "ServiceName": "own", "ID": format!("own-{}", node.id), "NodeID": node.id,
            "Address": "10.0.0.1", "Port": port, "Tags": ["a"],
        });
        leader.put("/v1/services").token(&node.secret).json(json!({"Services": [row]}))
    };
    let nodeless_write = || {
        let (row, port) = next();
        let row = json!({"ServiceName": "nodeless", "ID": row.to_string(), "Address": "10.0.0.1", "Port": port, "Tags": ["a"]});
        leader.put("/v1/services").json(json!({"Services": [row]}))
    };
    let consul_write = || {
        let (row, port) = next();
        leader.consul.put("catalog/register").json(on_own_node("other", row, port))
    };
    let own_read = || leader.get("/v1/service/web");
    let consul_read = || leader.consul.get("health/service/web?passing");
    for read in [own_read(), consul_read()] {
        assert_eq!(read.send().await.json().as_array().unwrap().len(), INSTANCES as usize);
    }

    let kinds: [(&str, [Load; 2], Option<f64>); 3] = [
        ("reads/s", [&own_read, &consul_read], Some(LEAST_RATIO)),
        ("registrations/s", [&own_write, &consul_write], Some(LEAST_RATIO)),
        ("registrations/s, own ones without a node", [&nodeless_write, &consul_write], None),
    ];
    let mut is_met = true;
    for (kind, [own, consul], target) in kinds {
        let mut pairs = Vec::new();
        for _ in 0..rounds {
            pairs.push([
                rate(&leader.http, own, phase).await,
                rate(&leader.consul.0, consul, phase).await,
            ]);
        }
        let sorted = |of: fn(&[f64; 2]) -> f64| {
            let mut values: Vec<f64> = pairs.iter().map(of).collect();
            values.sort_by(f64::total_cmp);
            values
        };
        let ratios = sorted(|[own, consul]| consul / own);
        let middle = rounds / 2;
        println!(
            "{kind}: own API {:.0}, Consul's {:.0}; ratio {:.2} ({:.2}-{:.2}), the median of {rounds} alternating rounds",
            sorted(|pair| pair[0])[middle],
            sorted(|pair| pair[1])[middle],
            ratios[middle],
            ratios[0],
            ratios[rounds - 1],
        );
        is_met &= target.is_none_or(|least| ratios[middle] >= least);
    }
    assert!(is_smoke || is_met);
}

async fn rate(address: &str, request: Load<'_>, phase: Duration) -> f64 {
    let began = Instant::now();
    let caller = async |_| {
        let mut connection = Connection::open(address).await.unwrap();
        let mut answers = 0;
        while began.elapsed() < phase {
            assert_eq!(connection.send(request()).await.unwrap().status, 200);
            answers += 1;
        }
        answers
    };
    let answers: u32 = join_all((0..CALLERS).map(caller)).await.into_iter().sum();
    f64::from(answers) / began.elapsed().as_secs_f64()
}
