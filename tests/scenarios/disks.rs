//! Damage and write errors. A disk that is really full, and power cuts, are in `tests/system`.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use muster_harness::{Builder, Cluster, Server, eventually, require};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::snapshots::{heavy_rows, outrun_the_log};
use crate::{MUSTER, cluster, numbers, uid};

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-R").arg(from).arg(to).status().unwrap().success());
}

pub(crate) fn flip(file: &Path, at: impl FnOnce(&[u8]) -> usize) {
    let bytes = fs::read(file).unwrap();
    let at = at(&bytes);
    let file = fs::File::options().write(true).open(file).unwrap();
    file.write_all_at(&[bytes[at] ^ 0x10], at as u64).unwrap();
}

/// Starts the only server. Returns its last words if it stops, and nothing if it becomes healthy.
async fn verdict(cluster: &mut Cluster) -> Option<String> {
    cluster[0].start();
    eventually("a verdict", async || {
        if let Some(status) = cluster[0].try_exit() {
            assert_eq!(status.code(), Some(1), "{}", cluster[0].log());
            return Ok(cluster[0].log().lines().last().map(str::to_owned));
        }
        let health = cluster[0].get("/v1/agent/health").try_send().await;
        if health.as_ref().is_ok_and(|reply| reply.status == 200) { Ok(None) } else { Err(health) }
    })
    .await
}

#[tokio::test]
async fn a_damaged_or_missing_file_is_named_with_the_way_out() {
    let mut cluster = cluster(1).flag("--snapshot-after-bytes", "65536").start().await;
    format_2(&cluster[0]).await;
    outrun_the_log(&cluster, 0).await;
    uid(&cluster.client(), "web").await;
    cluster[0].kill();
    let (dir, sound) = (cluster[0].data_dir.clone(), cluster.dir().join("sound"));
    copy(&dir, &sound);
    for (name, is_deleted) in ["server", "vote", "marks", "snapshot", "FORMAT"]
        .into_iter()
        .flat_map(|name| [(name, false), (name, true)])
    {
        match is_deleted {
            true => fs::remove_file(dir.join(name)).unwrap(),
            false => flip(&dir.join(name), |bytes| (bytes.len() - 1) / 2),
        }
        let last_words = verdict(&mut cluster).await.unwrap_or_else(|| panic!("{name} was served"));
        assert!(
            last_words.contains(&format!("/{name} is damaged"))
                && last_words.contains("Move the data directory aside"),
            "{last_words}"
        );
        copy(&sound, &dir);
    }
    fs::remove_dir_all(dir.join("wal")).unwrap();
    assert!(verdict(&mut cluster).await.unwrap().contains("/wal is damaged"));
    copy(&sound, &dir);
    assert_eq!(verdict(&mut cluster).await, None);
}

/// Flips a bit of `file` before each of several starts. Returns how many starts were refused.
async fn flip_and_start(builder: Builder, file: &str) -> usize {
    let mut cluster = builder.start().await;
    if !cluster[0].flags.iter().any(|flag| flag.starts_with("--compat-version")) {
        format_2(&cluster[0]).await;
    }
    // A start moves the newest entries into sled, so every file then holds some.
    for run in 0..2 {
        cluster[0].kill();
        cluster.start_all().await;
        for at in 0..50 {
            uid(&cluster.client(), &format!("n{run}-{at}")).await;
        }
    }
    let expected = numbers(&cluster.client()).await;
    cluster[0].stop().await;
    let (dir, sound) = (cluster[0].data_dir.clone(), cluster.dir().join("sound"));
    copy(&dir, &sound);
    let mut random = StdRng::seed_from_u64(1);
    let mut refused = 0;
    for _ in 0..6 {
        flip(&dir.join(file), |bytes| {
            // The journal ends in a signature, far behind its entries.
            let start = &bytes[..bytes.len().min(128 << 10)];
            random.random_range(0..start.iter().rposition(|&byte| byte != 0).unwrap())
        });
        match verdict(&mut cluster).await {
            Some(last_words) => {
                assert!(last_words.contains("/wal is damaged"), "{last_words}");
                refused += 1;
            }
            None => assert_eq!(numbers(&cluster.client()).await, expected),
        }
        cluster[0].kill();
        copy(&sound, &dir);
    }
    refused
}

pub(crate) async fn format_2(server: &Server) {
    let format = || fs::read_to_string(server.data_dir.join("FORMAT")).unwrap();
    eventually("format 2", async || require(format(), |text| text == "2\n")).await;
}

const FIRST_SEGMENT: &str = "wal/00000000000000000000";

#[tokio::test]
async fn a_flipped_bit_is_harmless_in_sled_and_is_named_in_the_write_ahead_log() {
    assert_eq!(flip_and_start(cluster(1), "log/db").await, 0);
    assert_eq!(flip_and_start(cluster(1), FIRST_SEGMENT).await, 6);
}

#[tokio::test]
async fn in_format_1_a_flipped_bit_in_any_copy_of_the_log_heals() {
    for file in ["log/db", "journal", FIRST_SEGMENT] {
        assert_eq!(flip_and_start(cluster(1).flag("--compat-version", "0.1.0"), file).await, 0);
    }
}

#[tokio::test]
async fn a_write_error_stops_the_server_and_it_starts_again_afterwards() {
    let mut cluster = cluster(1).plan();
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 8192; exec "$0" "$@""#, MUSTER]);
    cluster[0].start_with(limited);
    cluster.healthy().await;
    let (client, mut acknowledged) = (cluster.client().with_timeout(std::time::Duration::ZERO), 0);
    while client.register(heavy_rows(&format!("s{acknowledged}")).take(10)).await.is_ok() {
        acknowledged += 1;
        assert!(acknowledged < 1000, "the limit was never met");
    }
    let last_words = cluster[0].failure().await;
    assert!(
        last_words.contains("File too large") && last_words.contains("start this server again"),
        "{last_words}"
    );

    cluster.start_all().await;
    let services = cluster[0].get("/v1/services").settle().await.json();
    assert!(acknowledged > 0 && services[0]["Services"].as_array().unwrap().len() >= acknowledged);
}

