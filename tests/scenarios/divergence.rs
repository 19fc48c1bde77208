//! A server whose state differs from the others', though every checksum on its disk holds.

use std::fs;
use std::io::{BufRead, Read, Write};
use std::path::Path;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;
use muster_client::{Reason, Registration, query};
use muster_harness::{Builder, Cluster, Regions, Server, eventually, require};
use muster_raft::{ChunkReader, ChunkWriter};

use crate::dns::answers;
use crate::snapshots::outrun_the_log;
use crate::{cluster, uid};

const REFUSAL: &str = "this server's state differs from the majority's";

/// Changes the tag `stored` as a bad memory cell would have, before the snapshot was written.
fn falsify(snapshot: &Path, tag: &str) {
    let sound = fs::read(snapshot).unwrap();
    let mut reader = ChunkReader::new(&sound[..]);
    let mut writer = ChunkWriter::new(Vec::new());
    let header = reader.fill_buf().unwrap().to_vec();
    reader.consume(header.len());
    writer.write_all(&header).unwrap();
    writer.flush().unwrap();
    let mut body = Vec::new();
    reader.read_to_end(&mut body).unwrap();
    let at = memchr::memmem::find(&body, b"stored").unwrap();
    body[at..at + tag.len()].copy_from_slice(tag.as_bytes());
    writer.write_all(&body).unwrap();
    fs::write(snapshot, writer.finish().unwrap()).unwrap();
}

fn comparing(check_every: &str) -> Builder {
    let builder = cluster(3).with_dns().flag("--check-state-every", check_every);
    builder.flag("--election-timeout", "2s").flag("--snapshot-after-bytes", "65536")
}

async fn put_a_tag_in_every_snapshot(cluster: &Cluster) {
    cluster.client().register([Registration::new("web", "a").tag("stored")]).await.unwrap();
    for at in 0..3 {
        outrun_the_log(cluster, at).await;
    }
}

async fn with_a_tag_in_every_snapshot(check_every: &str) -> Cluster {
    let cluster = comparing(check_every).start().await;
    put_a_tag_in_every_snapshot(&cluster).await;
    cluster
}

async fn restart_falsified(server: &mut Server, tag: &str) {
    server.stop().await;
    falsify(&server.data_dir.join("snapshot"), tag);
    server.start();
}

async fn metric(server: &Server, series: &str) -> f64 {
    let text = server.get("/v1/metrics").settle().await.text().to_owned();
    let line = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    line.unwrap().parse().unwrap()
}

async fn comparisons(server: &Server, outcome: &str) -> f64 {
    metric(server, &format!("muster_state_comparisons_total{{outcome=\"{outcome}\"}}")).await
}

#[tokio::test]
async fn a_follower_that_differs_says_so_and_serves_nothing_until_it_is_replaced() {
    let mut cluster = with_a_tag_in_every_snapshot("200ms").await;
    let (leader, odd) = (cluster.leader().await, cluster.follower().await);
    restart_falsified(&mut cluster[odd], "forged").await;
    cluster[odd].health_says(503, REFUSAL).await;

    let server = &cluster[odd];
    assert!(server.log().contains(&format!("ERROR {REFUSAL}")), "{}", server.log());
    for request in [server.get("/v1/service/web?stale"), server.put("/v1/identity/web")] {
        request.send().await.assert_error(503, "not_applied", REFUSAL);
    }
    assert_eq!(
        answers(server, "web.service.muster", RecordType::A).await.0,
        ResponseCode::ServFail
    );
    assert_eq!(metric(server, "muster_state_diverged").await, 1.0);
    assert_eq!(metric(&cluster[leader], "muster_state_diverged").await, 0.0);
    let status = cluster.cli_ok(&["status"]).await;
    let row = status.lines().find(|line| line.starts_with(&server.name)).unwrap();
    assert!(row.contains("diverged") && status.contains("Move its data directory"), "{status}");
    let stored = cluster.client_from(odd).read(query::Service::named("web")).await.unwrap();
    assert_eq!(stored.value.instances[0].tags, ["stored"]);
    let id = cluster.id_of(odd).await;
    let error = cluster[leader].client().transfer_leadership(Some(&id)).await.unwrap_err();
    assert!(error.message().contains("has diverged"), "{error}");

    // It still counts towards the quorum, and it remembers the verdict with nobody to repeat it.
    cluster[3 - leader - odd].kill();
    assert_eq!(uid(&cluster.client_from(leader), "web").await, 50_000);
    cluster[odd].kill();
    let dir = cluster[odd].data_dir.to_str().unwrap().to_owned();
    let recovery = cluster.cli(&["snapshot", "recover", "--data-dir", &dir, "backup"]).await;
    assert!(String::from_utf8_lossy(&recovery.stderr).contains("differed"), "{recovery:?}");
    cluster[odd].start();
    cluster[odd].health_says(503, REFUSAL).await;

    cluster[odd].wipe();
    cluster.start_all().await;
    let stored = cluster[odd].client().stale().read(query::Service::named("web")).await.unwrap();
    assert_eq!(stored.value.instances[0].tags, ["stored"]);
}

