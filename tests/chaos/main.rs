//! Random faults on real servers, while clients record every call for the checks in [`checks`].
//!
//! `CHAOS_FAULTS` and `CHAOS_OPERATIONS` set the least that each run does. `CHAOS_SEED` repeats a
//! run's choices of faults and calls, though not their timing.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod clock;
mod faults;
mod regions;
mod workload;

use std::time::Instant;

use muster_client::Client;
use muster_harness::history::{History, checks};
use muster_harness::{Builder, Cluster, PATIENCE, eventually, require};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::Value;

use faults::Nemesis;
use workload::Workload;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// Saves the history beside the servers' logs and data if the run fails.
struct Evidence {
    seed: u64,
    cluster: Cluster,
    history: History,
}

impl Drop for Evidence {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.cluster.keep_dir(true);
            self.history.save(&self.cluster.dir().join("history.txt"));
            eprintln!(
                "CHAOS_SEED={} failed; its history and logs are in {}",
                self.seed,
                self.cluster.dir().display()
            );
        }
    }
}

async fn run(servers: usize) {
    let seed = setting("CHAOS_SEED", 1);
    let (least_faults, least_operations) =
        (setting("CHAOS_FAULTS", 16) as usize, setting("CHAOS_OPERATIONS", 1000) as usize);
    let builder = Builder::new(env!("CARGO_BIN_EXE_muster"), servers)
        .relayed()
        .flag("--check-state-every", "100ms")
        .flag("--snapshot-after-bytes", "8192");
    let mut evidence = Evidence { seed, cluster: builder.plan(), history: History::in_real_time() };
    let Evidence { cluster, history, .. } = &mut evidence;
    let mut random = StdRng::seed_from_u64(seed ^ servers as u64);
    let mut nemesis = Nemesis::new(cluster, StdRng::from_rng(&mut random), history.clone());
    cluster.start_all().await;

    let started = Instant::now();
    let workload = Workload::start(cluster, history, &mut random).await;
    while nemesis.faults() < least_faults || history.call_count() < least_operations {
        nemesis.disrupt(cluster).await;
        nemesis.heal(cluster).await;
        let healed = history.acknowledged_writes();
        eventually("writes after healing", async || {
            require(history.acknowledged_writes(), |&now| now > healed + 20)
        })
        .await;
    }
    workload.finish(cluster).await;

    let identities = assert_replicas_are_equal(cluster).await;
    let calls = history.calls();
    checks::registers_are_linearizable(&calls).unwrap();
    checks::an_index_names_one_answer(&calls).unwrap();
    checks::numbers_are_sound(&calls, &identities).unwrap();
    let count = |words| {
        cluster.servers.iter().map(|server| server.log().matches(words).count()).sum::<usize>()
    };
    assert_eq!(count("compared the states") + count("no majority shares one"), 0);
    println!(
        "{servers} servers, seed {seed}, {} s: no violation\n  {}\n  {}\n  {} numbers issued, {} snapshots installed",
        started.elapsed().as_secs(),
        history.tally(),
        nemesis.tally(),
        identities.len(),
        count("installed a snapshot"),
    );
}

/// Compares the digests of each server's own state. Returns the names and numbers, by number.
async fn assert_replicas_are_equal(cluster: &Cluster) -> Vec<(String, u32)> {
    let summaries = eventually("every server at one index", async || {
        let mut summaries = Vec::new();
        for server in &cluster.servers {
            let saved = cluster
                .cli_ok(&["snapshot", "save", "state", "--stale", "--json", "--addr", &server.rpc])
                .await;
            summaries.push(serde_json::from_str::<Value>(&saved).unwrap());
        }
        require(summaries, |all| all.iter().all(|summary| summary["Index"] == all[0]["Index"]))
    })
    .await;
    assert!(
        summaries.iter().all(|summary| summary["Digest"] == summaries[0]["Digest"]),
        "{summaries:#?}"
    );
    muster_harness::numbers(&cluster.client()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn three_servers() {
    run(3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn five_servers() {
    run(5).await;
}

/// Otherwise the runs above would never use an address that a client has learned.
#[tokio::test(flavor = "multi_thread")]
async fn a_client_reaches_a_server_through_its_relay() {
    let cluster = Builder::new(env!("CARGO_BIN_EXE_muster"), 1).relayed().start().await;
    let client = Client::new([&cluster[0].advertised]).unwrap().with_timeout(PATIENCE);
    let direct = cluster.client().status().await.unwrap();
    assert_eq!(client.status().await.unwrap().cluster_id, direct.cluster_id);
}
