//! Requests past a limit, overload, and readers that do not read.

use std::process::Command;
use std::time::Duration;

use futures::future::{Either, select};
use muster_client::{Reason, Registration, query};
use muster_harness::{Connection, PATIENCE, Server, eventually, peak_mib, require};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::snapshots::heavy_rows;
use crate::{MUSTER, cluster, one_row, steady, uid};

async fn status_line(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.unwrap();
    String::from_utf8_lossy(&start).into_owned()
}

async fn begin_upload(server: &Server, path: &str, bytes: u64) -> TcpStream {
    let mut stream = TcpStream::connect(&server.http).await.unwrap();
    let head = format!("PUT {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {bytes}\r\n\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

/// It then has room for 21 gRPC connections, and 40 of HTTP.
fn start_with_few_files(server: &mut Server) {
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 256; exec "$0" "$@""#, MUSTER]);
    server.start_with(limited);
}

#[tokio::test]
async fn what_is_too_large_is_refused_and_what_just_fits_is_not() {
    let cluster = steady(1).await;
    let (server, client) = (&cluster[0], cluster.client());
    for (path, bytes) in [("/v1/services", (4 << 20) + 1), ("/v1/operator/snapshot", 5 << 30)] {
        assert_eq!(status_line(&mut begin_upload(server, path, bytes).await).await, "HTTP/1.1 413");
    }
    let empty_rows = format!(r#"{{"Services": [{}]}}"#, vec!["{}"; 1_000_000].join(","));
    server.put("/v1/services").body(empty_rows).send().await.assert_error(
        413,
        "too_large",
        "the limit is 10000",
    );
    for count in [10_001, 1_000_000] {
        let refusal = client.register(vec![Registration::new("", ""); count]).await.unwrap_err();
        assert_eq!(refusal.reason(), Reason::TooLarge, "{refusal}");
    }
    let filter = |text: String| server.get(&format!("/v1/service/web?filter={text}")).send();
    filter("a".repeat(9000)).await.assert_error(400, "invalid", "the limit is 8192");
    filter("(".repeat(4000)).await.assert_error(400, "invalid", "less nesting");
    let long_key = server.put("/v1/identity/a").header("Idempotency-Key", &"k".repeat(257));
    long_key.send().await.assert_error(400, "invalid", "Idempotency-Key");

    client.register(crate::rows("web", 10_000)).await.unwrap();
    client.register([Registration::new("db", "large").tag("x".repeat(65_000))]).await.unwrap();
}

#[tokio::test]
async fn connections_past_the_limit_get_a_429_and_leave_files_for_the_log() {
    let mut cluster = cluster(1).plan();
    start_with_few_files(&mut cluster[0]);
    cluster.healthy().await;
    let mut open = Vec::new();
    let refusal = loop {
        let mut connection = Connection::open(&cluster[0].http).await.unwrap();
        let reply = connection.send(cluster[0].get("/v1/services")).await.unwrap();
        if reply.status != 200 {
            break reply;
        }
        open.push(connection);
    };
    refusal.assert_error(429, "over_limit", "too many connections");
    assert_eq!(uid(&cluster.client(), "web").await, 50_000);
    drop(open);
    cluster.healthy().await;
}

#[tokio::test]
async fn uploads_that_stall_fill_a_budget_and_small_writes_go_on() {
    let cluster = steady(1).await;
    let (server, filler) = (&cluster[0], vec![b' '; (4 << 20) - 1]);
    let mut stalled = Vec::new();
    for _ in 0..20 {
        let mut stream = begin_upload(server, "/v1/services", 4 << 20).await;
        // One that is refused is hung up on.
        let _ = stream.write_all(&filler).await;
        stalled.push(stream);
    }
    let refusals =
        futures::future::select_all(stalled.iter_mut().map(|stream| Box::pin(status_line(stream))));
    assert_eq!(refusals.await.0, "HTTP/1.1 429");
    server.put("/v1/services").json(one_row("web", "a", 80)).send().await.json();
    drop(stalled);
    cluster.client().register(heavy_rows("web")).await.unwrap();
}

#[tokio::test]
async fn answers_that_nobody_reads_fill_a_budget_and_small_reads_go_on() {
    let cluster = steady(1).await;
    let server = &cluster[0];
    // 11 MB over gRPC. JSON spends six bytes on each of these, so a page of 20 is nearly 8 MB.
    let mut rows = crate::rows("web", 165).map(|row| row.tag("\u{1}".repeat(64_000)));
    for _ in 0..3 {
        cluster.client().register(rows.by_ref().take(55)).await.unwrap();
    }
    let mut unread = Vec::new();
    loop {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut stream = socket.connect(server.http.parse().unwrap()).await.unwrap();
        let path = format!("/v1/service/web?per_page=20&distinct={}", unread.len());
        stream
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
            .await
            .unwrap();
        if status_line(&mut stream).await == "HTTP/1.1 429" {
            break;
        }
        unread.push(stream);
        assert!(unread.len() < 50, "the server holds nearly 400 MB of answers");
    }
    let client = cluster.client().with_timeout(Duration::from_millis(100));
    let refused = client.watch(query::Service::named("web")).next().await;
    assert_eq!(refused.err().map(|error| error.reason()), Some(Reason::OverLimit));
    server.get("/v1/identities").send().await.json();
    drop(unread);
    eventually("room again", async || {
        require(server.get("/v1/service/web?per_page=20").send().await.status, |&status| {
            status == 200
        })
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn bursts_of_large_and_of_countless_requests_cause_no_election() {
    let cluster = cluster(3).flag("--election-timeout", "1s").start().await;
    let terms = async || {
        futures::future::join_all(
            cluster.servers.iter().map(async |s| s.client().status().await.unwrap().term),
        )
        .await
    };
    let before = terms().await;
    let burst = (0..24).map(async |at| {
        let (server, service) = (&cluster[at % 3], format!("s{at}"));
        let rows: Vec<String> = (0..2000)
            .map(|row| format!(r#"{{"ServiceName":"{service}","ID":"{at}-{row}"}}"#))
            .collect();
        let written = server
            .put("/v1/services")
            .body(format!(r#"{{"Services":[{}]}}"#, rows.join(",")))
            .send()
            .await;
        assert!(matches!(written.status, 200 | 429 | 503 | 504), "{written:?}");
        server.get(&format!("/v1/service/{service}?stale&filter=ID+matches+0")).send().await.json();
        written.status
    });
    assert!(futures::future::join_all(burst).await.contains(&200));

    // Each is just small enough to be answered in place. Together they are seconds of work.
    cluster.client().register(crate::rows("web", 250)).await.unwrap();
    let mut flood = tokio::task::JoinSet::new();
    for server in &cluster.servers {
        let client = server.client().stale().with_timeout(Duration::ZERO);
        for client in vec![client; 1000] {
            flood.spawn(async move {
                client.read(query::Service::named("web").choose(1, "k")).await.is_ok()
            });
        }
    }
    assert!(flood.join_all().await.contains(&true));
    assert_eq!(terms().await, before);
}

#[tokio::test]
async fn connections_that_say_nothing_keep_no_caller_out_and_are_closed() {
    let mut cluster = cluster(1).plan();
    start_with_few_files(&mut cluster[0]);
    cluster.healthy().await;
    let mut silent = Vec::new();
    for _ in 0..100 {
        silent.push(TcpStream::connect(&cluster[0].rpc).await.unwrap());
    }
    assert_eq!(uid(&cluster.client().with_timeout(Duration::ZERO), "web").await, 50_000);
    for mut stream in silent {
        let mut said = Vec::new();
        let _ = timeout(PATIENCE, stream.read_to_end(&mut said)).await.expect("it stays open");
    }
}

#[tokio::test]
async fn clients_that_fill_the_port_keep_no_server_out() {
    let mut cluster = cluster(3).plan();
    start_with_few_files(&mut cluster[0]);
    cluster[0].health_says(503, "").await;
    let mut clients = Vec::new();
    loop {
        let client = cluster[0].client().with_timeout(Duration::ZERO);
        if client.status().await.is_err() {
            break;
        }
        clients.push(client);
        assert!(clients.len() < 50, "the port has no limit");
    }
    cluster.start_all().await;
}

#[tokio::test]
async fn a_caller_that_closes_its_sending_half_is_answered_but_not_waited_for() {
    let cluster = steady(3).await;
    let server = &cluster[cluster.follower().await];
    let ask = async |request: &str| {
        let mut stream = TcpStream::connect(&server.http).await.unwrap();
        stream
            .write_all(format!("{request} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
            .await
            .unwrap();
        stream.shutdown().await.unwrap();
        let mut answer = String::new();
        timeout(PATIENCE, stream.read_to_string(&mut answer)).await.unwrap().unwrap();
        answer
    };
    for _ in 0..10 {
        assert!(ask("PUT /v1/identity/web").await.contains("50000"));
        assert!(ask("GET /v1/identities").await.contains("50000"));
    }
    assert!(ask("GET /v1/event/stream").await.contains("IdentityRegistration"));
    assert_eq!(ask("GET /v1/services?index=1000&wait=10m").await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_costly_filter_has_a_budget_and_holds_up_no_other_read() {
    let cluster = steady(1).await;
    let client = cluster.client().with_timeout(Duration::ZERO);
    client.register(crate::rows("web", 10_000).map(|row| row.tag("a".repeat(200)))).await.unwrap();
    let patterns = ["Tags.0 matches `(?:a?){250}z`"; 16].join(" or ");
    let costly = || client.read(query::Service::named("web").filter(&patterns));
    let both = futures::future::join(costly(), costly());
    let plain = client.read(query::Service::named("web"));
    let Either::Right((plain, both)) = select(Box::pin(both), Box::pin(plain)).await else {
        panic!("the plain read has waited for the costly ones");
    };
    assert_eq!(plain.unwrap().value.instances.len(), 10_000);
    let refusal = both.await.0.unwrap_err();
    assert!(
        refusal.reason() == Reason::Invalid && refusal.message().contains("takes over"),
        "{refusal}"
    );
}

#[tokio::test]
async fn a_very_wide_array_in_the_wrong_place_costs_a_small_multiple_of_its_size() {
    let cluster = steady(1).await;
    let zeros = vec!["0"; 2_000_000].join(",");
    let before = peak_mib(cluster[0].pid());
    for (path, opening, closing) in [
        ("services", r#"{"Services":[{"Unknown":["#, "]}]}"),
        ("services", r#"{"Services":[{"Port":["#, "]}]}"),
        ("nodes", r#"{"Contract":["#, "]}"),
        ("acl/token", r#"{"ExpirationTTL":["#, "]}"),
    ] {
        let write =
            cluster[0].put(&format!("/v1/{path}")).body(format!("{opening}{zeros}{closing}"));
        assert_eq!(write.send().await.status, 400, "{opening}");
    }
    let growth = peak_mib(cluster[0].pid()) - before;
    assert!(growth < 60.0, "{growth} MiB");
}
