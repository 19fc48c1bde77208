//! Takes the node's services from all their sources, and runs their checks.

use std::collections::HashMap;
use std::convert::Infallible;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use muster_client::CheckStatus;
use muster_proto::format_duration;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::checks::{Check, CheckState};
use crate::service::{Declared, FirstStates, Service, Source};
use crate::wanted::{Tracked, Wanted};

/// Of all the probes that are under way. A process often has only 1,024.
const OPEN_FILES: usize = 900;

/// Clones share it. The checks stop with the last clone.
#[derive(Clone)]
pub(crate) struct Registry {
    pub(crate) node_id: Arc<str>,
    pub(crate) wanted: watch::Sender<Wanted>,
    /// The last revision that the cluster has, but for instances that it refuses.
    pub(crate) reported: watch::Sender<u64>,
    /// Tells the reporter that a caller waits for it.
    pub(crate) hurry: Arc<Notify>,
    running: Arc<Mutex<HashMap<Check, AbortOnDropHandle<Infallible>>>>,
    open_files: Arc<Semaphore>,
}

impl Registry {
    pub(crate) fn new(node_id: &str) -> Self {
        Self {
            node_id: node_id.into(),
            wanted: watch::Sender::default(),
            reported: watch::Sender::default(),
            hurry: Arc::default(),
            running: Arc::default(),
            open_files: Arc::new(Semaphore::new(OPEN_FILES)),
        }
    }

    /// For a source that has only services.
    pub(crate) fn set(&self, source: Source, services: Vec<Service>) {
        self.declare(source, Declared { services, ..Declared::default() }, FirstStates::new());
    }

    /// Replaces what one source says. A check that is unchanged runs on.
    pub(crate) fn declare(&self, source: Source, mut declared: Declared, first: FirstStates) {
        let services = declared.services.into_iter();
        declared.services = services.map(|service| service.on_node(&self.node_id)).collect();
        let mut running = self.running.lock();
        self.wanted.send_if_modified(|wanted| {
            if wanted.sources.get(&source) == Some(&declared) {
                return false;
            }
            wanted.sources.insert(source, declared);
            wanted.revision += 1;
            let mut old_tasks = take(&mut *running);
            let mut old_states = take(&mut wanted.states);
            let mut remembered = take(&mut wanted.remembered);
            let mut states = HashMap::new();
            for (_, named) in wanted.all_checks() {
                let Some(check) = named.to_run() else { continue };
                running.entry(check.clone()).or_insert_with(|| {
                    let tracked = (remembered.remove(&named.id).map(Tracked::assuming))
                        .or_else(|| old_states.remove(check))
                        .or_else(|| first.get(&named.id).cloned().map(Tracked::assuming));
                    states.insert(check.clone(), tracked.unwrap_or_default());
                    old_tasks.remove(check).unwrap_or_else(|| self.start(check.clone()))
                });
                // Equal probes share a state, and a new one must not inherit how long that has failed.
                if let Some(tracked) =
                    states.get_mut(check).filter(|_| first.contains_key(&named.id))
                {
                    tracked.critical_since = tracked.critical_since.map(|_| Instant::now());
                }
            }
            wanted.states = states;
            wanted.remembered = remembered;
            true
        });
    }

    /// Tells a TTL check its state, and starts its time anew.
    pub(crate) fn renew(&self, check: &Check, state: CheckState) {
        self.wanted.send_if_modified(|wanted| {
            if let Some(tracked) = wanted.states.get_mut(check) {
                tracked.renewed = Some(Instant::now());
            }
            wanted.note(check, state)
        });
    }

    /// Resolves once the cluster has been told all that is wanted now.
    pub(crate) async fn reported(&self) {
        let revision = self.wanted.borrow().revision;
        let _ = self.reported.subscribe().wait_for(|&reported| reported >= revision).await;
    }

    /// Ends every check, and so every command that is running.
    pub(crate) async fn stop(&self) {
        let tasks = take(&mut *self.running.lock());
        for task in tasks.into_values() {
            task.abort();
            let _ = task.await;
        }
    }

    fn start(&self, check: Check) -> AbortOnDropHandle<Infallible> {
        let wanted = self.wanted.clone();
        let open_files = self.open_files.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            match &check {
                Check::Probed(probed) => {
                    let report = |state| {
                        wanted.send_if_modified(|wanted| wanted.note(&check, state));
                    };
                    probed.keep_running(&open_files, report).await
                }
                Check::Ttl { id, ttl } => keep_expiring(&check, id, *ttl, &wanted).await,
            }
        }))
    }
}

/// A renewal only ever puts the deadline off, so it need not wake this.
async fn keep_expiring(
    check: &Check,
    id: &str,
    ttl: Duration,
    wanted: &watch::Sender<Wanted>,
) -> Infallible {
    let mut deadline = Instant::now() + ttl;
    loop {
        sleep_until(deadline).await;
        wanted.send_if_modified(|wanted| {
            let renewed = wanted.states.get(check).and_then(|tracked| tracked.renewed);
            let later = renewed.map(|at| at + ttl).filter(|due| *due > Instant::now());
            deadline = later.unwrap_or(Instant::now() + ttl);
            let cause = format!("check {id:?} was not renewed within {}", format_duration(ttl));
            let has_expired = later.is_none()
                && wanted.note(check, CheckState::saying(CheckStatus::Critical, &cause));
            if has_expired {
                tracing::warn!("a check fails: {cause}");
            }
            has_expired
        });
    }
}
