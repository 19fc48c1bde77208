//! Follows the modules that the reconciler has set up: their containers, services and status.
//!
//! The reconciler says in an [`Outcome`] what it has started. After each outcome, each event of Docker
//! and each verdict of a check, [`Observer`] looks at the containers. From that it derives the
//! instances that the node is to have, and the status that the cluster is told.

mod network;
mod outcome;
mod reports;
mod services;
mod status;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

pub(crate) use network::Aliases;
pub(crate) use outcome::{Deployment, Kept, Member, Outcome};

use crate::config::HostConfig;
use crate::connection::Connection;
use crate::docker::Docker;
use crate::registry::Registry;
use crate::service::Source;
use reports::Reports;
use services::Verdicts;
use status::Sight;

/// Finds what an event that was lost would have shown.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(30);
/// Between looks while a status may change with time alone.
const UNSETTLED_INTERVAL: Duration = Duration::from_secs(1);
/// Gathers the events that come together.
const GATHERING: Duration = Duration::from_millis(100);

pub(crate) struct Observer<'a> {
    /// Holds the modules' Compose projects. `None` keeps the observer away from Docker.
    pub(crate) projects: Option<PathBuf>,
    pub(crate) config: watch::Receiver<Arc<HostConfig>>,
    /// These come straight from the declaration, since a container may need its names to start.
    pub(crate) aliases: watch::Receiver<Aliases>,
    pub(crate) outcome: watch::Receiver<Option<Outcome>>,
    /// It is notified when a container has been removed.
    pub(crate) repair: &'a Notify,
    pub(crate) registry: &'a Registry,
}

impl Observer<'_> {
    pub(crate) async fn run(self, connection: &Connection<'_>) -> Infallible {
        let (reports, to_send) = watch::channel(Reports::default());
        tokio::select! {
            never = self.observe(reports) => never,
            never = reports::keep_sending(connection, to_send) => never,
        }
    }

    async fn observe(mut self, reports: watch::Sender<Reports>) -> Infallible {
        let mut wanted = self.registry.wanted.subscribe();
        let mut events = None;
        let mut missing = BTreeSet::new();
        loop {
            let outcome = self.outcome.borrow_and_update().clone();
            let sight = self.look(&mut events).await;
            let mut is_settled = !matches!(sight, Sight::Failed(_));
            let mut has_modules = false;
            if let Some(outcome) = outcome {
                self.registry.set(Source::Modules, services::all(&outcome, &sight));
                let news = {
                    let wanted = wanted.borrow_and_update();
                    let verdicts = Verdicts { wanted: &wanted, node_id: &self.registry.node_id };
                    Reports::new(&outcome, |module| status::of(module, &sight, &verdicts))
                };
                has_modules = !outcome.modules.is_empty();
                reports.send_if_modified(|old| std::mem::replace(old, news.clone()) != news);
                is_settled &= !sight.has_young_container();
                let now_missing = status::removed_containers(&outcome, &sight);
                if !now_missing.is_subset(&missing) {
                    self.repair.notify_one();
                }
                missing = now_missing;
            }
            tokio::select! {
                Ok(()) = self.outcome.changed() => {}
                Ok(()) = self.aliases.changed() => {}
                Ok(()) = self.config.changed() => events = None,
                Ok(()) = wanted.changed(), if has_modules => {}
                () = next_change(&mut events) => {}
                () = sleep(if is_settled { ROUTINE_INTERVAL } else { UNSETTLED_INTERVAL }) => {}
            }
            sleep(GATHERING).await;
        }
    }

    async fn look(&mut self, events: &mut Option<BoxStream<'static, ()>>) -> Sight {
        let aliases = self.aliases.borrow_and_update().clone();
        let socket = self.config.borrow_and_update().docker_socket.clone();
        let Some(projects) = self.projects.as_ref().filter(|_| !aliases.is_empty()) else {
            *events = None;
            return Sight::NotAsked;
        };
        let looking = async {
            let docker = Docker::new(socket.as_deref(), projects)?;
            let changes = events.take().unwrap_or_else(|| docker.changes());
            let containers = docker.containers(None).await?;
            *events = Some(changes);
            let unreachable = aliases.attach(&docker, &containers).await;
            std::io::Result::Ok(Sight::Seen { containers, unreachable })
        };
        looking.await.unwrap_or_else(|error| Sight::Failed(error.to_string()))
    }
}

/// Resolves after an event, or a little after the stream has ended.
async fn next_change(events: &mut Option<BoxStream<'static, ()>>) {
    let Some(stream) = events else { return pending().await };
    let mut ready = stream.ready_chunks(1024);
    if ready.next().await.is_none() {
        *events = None;
        sleep(UNSETTLED_INTERVAL).await;
    }
}
