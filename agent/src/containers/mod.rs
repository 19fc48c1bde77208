//! Registers the containers that have the label `muster.service.name`.
//!
//! Docker's list of running containers is the truth, and an event only says that it is worth reading
//! again. So a missed event, or a restart of Docker or of the agent, is repaired by the next list.
//! The one thing that only events show is that a container has been told to stop.

mod daemon;
mod labels;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bollard::models::ContainerSummary;
use futures::StreamExt;
use muster_client::CheckStatus::{Critical, Passing};
use muster_proto::module::ServiceCheck;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::checks::{CheckState, Files};
use crate::config::HostConfig;
use crate::docker::module_of;
use crate::registry::Registry;
use crate::service::{NamedCheck, Service, Source};
use daemon::{Daemon, Event, Health};
use labels::{Labelled, name_of};

const MAX_CONTAINERS: usize = 1000;
const ROUTINE_INTERVAL: Duration = Duration::from_secs(30);
/// Docker may send an event just before its list shows the change, so the list is read once more.
const SECOND_LOOK: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A container that outlives its stop signal by this long is registered again.
const LONGEST_STOP: Duration = Duration::from_secs(120);
const DOCKER: &str = "docker";

/// `projects` holds the Compose projects of the agent's modules.
pub(crate) async fn keep_registering(
    registry: &Registry,
    projects: &Path,
    mut config: watch::Receiver<Arc<HostConfig>>,
) -> Infallible {
    let settings_of =
        |config: &HostConfig| (config.follows_containers, config.docker_socket.clone());
    loop {
        let settings = settings_of(&config.borrow_and_update());
        let following = async {
            match &settings {
                (true, socket) => Follower::new(registry, projects).run(socket.as_deref()).await,
                (false, _) => pending().await,
            }
        };
        let changed = async { config.wait_for(|new| settings_of(new) != settings).await.is_ok() };
        tokio::select! {
            biased;
            true = changed => {}
            never = following => return never,
        }
    }
}

struct Follower<'a> {
    registry: &'a Registry,
    projects: &'a Path,
    /// `None` until Docker has first answered. Till then, what the cluster has stands.
    running: Option<Vec<ContainerSummary>>,
    is_docker_silent: bool,
    /// By id, when each container was told to stop.
    stopping: BTreeMap<String, Instant>,
    /// By id, what the healthcheck of each unhealthy container has said.
    health_outputs: BTreeMap<String, String>,
    /// The mistakes that have been logged, and still stand.
    logged: BTreeSet<String>,
}

impl<'a> Follower<'a> {
    fn new(registry: &'a Registry, projects: &'a Path) -> Self {
        let (stopping, health_outputs, logged) = Default::default();
        Self {
            registry,
            projects,
            running: None,
            is_docker_silent: false,
            stopping,
            health_outputs,
            logged,
        }
    }