#[tokio::test]
async fn the_first_answer_after_a_restart_holds_what_the_server_had_shown() {
    let mut cluster = cluster(3).start().await;
    // With one server down, every write is on the disks of both others.
    cluster[0].kill();
    let client = cluster.client();
    futures::future::join_all((0..10).map(async |lane| {
        for at in 0..40 {
            uid(&client, &format!("n{lane}-{at}")).await;
        }
    }))
    .await;
    let follower = cluster.follower().await;
    let shown = cluster[follower].get("/v1/identities").settle().await.json();
    // The committed mark is written before the next append is acknowledged.
    client.register(crate::rows("web", 2)).await.unwrap();
    client.register(crate::rows("web", 3)).await.unwrap();
    cluster.servers.iter_mut().for_each(|server| server.kill());
    cluster[follower].start();
    let first = eventually("an answer", async || {
        cluster[follower].get("/v1/identities?stale").try_send().await
    })
    .await;
    assert_eq!(first.json(), shown);
}

/// From its next start, each server's syncs wait while its file exists.
pub(crate) fn stallable(cluster: &mut Cluster) -> Vec<std::path::PathBuf> {
    let library =
        cluster.preloadable(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios/slow_sync.c"));
    let file_for = |server: &mut Server| {
        let file = server.data_dir.with_extension("stall");
        server.env = vec![("LD_PRELOAD", library.clone()), ("STALL_FILE", file.clone())];
        file
    };
    cluster.servers.iter_mut().map(file_for).collect()
}

#[tokio::test]
async fn slow_disks_of_followers_hold_up_writes_but_no_read_and_depose_no_leader() {
    let mut cluster = cluster(3).flag("--election-timeout", "3s").plan();
    let stall_files = stallable(&mut cluster);
    cluster.start_all().await;
    let at = cluster.leader().await;
    let (leader, term) = (&cluster[at], cluster[at].client().status().await.unwrap().term);
    let stalls = || stall_files.iter().filter(|file| **file != stall_files[at]);

    stalls().for_each(|file| fs::write(file, "").unwrap());
    leader.put("/v1/identity/web").send().await.assert_error(504, "outcome_unknown", "");
    assert_eq!(leader.get("/v1/identity/web").send().await.status, 404);
    stalls().for_each(|file| fs::remove_file(file).unwrap());
    assert_eq!(uid(&cluster.client(), "db").await, 50_001);
    assert_eq!(leader.client().status().await.unwrap().term, term);
}

#[tokio::test]
async fn a_leader_whose_disk_stalls_commits_with_those_of_its_followers_and_hands_over() {
    let mut cluster = cluster(3).flag("--election-timeout", "2s").plan();
    let stall_files = stallable(&mut cluster);
    cluster.servers.iter_mut().for_each(|server| server.env.push(("STALL_WRITES", "1".into())));
    cluster.start_all().await;
    let at = cluster.leader().await;

    fs::write(&stall_files[at], "").unwrap();
    let only_there = cluster[at].client().with_timeout(Duration::ZERO);
    assert_eq!(uid(&only_there, "web").await, 50_000);
    let follower = &cluster[(at + 1) % 3];
    eventually("another leader", async || {
        let servers = follower.client().status().await.unwrap().servers;
        require(servers.iter().position(|server| server.leader), |new| {
            new.is_some_and(|new| new != at)
        })
    })
    .await;
    // It could not have said this, had the disk stopped Raft's thread.
    assert!(cluster[at].log().contains("disk has stalled, so it gives up the leadership"));
    assert_eq!(uid(&follower.client(), "db").await, 50_001);
}

/// A process that is killed between a write and its sync leaves the write in the page cache.
#[tokio::test]
async fn what_a_start_reads_is_synced_before_it_is_used() {
    let mut cluster = cluster(3).start().await;
    format_2(&cluster[0]).await;
    cluster.servers.iter_mut().for_each(|server| server.kill());
    stallable(&mut cluster);
    let log = cluster.dir().join("syncs");
    cluster[0].env.push(("SYNC_LOG", log.clone()));
    // Alone it wins no pre-vote, so it writes no vote and no entry of its own.
    cluster[0].start();
    cluster[0].health_says(503, "No cluster leader").await;
    let synced = fs::read_to_string(log).unwrap();
    for name in ["s0", "s0/vote", "s0/marks", "s0/wal", &format!("s0/{FIRST_SEGMENT}")] {
        assert!(synced.lines().any(|path| path.ends_with(name)), "{name} in {synced}");
    }
}

#[tokio::test]
async fn a_running_server_replaces_a_damaged_log_with_a_snapshot() {
    let mut cluster = cluster(1).flag("--check-state-every", "100ms").start().await;
    format_2(&cluster[0]).await;
    uid(&cluster.client(), "web").await;
    let segment = cluster[0].data_dir.join(FIRST_SEGMENT);
    flip(&segment, |bytes| memchr::memmem::find(bytes, b"web").unwrap());
    eventually("the segment go", async || require(segment.exists(), |&exists| !exists)).await;
    assert_eq!(cluster[0].log().matches("/wal is damaged: ").count(), 1);
    cluster[0].kill();
    cluster.start_all().await;
    assert_eq!(uid(&cluster.client(), "db").await, 50_001);
}
