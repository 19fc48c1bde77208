//! The names that were asked for lately, each with a watch that keeps it current.
//!
//! # Invariants
//!
//! - A name has one watch, however many ask for it, and a query for a watched name calls no server.
//! - An answer that no server confirms is served for at most `serve_stale_for`.
//! - The cache holds at most [`MAX_NAMES`] names. Past [`MAX_BYTES`] it drops names at the next miss
//!   or sweep. Names that do not exist go first, so a flood of those displaces no service.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use muster_client::{Error, Reason};
use muster_dns::{Directory, Found, Reading};
use muster_proto::v1::{ResolveNameRequest, ResolveNameResponse, Voters};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::entry::{Known, Upstream};

const MAX_NAMES: usize = 512;
const MAX_BYTES: usize = 16 << 20;
/// A name that nobody has asked for in this time is no longer watched. Its last answer is kept.
const IDLE_AFTER: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// How long a query waits for the cluster, without an older answer and with one.
const COLD_PATIENCE: Duration = Duration::from_secs(4);
const WARM_PATIENCE: Duration = Duration::from_millis(300);
/// The records of more targets are made on another thread, where they delay no heartbeat.
const INLINE_TARGETS: usize = 1024;

pub(super) struct Cache {
    upstream: Arc<Upstream>,
    entries: Mutex<HashMap<ResolveNameRequest, Entry>>,
}

struct Entry {
    known: watch::Sender<Known>,
    last_used: Instant,
    /// `None` while the name is idle.
    follower: Option<AbortOnDropHandle<Infallible>>,
}

impl Entry {
    /// The entry with the least worth is dropped first.
    fn worth(&self) -> (bool, bool, bool, Instant) {
        let known = self.known.borrow();
        let exists = known.answer.as_ref().is_some_and(|answer| answer.exists);
        let has_callers = self.known.receiver_count() > 0;
        (has_callers, exists, known.is_awaited(), self.last_used)
    }
}

impl Cache {
    pub(super) fn new(upstream: Upstream) -> Self {
        Self { upstream: upstream.into(), entries: Mutex::default() }
    }

    pub(super) async fn keep_sweeping(&self) -> Infallible {
        loop {
            sleep(SWEEP_INTERVAL).await;
            let mut entries = self.entries.lock();
            entries.retain(|_, entry| {
                if entry.last_used.elapsed() > IDLE_AFTER && entry.follower.take().is_some() {
                    entry.known.send_modify(|known| {
                        known.unconfirmed_since.get_or_insert_with(Instant::now);
                        known.failure = None;
                    });
                }
                entry.follower.is_some() || self.usable(&entry.known.borrow()).is_some()
            });
            trim(&mut entries, MAX_NAMES);
        }
    }

    fn usable(&self, known: &Known) -> Option<Arc<ResolveNameResponse>> {
        let limit = self.upstream.options.serve_stale_for;
        known
            .answer
            .clone()
            .filter(|_| known.unconfirmed_since.is_none_or(|at| at.elapsed() < limit))
    }

    fn subscribe(&self, request: ResolveNameRequest) -> watch::Receiver<Known> {
        let mut entries = self.entries.lock();
        if !entries.contains_key(&request) {
            trim(&mut entries, MAX_NAMES - 1);
        }
        let now = Instant::now();
        let new = || Entry {
            known: watch::Sender::new(Known::nothing()),
            last_used: now,
            follower: None,
        };
        let entry = entries.entry(request.clone()).or_insert_with(new);
        entry.last_used = now;
        entry.follower.get_or_insert_with(|| {
            let following = self.upstream.clone().follow(request, entry.known.clone());
            AbortOnDropHandle::new(tokio::spawn(following))
        });
        entry.known.subscribe()
    }

    async fn get(&self, request: ResolveNameRequest) -> Result<Arc<ResolveNameResponse>, Error> {
        let mut known = self.subscribe(request);
        let has_answer = self.usable(&known.borrow()).is_some();
        let patience = if has_answer { WARM_PATIENCE } else { COLD_PATIENCE };
        let _ = timeout(patience, known.wait_for(|known| !known.is_awaited())).await;
        let known = known.borrow();
        self.usable(&known).ok_or_else(|| known.failure.clone().unwrap_or_else(no_server))
    }
}

fn trim(entries: &mut HashMap<ResolveNameRequest, Entry>, most_names: usize) {
    let mut bytes: usize = entries.values().map(|entry| entry.known.borrow().bytes).sum();
    // One answer stays whatever its size, or each query would fetch it again.
    while entries.len() > most_names || bytes > MAX_BYTES && entries.len() > 1 {
        let least = entries.iter().min_by_key(|(_, entry)| entry.worth());
        let Some(request) = least.map(|(request, _)| request.clone()) else { return };
        let freed = entries.remove(&request).map_or(0, |entry| entry.known.borrow().bytes);
        bytes = bytes.saturating_sub(freed);
    }
}

fn no_server() -> Error {
    Reason::NotApplied.because("no server has answered")
}

impl Directory for Cache {
    async fn open(&self) -> Result<impl Reading, Error> {
        Ok(self)
    }
}

impl Reading for &Cache {
    async fn resolve<T: Send + 'static>(
        &self,
        request: ResolveNameRequest,
        take: impl FnOnce(Found) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let answer = self.get(request).await?;
        let is_small = answer.targets.len() <= INLINE_TARGETS;
        let work = move || take(Found { exists: answer.exists, targets: &answer.targets });
        if is_small {
            return Ok(work());
        }
        self.upstream.platform.workers.run(work).await.map_err(|_| no_server())
    }

    async fn servers(&self) -> Result<Vec<String>, Error> {
        let client = self.upstream.client()?;
        let learning = async {
            // A client knows its cluster's id before it knows the voters.
            let mut voters = Voters::default();
            while voters.rpc_addresses.is_empty() {
                voters = client.voters_other_than(&voters).await;
            }
            voters.rpc_addresses
        };
        timeout(COLD_PATIENCE, learning).await.map_err(|_| no_server())
    }

    fn datacenter(&self) -> String {
        self.upstream.standing.borrow().datacenter.clone()
    }

    fn index(&self) -> u64 {
        self.upstream.index.load(Relaxed)
    }
}
