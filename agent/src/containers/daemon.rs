//! What Docker says about the labelled containers.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bollard::models::{
    ContainerInspectResponse, ContainerSummary, ContainerSummaryStateEnum, EventMessage,
};
use bollard::query_parameters::ListContainersOptions;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::labels::NAME;
use crate::docker::{connect, container_events, failed};

const EVENTS: [&str; 7] = ["start", "kill", "die", "health_status", "pause", "unpause", "rename"];
/// Inspecting waits for the container's lock. That must not hold up the events of the others.
const INSPECTION_LIMIT: Duration = Duration::from_millis(300);
const INSPECTIONS_AT_ONCE: usize = 8;
/// The signals that images name as their `STOPSIGNAL`, beside SIGTERM.
const STOP_SIGNALS: [(&str, Signal); 7] = [
    ("HUP", Signal::HUP),
    ("INT", Signal::INT),
    ("QUIT", Signal::QUIT),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
    ("WINCH", Signal::WINCH),
    ("ABRT", Signal::ABORT),
];
/// systemd's SIGRTMIN+3, as Docker counts it.
const HALT: (&str, i32) = ("RTMIN+3", 37);

pub(super) struct Daemon(bollard::Docker);

/// Each has the id of its container.
pub(super) enum Event {
    Started(String),
    Signalled(String, i32),
    Died(String),
    Other,
}

#[derive(PartialEq)]
pub(super) enum Health {
    Paused,
    Starting,
    Unhealthy,
    Healthy,
    Unchecked,
}

impl Health {
    /// Older versions of Docker's list give the health only at the end of the status.
    pub(super) fn of(container: &ContainerSummary) -> Self {
        match container.status.as_deref().unwrap_or_default() {
            _ if container.state == Some(ContainerSummaryStateEnum::PAUSED) => Self::Paused,
            status if status.ends_with("(health: starting)") => Self::Starting,
            status if status.ends_with("(unhealthy)") => Self::Unhealthy,
            status if status.ends_with("(healthy)") => Self::Healthy,
            _ => Self::Unchecked,
        }
    }
}

impl From<EventMessage> for Event {
    fn from(message: EventMessage) -> Self {
        let actor = message.actor.unwrap_or_default();
        let id = actor.id.unwrap_or_default();
        let signal = actor.attributes.and_then(|all| all.get("signal")?.parse().ok());
        match (message.action.as_deref(), signal) {
            (Some("start"), _) => Self::Started(id),
            (Some("kill"), Some(signal)) => Self::Signalled(id, signal),
            (Some("die"), _) => Self::Died(id),
            _ => Self::Other,
        }
    }
}

impl Daemon {
    pub(super) fn new(socket: Option<&str>) -> io::Result<Self> {
        connect(socket).map(Self)
    }

    /// Paused containers are among them, and those that wait to be restarted are not.
    pub(super) async fn running(&self) -> io::Result<Vec<ContainerSummary>> {
        let filters = Some(HashMap::from([
            ("label".into(), vec![NAME.into()]),
            ("status".into(), vec!["running".into(), "paused".into()]),
        ]));
        let options = ListContainersOptions { filters, ..Default::default() };
        self.0.list_containers(Some(options)).await.map_err(failed)
    }

    pub(super) fn events(&self) -> BoxStream<'static, io::Result<Event>> {
        container_events(&self.0, NAME, &EVENTS).map_ok(Event::from).boxed()
    }

    /// `docker kill` also sends the signals that make a program reload.
    pub(super) async fn is_stop_signal(&self, id: &str, signal: i32) -> bool {
        if [Signal::TERM, Signal::KILL].iter().any(|own| own.as_raw() == signal) {
            return true;
        }
        let details = timeout(INSPECTION_LIMIT, self.inspect(id)).await.ok().flatten();
        let given = details.and_then(|details| details.config?.stop_signal).unwrap_or_default();
        let given = given.to_ascii_uppercase();
        let mut known = STOP_SIGNALS.iter().map(|(name, own)| (*name, own.as_raw())).chain([HALT]);
        given == signal.to_string()
            || known.any(|own| own == (given.trim_start_matches("SIG"), signal))
    }

    /// What the healthcheck of each container has last printed, as far as Docker tells that promptly.
    pub(super) async fn health_outputs(&self, ids: Vec<String>) -> Vec<(String, String)> {
        let output_of = async |id: String| {
            let output = self.inspect(&id).await?.state?.health?.log?.pop()?.output?;
            Some((id, output))
        };
        let outputs = stream::iter(ids).map(output_of).buffer_unordered(INSPECTIONS_AT_ONCE);
        outputs.take_until(sleep(INSPECTION_LIMIT)).filter_map(std::future::ready).collect().await
    }

    async fn inspect(&self, id: &str) -> Option<ContainerInspectResponse> {
        self.0.inspect_container(id, None).await.ok()
    }
}
