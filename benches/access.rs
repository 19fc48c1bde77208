//! What access control costs a reader, with 10,000 tokens in use.
//!
//! `cargo bench --bench access` fails if it is a tenth or more. With `--smoke` it only shows that it runs.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::{StreamExt, stream};
use muster_client::{PolicySpec, Registration, RoleSpec, ServiceIdentity, TokenSpec};
use muster_harness::{Builder, Cluster, Connection};

const READERS: usize = 64;
const TEAMS: usize = 100;
const MOST_COST: f64 = 0.1;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let is_smoke = std::env::args().any(|arg| arg == "--smoke");
    let (tokens, rounds, phase) = if is_smoke {
        (100, 1, Duration::from_millis(200))
    } else {
        (10_000, 151, Duration::from_millis(500))
    };
    let builder = || Builder::new(env!("CARGO_BIN_EXE_muster"), 3);
    let open = builder().start().await;
    let guarded = builder().switch("--acl").start().await;
    let admin =
        guarded.client().with_token(&guarded.client().bootstrap(None).await.unwrap().secret);
    for client in [&open.client(), &admin] {
        client
            .register((0..10).map(|at| {
                Registration::new("web", format!("web-{at}")).address("10.0.0.1").port(80)
            }))
            .await
            .unwrap();
    }
    for team in (0..TEAMS).map(|team| format!("team-{team}")) {
        let rules = format!(
            "namespace \"*\" {{ policy = read }} namespace \"{team}*\" {{ policy = write }} service_prefix {team} {{ policy = write }}"
        );
        admin.put_policy(PolicySpec::new(&team, rules)).await.unwrap();
        admin.put_role(RoleSpec::new(&team).policy(&team)).await.unwrap();
    }
    let issue = async |at: usize| {
        let spec = TokenSpec::client()
            .role(format!("team-{}", at % TEAMS))
            .policy(format!("team-{}", at / TEAMS % TEAMS));
        admin
            .create_token(spec.service_identity(ServiceIdentity::new(format!("app-{at}"))))
            .await
            .unwrap()
            .secret
    };
    let secrets: Vec<String> =
        stream::iter(0..tokens).map(issue).buffer_unordered(READERS).collect().await;

    let mut pairs = Vec::new();
    for _ in 0..rounds {
        pairs.push([
            reads_per_second(&open, &secrets, phase).await,
            reads_per_second(&guarded, &secrets, phase).await,
        ]);
    }
    let spread = |of: fn(&[f64; 2]) -> f64| {
        let mut values: Vec<f64> = pairs.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        [values[rounds / 2], values[0], values[rounds - 1]]
    };
    let [ratio, least, most] = spread(|[open, guarded]| guarded / open);
    println!(
        "reads/s without --acl {:.0}, with it and {tokens} tokens {:.0}",
        spread(|pair| pair[0])[0],
        spread(|pair| pair[1])[0]
    );
    println!("ratio {ratio:.3} ({least:.3}-{most:.3}), the median of {rounds} alternating rounds");
    assert!(is_smoke || ratio > 1.0 - MOST_COST);
}

/// Each request presents another of the secrets, also where none is asked for.
async fn reads_per_second(cluster: &Cluster, secrets: &[String], phase: Duration) -> f64 {
    let leader = &cluster[cluster.leader().await];
    let began = Instant::now();
    let reader = async |_| {
        let mut connection = Connection::open(&leader.http).await.unwrap();
        let mut reads = 0;
        while began.elapsed() < phase {
            let request =
                leader.get("/v1/service/web").token(&secrets[rand::random_range(..secrets.len())]);
            assert_eq!(
                connection.send(request).await.unwrap().text().matches("\"ServiceName\":").count(),
                10
            );
            reads += 1;
        }
        reads
    };
    f64::from(join_all((0..READERS).map(reader)).await.into_iter().sum::<u32>())
        / began.elapsed().as_secs_f64()
}
