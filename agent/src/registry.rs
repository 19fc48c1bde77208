//! Takes the node's services from all their sources, and runs their checks.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_client::CheckStatus;
use muster_proto::format_duration;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::checks::{Check, CheckState};
use crate::service::{Service, Source};
use crate::wanted::Wanted;

/// Of all the probes that are under way. A process often has only 1,024.
const OPEN_FILES: usize = 900;

/// Clones share it. The checks stop with the last clone.
#[derive(Clone)]
pub(crate) struct Registry {
    pub(crate) node_id: Arc<str>,
    pub(crate) wanted: watch::Sender<Wanted>,
    running: Arc<Mutex<HashMap<Check, AbortOnDropHandle<Infallible>>>>,
    open_files: Arc<Semaphore>,
}

impl Registry {
    pub(crate) fn new(node_id: &str) -> Self {
        Self {
            node_id: node_id.into(),
            wanted: watch::Sender::default(),
            running: Arc::default(),
            open_files: Arc::new(Semaphore::new(OPEN_FILES)),
        }
    }

    /// Replaces the services of one source. A check that is unchanged runs on.
    pub(crate) fn set(&self, source: Source, services: Vec<Service>) {
        let services: Vec<Service> =
            services.into_iter().map(|service| service.on_node(&self.node_id)).collect();
        let mut running = self.running.lock();
        self.wanted.send_if_modified(|wanted| {
            if wanted.services.get(&source) == Some(&services) {
                return false;
            }
            wanted.services.insert(source, services);
            wanted.revision += 1;
            let mut old_tasks = std::mem::take(&mut *running);
            let mut states = HashMap::new();
            let checks = wanted.services.values().flatten().flat_map(|service| &service.checks);
            for check in checks.filter_map(|check| check.to_run()) {
                running.entry(check.clone()).or_insert_with(|| {
                    states.insert(check.clone(), wanted.states.remove(check).unwrap_or_default());
                    old_tasks.remove(check).unwrap_or_else(|| self.start(check.clone()))
                });
            }
            wanted.states = states;
            true
        });
    }

    /// Ends every check, and so every command that is running.
    pub(crate) async fn stop(&self) {
        let tasks = std::mem::take(&mut *self.running.lock());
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