    async fn run(mut self, socket: Option<&str>) -> Infallible {
        loop {
            let Err(error) = self.follow(socket).await;
            if !std::mem::replace(&mut self.is_docker_silent, true) {
                tracing::warn!("cannot follow the containers: {error}; still trying");
                self.publish();
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn follow(&mut self, socket: Option<&str>) -> io::Result<Infallible> {
        let daemon = Daemon::new(socket)?;
        let mut events = daemon.events().ready_chunks(MAX_CONTAINERS);
        let mut pause = SECOND_LOOK;
        loop {
            self.look(&daemon).await?;
            let Ok(batch) = timeout(pause, events.next()).await else {
                pause = ROUTINE_INTERVAL;
                continue;
            };
            for event in
                batch.ok_or_else(|| io::Error::other("Docker has closed the connection"))?
            {
                self.note(event?, &daemon).await;
            }
            // A container that stops must not wait for the next list.
            self.publish();
            pause = SECOND_LOOK;
        }
    }

    async fn note(&mut self, event: Event, daemon: &Daemon) {
        match event {
            Event::Started(id) => {
                self.stopping.remove(&id);
                // The last list may show the ports of its former run.
                self.running
                    .iter_mut()
                    .for_each(|all| all.retain(|own| own.id.as_ref() != Some(&id)));
            }
            Event::Signalled(id, signal) if !daemon.is_stop_signal(&id, signal).await => {}
            Event::Signalled(id, _) | Event::Died(id) => {
                self.stopping.insert(id, Instant::now());
            }
            Event::Other => {}
        }
    }

    async fn look(&mut self, daemon: &Daemon) -> io::Result<()> {
        let mut running = daemon.running().await?;
        if std::mem::take(&mut self.is_docker_silent) {
            tracing::info!("Docker answers again");
            // The events that would have ended these may be lost.
            self.stopping.clear();
        }
        // A module's image may carry labels, and the module's author may have no right to that service.
        running.retain(|own| own.labels.iter().all(|all| module_of(all, self.projects).is_none()));
        running.sort_by(|a, b| (a.created, &a.id).cmp(&(b.created, &b.id)));
        let ids: BTreeSet<&String> = running.iter().filter_map(|own| own.id.as_ref()).collect();
        self.stopping.retain(|id, since| ids.contains(id) && since.elapsed() < LONGEST_STOP);
        let unhealthy = running.iter().filter(|own| Health::of(own) == Health::Unhealthy);
        let unhealthy: Vec<String> = unhealthy.filter_map(|own| own.id.clone()).collect();
        self.health_outputs.retain(|id, _| unhealthy.contains(id));
        self.running = Some(running);
        // An unhealthy container must not wait for its output to be read.
        self.publish();
        self.health_outputs.extend(daemon.health_outputs(unhealthy).await);
        self.publish();
        Ok(())
    }

    fn publish(&mut self) {
        let Some(running) = &self.running else { return };
        let mut services = Vec::new();
        let mut mistakes = BTreeSet::new();
        if running.len() > MAX_CONTAINERS {
            mistakes.insert(format!("only the oldest {MAX_CONTAINERS} containers are registered"));
        }
        let is_stopping = |own: &ContainerSummary| {
            own.id.as_ref().is_some_and(|id| self.stopping.contains_key(id))
        };
        for container in running.iter().take(MAX_CONTAINERS).filter(|own| !is_stopping(own)) {
            let name = name_of(container);
            match labels::read(container, &self.registry.node_id) {
                Ok(labelled) => {
                    let logged = |cause| format!("container {name:?}: {cause}");
                    mistakes.extend(labelled.mistake.as_ref().map(logged));
                    services.push(self.judged(container, labelled));
                }
                Err(cause) => {
                    mistakes.insert(format!("container {name:?} is not registered: {cause}"));
                }
            }
        }
        self.registry.set(Source::Docker, services);
        for mistake in mistakes.difference(&self.logged) {
            tracing::warn!("{mistake}");
        }
        self.logged = mistakes;
    }

    /// Adds what Docker thinks of the container.
    fn judged(&self, container: &ContainerSummary, labelled: Labelled) -> Service {
        let Labelled { mut service, local_address, .. } = labelled;
        let state = match Health::of(container) {
            Health::Paused => CheckState::saying(Critical, "its container is paused"),
            Health::Starting => {
                CheckState::saying(Critical, "its container has not passed its healthcheck yet")
            }
            Health::Unhealthy => {
                let cause = "its container fails its healthcheck";
                let output = container.id.as_ref().and_then(|id| self.health_outputs.get(id));
                CheckState::new(
                    Critical,
                    cause,
                    &format!("{cause}\n{}", output.map_or("", |own| own)),
                )
            }
            Health::Healthy => CheckState::saying(Passing, "its container passes its healthcheck"),
            Health::Unchecked => CheckState::saying(Passing, "its container runs"),
        };
        // A container may outlive Docker or stop with it, and only its port can tell which.
        let is_probed = service.checks.iter().any(|check| check.to_run().is_some());
        if let Some(address) = local_address.filter(|_| self.is_docker_silent && !is_probed) {
            let tcp = Some(address.to_string());
            let given = ServiceCheck { tcp, interval: Some("1s".into()), ..Default::default() };
            service.checks.push(NamedCheck::or_failing(&given, &Files::default()));
        }
        service.checks.insert(0, NamedCheck::observed(DOCKER, state));
        service
    }
}
