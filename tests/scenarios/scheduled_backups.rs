//! Backups that a server saves by itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use muster_client::query;
use muster_harness::{Cluster, Server, eventually, require};

use crate::{cluster, steady, uid};

fn files(cluster: &Cluster) -> Vec<String> {
    let entries = fs::read_dir(cluster.dir().join("saved")).into_iter().flatten();
    let mut names: Vec<String> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn schedule(cluster: &mut Cluster, position: usize, every: &str) {
    let dir = cluster.dir().join("saved");
    let server = &mut cluster[position];
    server.set_flag("--backup-dir", dir.to_str());
    server.set_flag("--backup-every", Some(every));
    server.set_flag("--backup-keep", Some("2"));
}

fn saves(server: &Server) -> usize {
    server.log().matches("saved a backup").count()
}

async fn saves_more(server: &Server, more: usize) {
    let goal = saves(server) + more;
    eventually("backups", async || require(saves(server), |&count| count >= goal)).await;
}

#[tokio::test]
async fn servers_that_share_a_directory_each_keep_their_newest_and_one_restores() {
    let mut lost = cluster(3).flag("--election-timeout", "3s").plan();
    lost[1].name = "s0-b".into();
    (0..2).for_each(|position| schedule(&mut lost, position, "1s"));
    lost.start_all().await;
    fs::create_dir_all(lost.dir().join("saved")).unwrap();
    fs::write(lost.dir().join("saved/own.backup"), "not the server's").unwrap();
    let number = uid(&lost.client(), "web").await;
    for position in 0..2 {
        saves_more(&lost[position], 4).await;
    }
    // A server that is between saving one and removing another has three.
    let kept =
        eventually("two of each", async || require(files(&lost), |all| all.len() == 5)).await;
    assert_eq!(kept.iter().filter(|name| name.contains("-s0-b-")).count(), 2, "{kept:?}");
    lost.servers.iter_mut().for_each(Server::kill);

    let newest = files(&lost).into_iter().rfind(|name| name.starts_with("muster-")).unwrap();
    let newest = lost.dir().join("saved").join(newest);
    assert_eq!(newest.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let new = steady(1).await;
    new.cli_ok(&["snapshot", "restore", newest.to_str().unwrap()]).await;
    let restored = new.client().read(query::Identity::named("web")).await.unwrap().value;
    assert_eq!(restored.unwrap().uid, number);
}

#[tokio::test]
async fn a_restart_keeps_to_the_interval_and_a_new_cluster_keeps_the_lost_ones_backups() {
    let mut cluster = cluster(1).plan();
    schedule(&mut cluster, 0, "1h");
    cluster.start_all().await;
    eventually("a backup", async || require(saves(&cluster[0]), |&count| count == 1)).await;
    let first = files(&cluster);
    cluster[0].stop().await;
    cluster.start_all().await;
    eventually("the last backup's time", async || {
        require(cluster.members().await[0].last_backup_ms, |&ms| ms > 0)
    })
    .await;
    // A backup at the start would have come by now.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!((saves(&cluster[0]), files(&cluster)), (1, first.clone()));

    cluster[0].wipe();
    schedule(&mut cluster, 0, "1s");
    cluster.start_all().await;
    saves_more(&cluster[0], 3).await;
    assert!(files(&cluster).contains(&first[0]));
}

#[tokio::test]
async fn a_directory_that_cannot_be_written_is_reported_and_stops_nothing() {
    let mut cluster = cluster(1).plan();
    schedule(&mut cluster, 0, "1s");
    fs::write(cluster.dir().join("saved"), "").unwrap();
    cluster.start_all().await;
    let error_is = async |is_right: fn(&String) -> bool| {
        let error = async || cluster.members().await.remove(0).backup_error;
        eventually("the backup's outcome", async || require(error().await, is_right)).await
    };
    error_is(|error| error.contains("cannot save in")).await;
    assert_eq!(uid(&cluster.client(), "web").await, 50_000);
    let doctor = cluster.cli(&["doctor"]).await;
    assert_eq!(doctor.status.code(), Some(4));
    assert!(String::from_utf8_lossy(&doctor.stdout).contains("cannot save in"));

    fs::remove_file(cluster.dir().join("saved")).unwrap();
    error_is(String::is_empty).await;
    assert!(!files(&cluster).is_empty());
}

#[tokio::test]
async fn an_old_backup_that_cannot_be_removed_is_reported_and_keeps_no_other() {
    let mut cluster = cluster(1).start().await;
    let id = cluster.client().status().await.unwrap().cluster_id;
    let old = |index| format!("muster-{id}-s0-20200101T000000Z-{index}.backup");
    fs::create_dir_all(cluster.dir().join("saved").join(old(1))).unwrap();
    fs::write(cluster.dir().join("saved").join(old(0)), "").unwrap();
    uid(&cluster.client(), "web").await;
    cluster[0].stop().await;
    schedule(&mut cluster, 0, "1h");
    cluster[0].set_flag("--backup-keep", Some("1"));
    cluster.start_all().await;
    eventually("the report", async || {
        require(cluster.members().await.remove(0), |own| {
            own.backup_error.contains("is written, but")
        })
    })
    .await;
    let left = files(&cluster);
    assert!(left.len() == 2 && left[0] == old(1), "{left:?}");
}

#[tokio::test]
async fn an_interval_without_a_directory_is_refused() {
    let mut cluster = cluster(1).flag("--backup-every", "1h").plan();
    cluster[0].start();
    assert_eq!(cluster[0].exit().await.code(), Some(2));
    assert!(cluster[0].log().contains("need --backup-dir"));
}
