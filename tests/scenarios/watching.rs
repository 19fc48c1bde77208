//! Blocking reads and streams.

use std::time::{Duration, Instant};

use futures::future::join_all;
use muster_client::{Reason, Registration, query};
use muster_harness::{Connection, eventually, require};
use tokio::task::JoinSet;

use crate::{cluster, one_row, rows, steady, uid};

#[tokio::test]
async fn a_read_of_what_is_missing_has_an_index_and_blocks() {
    let cluster = steady(1).await;
    let server = &cluster[0];
    let paths = [
        "service/web",
        "services",
        "identity/web",
        "identities",
        "pools",
        "node/n",
        "nodes",
        "namespace/n",
        "namespaces",
        "operator/raft/configuration",
    ];
    join_all(paths.map(async |path| {
        let first = server.get(&format!("/v1/{path}")).send().await;
        assert!(first.index() >= 1, "{path}");
        let sent = Instant::now();
        let second =
            server.get(&format!("/v1/{path}?index={}&wait=300ms", first.index())).send().await;
        assert!(sent.elapsed() >= Duration::from_millis(300), "{path} did not block");
        assert_eq!(
            (second.status, second.index(), &second.body),
            (first.status, first.index(), &first.body)
        );
    }))
    .await;

    let waiting = server.get("/v1/identity/web?index=1").send();
    let (reply, number) = tokio::join!(waiting, async { uid(&server.client(), "web").await });
    assert_eq!(reply.json()["UID"], number);
}

#[tokio::test]
async fn no_new_watch_sleeps_through_the_write_that_it_races() {
    let cluster = steady(3).await;
    let race = async |lane: usize| {
        let (watched, written) = (&cluster[lane % 3], &cluster[lane / 3 % 3]);
        let mut watcher = Connection::open(&watched.http).await.unwrap();
        let mut writer = Connection::open(&written.http).await.unwrap();
        for round in 0..100 {
            let name = format!("s{lane}-{round}");
            let stale = if round % 2 == 0 { "" } else { "&stale" };
            let watch =
                watcher.send(watched.get(&format!("/v1/service/{name}?index=1&wait=30s{stale}")));
            let write = writer.send(written.put("/v1/services").json(one_row(&name, &name, 80)));
            let sent = Instant::now();
            let (seen, acknowledged) = tokio::join!(watch, write);
            assert_eq!(acknowledged.unwrap().json()["Index"], seen.unwrap().index());
            assert!(sent.elapsed() < Duration::from_secs(30), "the watch ran to its timeout");
        }
    };
    join_all((0..10).map(race)).await;
}

#[tokio::test]
async fn watchers_of_a_quiet_service_wake_only_for_its_one_real_change() {
    let cluster = steady(3).await;
    let client = cluster.client();
    let index = client.register(rows("quiet", 1000)).await.unwrap().index;
    let mut watchers = JoinSet::new();
    for at in 0..1000 {
        let server = &cluster[at % 3];
        // Most share a connection, to stay within a default limit on open files.
        if at % 10 == 0 {
            let request = server.get(&format!("/v1/service/quiet?index={index}"));
            watchers.spawn(async move { request.send().await.index() });
        } else {
            let mut watch = client.watch(query::Service::named("quiet").per_page(1)).after(index);
            watchers.spawn(async move { watch.next().await.unwrap().index });
        }
    }
    for round in 0..30 {
        client.register([Registration::new("busy", "b").port(round)]).await.unwrap();
        client.deregister("default", "b").await.unwrap();
        client.register(rows("quiet", 20)).await.unwrap();
    }
    // This one paused between two calls while all of that went on.
    let paused =
        cluster[1].get(&format!("/v1/service/quiet?index={index}&wait=200ms")).send().await;
    assert_eq!(paused.index(), index);
    assert!(watchers.try_join_next().is_none(), "a watcher returned early");

    let changed =
        client.register([Registration::new("quiet", "quiet-999").port(81)]).await.unwrap().index;
    assert_eq!(watchers.join_all().await, [changed; 1000]);
}

#[tokio::test]
async fn a_watch_resumes_on_another_server_and_misses_nothing() {
    let mut cluster = cluster(3).start().await;
    let (leader, writer) = (cluster.leader().await, cluster.client());
    let mut watch = cluster.client_from(leader).watch(query::Service::named("web"));
    assert_eq!(watch.next().await.unwrap().value.instances, []);
    for (round, victim) in [leader, (leader + 1) % 3].into_iter().enumerate() {
        cluster[victim].kill();
        let index = writer.register(rows("web", round + 1)).await.unwrap().index;
        let answer = watch.next().await.unwrap();
        assert_eq!((answer.index, answer.value.instances.len()), (index, round + 1));
        cluster.start_all().await;
    }
}

async fn cut_off(is_leader: bool) {
    let cluster = cluster(3).relayed().start().await;
    let index = cluster.client().register(rows("web", 1)).await.unwrap().index;
    cluster.healthy().await;
    let victim = if is_leader { cluster.leader().await } else { cluster.follower().await };
    let (server, others) = (&cluster[victim], [(victim + 1) % 3, (victim + 2) % 3]);
    let blocking = format!("/v1/service/web?index={index}");
    let mut pinned =
        server.client().with_timeout(Duration::ZERO).watch(query::Service::named("web"));
    let mut mobile = cluster.client_from(victim).watch(query::Service::named("web"));
    pinned.next().await.unwrap();
    mobile.next().await.unwrap();

    let change = async {
        cluster.network.partition(&[victim], &others);
        cluster[others[0]].client().register(rows("web", 2)).await.unwrap().index
    };
    let (default, stale, pinned, mobile, changed) = tokio::join!(
        server.get(&blocking).send(),
        server.get(&format!("{blocking}&stale")).send(),
        pinned.next(),
        mobile.next(),
        change,
    );
    default.assert_error(503, "not_applied", "No cluster leader");
    assert_eq!(pinned.unwrap_err().reason(), Reason::NotApplied);
    assert_eq!(mobile.unwrap().index, changed);
    for stale in [stale, server.get("/v1/service/web?stale").send().await] {
        assert_eq!(
            (stale.status, stale.index(), stale.header("x-nomad-knownleader")),
            (200, index, Some("false"))
        );
        assert!(stale.header("x-nomad-lastcontact").unwrap().parse::<u64>().unwrap() >= 3000);
    }
    server.get("/v1/service/web").send().await.assert_error(
        503,
        "not_applied",
        "No cluster leader",
    );
    assert_eq!(server.get("/v1/status/leader").send().await.json(), "");

    // Pre-vote: it has called no election that could depose the leader when it returns.
    let term = async |at: usize| cluster[at].client().status().await.unwrap().term;
    assert!(term(victim).await <= term(others[0]).await);
    cluster.network.heal();
    let caught_up = async || server.get("/v1/service/web?stale").send().await.index();
    eventually("the change", async || require(caught_up().await, |&seen| seen == changed)).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_fails_its_reads_and_watches() {
    cut_off(true).await;
}

#[tokio::test]
async fn a_follower_that_is_cut_off_fails_its_reads_and_watches() {
    cut_off(false).await;
}
