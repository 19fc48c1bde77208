//! With 100 ms between two regions: how soon a change arrives, and what local requests pay.
//!
//! `cargo bench --bench regions` fails if a change takes 1 s, or if the secondary is a tenth slower
//! than a cluster that is alone. With `--smoke` it only shows that it runs.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::time::{Duration, Instant};

use muster_client::query;
use muster_harness::{Builder, Cluster, Connection, Link, Regions};
use serde_json::json;

const ONE_WAY: Duration = Duration::from_millis(100);
const LONGEST_ARRIVAL: Duration = Duration::from_secs(1);
const NOISE: f64 = 1.1;
const SECRET: &str = "ad000000-0000-4000-8000-000000000001";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let is_smoke = std::env::args().any(|arg| arg == "--smoke");
    let (changes, rounds) = if is_smoke { (1, 1) } else { (51, 101) };
    let builder = || {
        Builder::new(env!("CARGO_BIN_EXE_muster"), 3)
            .switch("--acl")
            .flag("--election-timeout", "3s")
    };
    let (regions, alone) = tokio::join!(Regions::start(builder(), builder()), builder().start());
    for cluster in [&regions.primary, &alone] {
        cluster.client().bootstrap(Some(SECRET)).await.unwrap();
    }
    regions.set_replication_token(SECRET);
    regions.set_link(Link { delay: ONE_WAY, ..Link::default() });
    let [east, west] =
        [&regions.primary, &regions.secondary].map(|region| region.client().with_token(SECRET));
    west.ensure_identity("first").await.unwrap();

    // One follows hard on another, which is the slow case: the secondary has yet to ask again.
    let mut watch = west.watch(query::Identities::all());
    let mut arrivals = Vec::new();
    let mut claims = Vec::new();
    for change in 0..changes {
        let began = Instant::now();
        east.ensure_identity(format!("east-{change}")).await.unwrap();
        while watch.next().await.unwrap().value.len() < change + 2 {}
        arrivals.push(began.elapsed());
    }
    for change in 0..changes {
        let began = Instant::now();
        west.ensure_identity(format!("west-{change}")).await.unwrap();
        claims.push(began.elapsed());
    }
    for (what, times) in
        [("a change arrives", &mut arrivals), ("a new name in the secondary", &mut claims)]
    {
        times.sort();
        println!(
            "{what}: median {:.0?}, slowest {:.0?} of {changes}",
            times[changes / 2],
            times[changes - 1]
        );
    }

    let mut ratios = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        let without = local_seconds(&alone, round).await;
        let with = local_seconds(&regions.secondary, round).await;
        (0..2).for_each(|at| ratios[at].push(with[at] / without[at]));
    }
    for (what, ratios) in ["write", "read"].into_iter().zip(&mut ratios) {
        ratios.sort_by(f64::total_cmp);
        println!(
            "a local {what} takes {:.3} times as long as in a cluster that is alone, the median of {rounds} rounds",
            ratios[rounds / 2]
        );
    }
    assert!(
        is_smoke
            || arrivals[changes - 1] < LONGEST_ARRIVAL
                && ratios.iter().all(|own| own[rounds / 2] < NOISE)
    );
}

/// What 50 writes take, one after another, and what 50 reads do.
async fn local_seconds(cluster: &Cluster, round: usize) -> [f64; 2] {
    let leader = &cluster[cluster.leader().await];
    let mut connection = Connection::open(&leader.http).await.unwrap();
    let mut seconds = [0.0; 2];
    for port in 0..50 {
        let row = json!({"Services": [{"ServiceName": "web", "ID": "w", "Port": port, "JobID": round.to_string()}]});
        for (at, request) in [leader.put("/v1/services").json(row), leader.get("/v1/service/web")]
            .into_iter()
            .enumerate()
        {
            let began = Instant::now();
            assert_eq!(connection.send(request.token(SECRET)).await.unwrap().status, 200);
            seconds[at] += began.elapsed().as_secs_f64();
        }
    }
    seconds
}
