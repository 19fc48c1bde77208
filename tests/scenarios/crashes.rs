//! SIGKILL during allocation.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use muster_client::{Client, Reason};
use muster_harness::{eventually, require};
use tokio::task::JoinSet;

use crate::{cluster, numbers};

/// Sixteen clients that allocate until they are told to stop.
pub(crate) struct Allocators {
    acknowledged: Arc<Mutex<BTreeMap<String, u32>>>,
    stop: Arc<AtomicBool>,
    tasks: JoinSet<usize>,
}

impl Allocators {
    pub(crate) async fn start(client_for: impl Fn(usize) -> Client) -> Self {
        let room = muster_client::PoolSpec::new("default")
            .range(50_000..=59_999)
            .range(100_000..=9_999_999);
        client_for(0).put_pool(room).await.unwrap();
        let mut this =
            Self { acknowledged: Arc::default(), stop: Arc::default(), tasks: JoinSet::new() };
        for worker in 0..16 {
            let (client, acknowledged, stop) =
                (client_for(worker), this.acknowledged.clone(), this.stop.clone());
            this.tasks.spawn(async move {
                let mut failures = 0;
                for name in (0..)
                    .map(|at| format!("w{worker}-{at}"))
                    .take_while(|_| !stop.load(Ordering::Relaxed))
                {
                    match client.ensure_identity(&*name).await {
                        Ok(ensured) => {
                            assert!(
                                ensured.created,
                                "a retry of {name} was applied as a new request"
                            );
                            acknowledged.lock().unwrap().insert(name, ensured.identity.uid);
                        }
                        Err(error) => {
                            assert!(
                                matches!(
                                    error.reason(),
                                    Reason::NotApplied | Reason::OutcomeUnknown
                                ),
                                "{error}"
                            );
                            failures += 1;
                        }
                    }
                }
                failures
            });
        }
        this
    }

    /// Waits for a hundred more acknowledgements.
    pub(crate) async fn progress(&self) {
        let count = || self.acknowledged.lock().unwrap().len();
        let goal = count() + 100;
        eventually("more allocations", async || require(count(), |&count| count >= goal)).await;
    }

    /// Checks each of `servers` for lost, doubled and skipped numbers. Returns how many calls failed.
    pub(crate) async fn finish(self, servers: impl IntoIterator<Item = Client>) -> usize {
        self.stop.store(true, Ordering::Relaxed);
        let failures = self.tasks.join_all().await.into_iter().sum();
        let acknowledged = self.acknowledged.lock().unwrap().clone();
        let mut first = None;
        for server in servers {
            let stored = numbers(&server).await;
            let lowest_first = (50_000..60_000).chain(100_000..);
            assert!(
                stored.iter().map(|(_, uid)| *uid).eq(lowest_first.take(stored.len())),
                "a number was skipped or doubled"
            );
            let by_name: BTreeMap<String, u32> = stored.iter().cloned().collect();
            assert_eq!(by_name.len(), stored.len(), "a name has two numbers");
            for (name, uid) in &acknowledged {
                assert_eq!(by_name.get(name), Some(uid), "{name} was acknowledged");
            }
            assert!(*first.get_or_insert(by_name.clone()) == by_name, "servers differ");
        }
        assert!(first.is_some());
        failures
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_number_is_lost_doubled_or_skipped_when_servers_are_killed() {
    let mut cluster = cluster(5).flag("--snapshot-after-bytes", "32768").start().await;
    let allocators = Allocators::start(|worker| cluster.client_from(worker % 5)).await;
    for _ in 0..3 {
        allocators.progress().await;
        let leader = cluster.leader().await;
        cluster[leader].kill();
        allocators.progress().await;
        let follower = cluster.follower().await;
        cluster[follower].kill();
        allocators.progress().await;
        cluster.start_all().await;

        cluster.servers.iter_mut().for_each(|server| server.kill());
        cluster.start_all().await;
    }
    allocators.progress().await;
    allocators.finish(cluster.servers.iter().map(|server| server.client())).await;
}
