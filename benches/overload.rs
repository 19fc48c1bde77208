//! What many event streams, a mass expiry and a flood of large writes cost a server.
//!
//! `cargo bench --bench overload` fails if a target is missed. With `--smoke` it runs small, and judges
//! only what does not depend on the machine or the build.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use muster_client::{Client, EventFilter, Registration, query};
use muster_harness::{Builder, Cluster, Signal, cpu_seconds, peak_mib};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

const BATCH: usize = 10_000;
const STREAMS_MIB: f64 = 400.0;
const EXPIRY_RATIO: f64 = 12.0;
const EXPIRY_ROUNDS: usize = 3;

#[tokio::main]
async fn main() {
    if std::env::args().any(|arg| arg == "--smoke") {
        streams(10).await;
        expiry(1000, Duration::from_secs(3)).await;
        return flood(20, 100).await;
    }
    let mib = streams(1000).await;
    let mut ratios = Vec::new();
    for _ in 0..EXPIRY_ROUNDS {
        let ttl = Duration::from_secs(10);
        ratios.push(expiry(200_000, ttl).await / expiry(20_000, ttl).await);
    }
    ratios.sort_by(f64::total_cmp);
    println!("ten times the rows cost {ratios:.1?} times the CPU");
    flood(1000, 2000).await;
    assert!(mib < STREAMS_MIB && ratios[EXPIRY_ROUNDS / 2] <= EXPIRY_RATIO);
}

async fn start(servers: usize) -> Cluster {
    Builder::new(env!("CARGO_BIN_EXE_muster"), servers).start().await
}

fn rows(numbers: Range<usize>) -> impl Iterator<Item = Registration> {
    numbers
        .map(|at| Registration::new(format!("s{}", at % 100), format!("i{at}")).address("10.0.0.1"))
}

/// Returns the server's peak in MiB. Half of the streams are HTTP and half are gRPC. Only four are read
/// at a time, so the server holds the batch for all the others meanwhile.
async fn streams(count: usize) -> f64 {
    let cluster = start(1).await;
    let server = &cluster[0];
    cluster.client().register([Registration::new("first", "first")]).await.unwrap();
    let mut over_http = Vec::new();
    let mut over_grpc = Vec::new();
    for _ in 0..count / 2 {
        // Without chunks, a line of the body is a line of the stream.
        let mut stream =
            BufReader::with_capacity(64 << 10, TcpStream::connect(&server.http).await.unwrap());
        stream.write_all(b"GET /v1/event/stream HTTP/1.0\r\n\r\n").await.unwrap();
        assert_eq!(events_in_next_frame(&mut stream).await, 1);
        over_http.push(stream);
        let mut events = server.client().events(EventFilter::in_namespace("*"));
        events.next().await.unwrap();
        over_grpc.push(events);
    }
    cluster.client().register(rows(0..BATCH)).await.unwrap();
    let began = Instant::now();
    let read_http = async |stream: &mut _| assert_eq!(events_in_next_frame(stream).await, BATCH);
    stream::iter(&mut over_http).for_each_concurrent(4, read_http).await;
    let reads = over_grpc.iter_mut().map(async |events| events.next().await.unwrap().events.len());
    let counts: Vec<usize> = stream::iter(reads).buffered(4).collect().await;
    assert_eq!(counts, vec![BATCH; count / 2]);
    let mib = peak_mib(server.pid());
    println!(
        "{count} streams read a batch of {BATCH} in {:.1?}, at a peak of {mib:.0} MiB",
        began.elapsed()
    );
    mib
}

async fn events_in_next_frame(stream: &mut BufReader<TcpStream>) -> usize {
    let mut line = Vec::new();
    while !line.starts_with(b"{\"Index\"") {
        line.clear();
        assert!(stream.read_until(b'\n', &mut line).await.unwrap() > 0, "the stream has ended");
    }
    memchr::memmem::find_iter(&line, "ServiceRegistration").count()
}

/// Returns the seconds of CPU that the server takes to expire `count` instances that lapse together.
async fn expiry(count: usize, ttl: Duration) -> f64 {
    let cluster = start(1).await;
    let client = cluster.client();
    for first in (0..count).step_by(BATCH) {
        client
            .register(rows(first..count.min(first + BATCH)).map(|row| row.ttl(ttl)))
            .await
            .unwrap();
    }
    // A leader that has been away gives every lease a full TTL.
    cluster[0].signal(Signal::STOP);
    sleep(Duration::from_millis(1500)).await;
    cluster[0].signal(Signal::CONT);
    let due = Instant::now() + ttl;
    sleep(ttl - Duration::from_secs(1)).await;
    assert_eq!(instances(&client).await, count);
    let before = cpu_seconds(cluster[0].pid());
    while instances(&client).await > 0 {
        sleep(Duration::from_millis(200)).await;
    }
    let seconds = cpu_seconds(cluster[0].pid()) - before;
    println!("{count} rows expire with {seconds:.2} s of CPU, the last {:.1?} late", due.elapsed());
    seconds
}

async fn instances(client: &Client) -> usize {
    let services = client.read(query::Services::in_namespace("*")).await.unwrap().value;
    services.iter().map(|service| service.passing as usize).sum()
}

/// Each writer sends one batch, all at once and through all three servers.
async fn flood(writers: usize, rows_each: usize) {
    let cluster = start(3).await;
    let body = |writer: usize| {
        let row = |at| format!(r#"{{"ServiceName":"s{}","ID":"i{at}","Port":{writer}}}"#, at % 100);
        format!(r#"{{"Services":[{}]}}"#, (0..rows_each).map(row).collect::<Vec<_>>().join(","))
    };
    let writes: Vec<_> =
        (0..writers).map(|at| cluster[at % 3].put("/v1/services").body(body(at))).collect();
    let mut statuses = BTreeMap::<u16, usize>::new();
    for reply in join_all(writes.into_iter().map(|write| write.try_send())).await {
        // A server that refuses a body before its end hangs up, which can lose the 429.
        *statuses.entry(reply.map_or(0, |reply| reply.status)).or_default() += 1;
    }
    println!("{writers} writers of {rows_each} rows at once get the statuses {statuses:?}");
    assert!(statuses.contains_key(&200) && !statuses.contains_key(&504));
}
