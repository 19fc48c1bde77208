//! The clients: writers, readers, allocators and watchers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use muster_client::{Client, Reason, Registration, query};
use muster_harness::history::{Ask, History, Outcome, register_name};
use muster_harness::{Cluster, PATIENCE};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;

const CLIENTS: usize = 20;
const CALLS_PER_GENERATION: u32 = 400;
/// What the watchers follow. Clients write it and nobody deletes it, so it changes throughout.
const WATCHED: u64 = u64::MAX;
const LAST_VALUE: u32 = u32::MAX;

#[derive(Default)]
struct Shared {
    calls: AtomicU32,
    stop: AtomicBool,
}

pub(crate) struct Workload {
    shared: Arc<Shared>,
    clients: JoinSet<()>,
    watchers: JoinSet<()>,
}

impl Workload {
    pub(crate) async fn start(cluster: &Cluster, history: &History, random: &mut StdRng) -> Self {
        muster_harness::widen_default_pool(&cluster.client()).await;
        let mut this =
            Self { shared: Arc::default(), clients: JoinSet::new(), watchers: JoinSet::new() };
        let servers = cluster.servers.len();
        for number in 0..CLIENTS {
            // Some stay with one server and try once, so they see what a cut-off server says.
            let client = match number % 4 {
                0 => cluster[number / 4 % servers].client().with_timeout(Duration::ZERO),
                _ => cluster.client_from(number % servers).with_timeout(Duration::from_secs(5)),
            };
            let (shared, history, random) =
                (this.shared.clone(), history.clone(), StdRng::from_rng(random));
            this.clients.spawn(call_until_stopped(client, shared, history, random));
        }
        for at in 0..servers {
            this.watchers.spawn(watch(cluster.client_from(at)));
            this.watchers.spawn(watch(cluster.client_from(at).stale()));
        }
        this
    }

    /// Stops the clients, makes one last write, and waits until every watcher has seen it.
    pub(crate) async fn finish(self, cluster: &Cluster) {
        self.shared.stop.store(true, Ordering::Relaxed);
        self.clients.join_all().await;
        let last =
            Registration::new(register_name(WATCHED), "last").meta("value", LAST_VALUE.to_string());
        cluster.client().register([last]).await.unwrap();
        tokio::time::timeout(PATIENCE, self.watchers.join_all())
            .await
            .expect("a watcher missed the last write");
    }
}

async fn call_until_stopped(
    client: Client,
    shared: Arc<Shared>,
    history: History,
    mut random: StdRng,
) {
    while !shared.stop.load(Ordering::Relaxed) {
        let number = shared.calls.fetch_add(1, Ordering::Relaxed);
        let ask = if random.random_bool(0.02) {
            Ask::Put { register: WATCHED, value: number }
        } else if random.random_bool(0.3) {
            history.on_keys(Ask::random(number, CALLS_PER_GENERATION, &mut random), &mut random)
        } else {
            Ask::random(number, CALLS_PER_GENERATION, &mut random)
        };
        let outcome = history.perform(&client, ask.clone()).await;
        let outcome = outcome.unwrap_or_else(|error| panic!("{ask:?}: {error}"));
        if matches!(outcome, Outcome::NotApplied | Outcome::Unknown) {
            // A dead server refuses at once, and must not fill the history.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Returns once it has seen the last write.
async fn watch(client: Client) {
    let (mut watch, mut seen) = (client.watch(query::Service::named(register_name(WATCHED))), 0);
    loop {
        match watch.next().await {
            Ok(answer) => {
                assert!(
                    answer.index >= seen,
                    "a watcher's index fell from {seen} to {}",
                    answer.index
                );
                seen = answer.index;
                if answer
                    .value
                    .instances
                    .iter()
                    .any(|row| row.meta["value"] == LAST_VALUE.to_string())
                {
                    return;
                }
            }
            Err(error) => assert_eq!(error.reason(), Reason::NotApplied, "{error}"),
        }
    }
}