#[tokio::test]
async fn a_leader_that_differs_ends_its_watches_and_hands_over_and_returns_once_it_is_equal() {
    let mut cluster = with_a_tag_in_every_snapshot("1h").await;
    let (leader, odd) = (cluster.leader().await, cluster.follower().await);
    eventually("the first comparison", async || {
        require(comparisons(&cluster[leader], "equal").await, |&count| count > 0.0)
    })
    .await;
    cluster[odd].set_flag("--check-state-every", Some("500ms"));
    restart_falsified(&mut cluster[odd], "forged").await;
    cluster.healthy().await;
    let once = cluster[odd].client().stale().with_timeout(std::time::Duration::ZERO);
    let mut watch = once.watch(query::Service::named("web"));
    assert_eq!(watch.next().await.unwrap().value.instances[0].tags, ["forged"]);

    let id = cluster.id_of(odd).await;
    cluster[leader].client().transfer_leadership(Some(&id)).await.unwrap();
    let error = watch.next().await.unwrap_err();
    assert!(error.reason() == Reason::NotApplied && error.message().contains(REFUSAL), "{error}");
    assert_eq!(uid(&cluster.client_from(odd), "web").await, 50_000);
    assert_ne!(cluster.leader().await, odd);

    // The next leader's first comparison finds the forged row gone.
    cluster.client_from(leader).deregister("default", "a").await.unwrap();
    let other = cluster.id_of(3 - cluster.leader().await - odd).await;
    cluster.client_from(leader).transfer_leadership(Some(&other)).await.unwrap();
    cluster[odd].healthy().await;
}

#[tokio::test]
async fn with_no_majority_nobody_is_stopped_and_the_leader_says_so() {
    let mut cluster = with_a_tag_in_every_snapshot("200ms").await;
    cluster.servers.iter_mut().for_each(Server::kill);
    falsify(&cluster[0].data_dir.join("snapshot"), "forged");
    falsify(&cluster[1].data_dir.join("snapshot"), "varied");
    cluster.start_all().await;
    let leader = &cluster[cluster.leader().await];
    eventually("a comparison with no majority", async || {
        require(comparisons(leader, "no_majority").await, |&count| count > 0.0)
    })
    .await;
    assert!(leader.log().contains("no majority shares one"));
    cluster.healthy().await;
}

#[tokio::test]
async fn another_region_turns_to_the_servers_that_have_not_diverged() {
    let mut regions = Regions::plan(comparing("200ms"), cluster(1));
    regions.primary.start_all().await;
    put_a_tag_in_every_snapshot(&regions.primary).await;
    // A secondary tries the first of the addresses first.
    restart_falsified(&mut regions.primary[0], "forged").await;
    regions.primary[0].health_says(503, REFUSAL).await;
    regions.secondary.start_all().await;
    assert_eq!(uid(&regions.secondary.client(), "web").await, 50_000);
}
