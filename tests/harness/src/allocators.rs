//! A steady load of allocations, and the check that none was lost, doubled or skipped.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use muster_client::{Client, PoolSpec, Reason, query};
use tokio::task::JoinSet;

use crate::{eventually, require};

/// Makes room for more numbers than any test takes.
pub async fn widen_default_pool(client: &Client) {
    client.put_pool(PoolSpec::extending("default").range(100_000..=9_999_999)).await.unwrap();
}

/// Every name and its number, by number.
pub async fn numbers(client: &Client) -> Vec<(String, u32)> {
    let identities = client.read(query::Identities::all()).await.unwrap().value;
    identities.into_iter().map(|identity| (identity.name, identity.uid)).collect()
}

/// Each name's number, if `stored` is the start of the widened default pool, one name to a number.
pub fn check_gapless(stored: &[(String, u32)]) -> Result<BTreeMap<String, u32>, String> {
    let mut by_name = BTreeMap::new();
    for ((name, uid), expected) in stored.iter().zip((50_000..60_000).chain(100_000..)) {
        if *uid != expected || by_name.insert(name.clone(), *uid).is_some() {
            return Err(format!("{name} has {uid} where {expected} is due to a new name"));
        }
    }
    Ok(by_name)
}

/// Sixteen clients that allocate until they are told to stop.
pub struct Allocators {
    acknowledged: Arc<Mutex<BTreeMap<String, u32>>>,
    stop: Arc<AtomicBool>,
    tasks: JoinSet<usize>,
}

impl Allocators {
    pub async fn start(client_for: impl Fn(usize) -> Client) -> Self {
        widen_default_pool(&client_for(0)).await;
        let mut this =
            Self { acknowledged: Arc::default(), stop: Arc::default(), tasks: JoinSet::new() };
        for worker in 0..16 {
            let client = client_for(worker);
            let acknowledged = this.acknowledged.clone();
            let stop = this.stop.clone();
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
    pub async fn progress(&self) {
        let count = || self.acknowledged.lock().unwrap().len();
        let goal = count() + 100;
        eventually("more allocations", async || require(count(), |&count| count >= goal)).await;
    }

    /// Checks each of `servers` for lost, doubled and skipped numbers. Returns how many calls failed.
    pub async fn finish(self, servers: impl IntoIterator<Item = Client>) -> usize {
        self.stop.store(true, Ordering::Relaxed);
        let failures = self.tasks.join_all().await.into_iter().sum();
        let acknowledged = self.acknowledged.lock().unwrap().clone();
        let mut first = None;
        for server in servers {
            let by_name = check_gapless(&numbers(&server).await).unwrap();
            for (name, uid) in &acknowledged {
                assert_eq!(by_name.get(name), Some(uid), "{name} was acknowledged");
            }
            assert!(*first.get_or_insert(by_name.clone()) == by_name, "servers differ");
        }
        assert!(first.is_some());
        failures
    }
}
