//! The way to Docker's API, and the containers of this agent's modules as it shows them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bollard::errors::Error;
use bollard::models::{
    ContainerInspectResponse, EndpointSettings, EventMessage, HealthStatusEnum,
    NetworkConnectRequest, NetworkCreateRequest, NetworkDisconnectRequest,
};
use bollard::query_parameters::{EventsOptions, ListContainersOptions, ListVolumesOptions};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use muster_proto::root_cause;

const CALL_LIMIT: Duration = Duration::from_secs(10);
/// Docker waits for a container's `stop_grace_period`.
const STOP_LIMIT: Duration = Duration::from_secs(15 * 60);
const DIRECTORY_LABEL: &str = "com.docker.compose.project.working_dir";
const SERVICE_LABEL: &str = "com.docker.compose.service";
/// The host's interface for the network that modules share.
const BRIDGE: &str = "br-muster";
const EVENTS: [&str; 7] =
    ["create", "start", "die", "destroy", "health_status", "pause", "unpause"];

/// It sees only the containers that Compose has started from a directory in `projects`.
#[derive(Clone)]
pub(crate) struct Docker {
    api: bollard::Docker,
    projects: PathBuf,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Container {
    /// Docker's name for it.
    pub(crate) name: String,
    pub(crate) module: String,
    /// Its id in the manifest.
    pub(crate) id: String,
    pub(crate) phase: Phase,
    pub(crate) health: Health,
    /// How often Docker has started it again since it was last started on request.
    pub(crate) restarts: i64,
    /// Its aliases, by network.
    pub(crate) networks: BTreeMap<String, Vec<String>>,
    pub(crate) volumes: Vec<LocalVolume>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Phase {
    #[default]
    Created,
    Running {
        uptime: Duration,
    },
    Restarting,
    Paused,
    Exited {
        code: i64,
    },
}

/// The verdict of a container's `healthcheck`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Health {
    #[default]
    Unchecked,
    Starting,
    Healthy,
    Unhealthy,
}

#[derive(Debug, Clone)]
pub(crate) struct LocalVolume {
    pub(crate) name: String,
    /// Where its files are on the host.
    pub(crate) path: String,
    pub(crate) target: String,
}

pub(crate) fn failed(error: Error) -> io::Error {
    io::Error::other(format!("Docker: {}", root_cause(&error)))
}

fn has_status(error: &Error, wanted: u16) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code, .. } if *status_code == wanted)
}

/// Without `socket`, it meets the daemon that `docker` would meet by `DOCKER_HOST`.
pub(crate) fn connect(socket: Option<&str>) -> io::Result<bollard::Docker> {
    let api = match socket {
        // `connect_with_unix` would demand the newest version of the API, which older daemons refuse.
        Some(path) => bollard::Docker::connect_with_host(&format!("unix://{path}")),
        None => bollard::Docker::connect_with_defaults(),
    };
    Ok(api.map_err(failed)?.with_timeout(CALL_LIMIT))
}

/// These `actions` of the containers that have `label`, from the start of this second on.
pub(crate) fn container_events(
    api: &bollard::Docker,
    label: &str,
    actions: &[&str],
) -> BoxStream<'static, io::Result<EventMessage>> {
    let filters = [("type", &["container"][..]), ("label", &[label][..]), ("event", actions)];
    let owned = |(key, values): (&str, &[&str])| {
        (key.to_owned(), values.iter().map(ToString::to_string).collect())
    };
    // The call is made only when the stream is first polled.
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let since = Some(now.as_secs().to_string());
    let filters = Some(filters.map(owned).into());
    api.events(Some(EventsOptions { since, until: None, filters })).map_err(failed).boxed()
}

/// The module of a container that Compose has started from a directory in `projects`.
pub(crate) fn module_of<'a>(
    labels: &'a HashMap<String, String>,
    projects: &Path,
) -> Option<&'a str> {
    Path::new(labels.get(DIRECTORY_LABEL)?).strip_prefix(projects).ok()?.to_str()
}

impl Docker {
    pub(crate) fn new(socket: Option<&str>, projects: &Path) -> io::Result<Self> {
        Ok(Self { api: connect(socket)?, projects: projects.into() })
    }

    /// Those of one module, or of all.
    pub(crate) async fn containers(&self, module: Option<&str>) -> io::Result<Vec<Container>> {
        let directory = match module {
            Some(name) => format!("{DIRECTORY_LABEL}={}", self.projects.join(name).display()),
            None => DIRECTORY_LABEL.into(),
        };
        let labels = vec![directory, "com.docker.compose.oneoff=False".into()];
        let filters = Some(HashMap::from([("label".into(), labels)]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let mut found = Vec::new();
        for listed in self.api.list_containers(Some(options)).await.map_err(failed)? {
            let Some((module, id)) = listed.labels.and_then(|all| self.owner_by(&all)) else {
                continue;
            };
            match self.api.inspect_container(&listed.id.unwrap_or_default(), None).await {
                Ok(details) => found.push(Container { module, id, ..details.into() }),
                Err(error) if has_status(&error, 404) => {}
                Err(error) => return Err(failed(error)),
            }
        }
        Ok(found)
    }

    fn owner_by(&self, labels: &HashMap<String, String>) -> Option<(String, String)> {
        Some((module_of(labels, &self.projects)?.into(), labels.get(SERVICE_LABEL)?.clone()))
    }

    /// Yields after each change of a container from now on, and ends with the connection.
    pub(crate) fn changes(&self) -> BoxStream<'static, ()> {
        let events = container_events(&self.api, DIRECTORY_LABEL, &EVENTS);
        events.take_while(|event| std::future::ready(event.is_ok())).map(drop).boxed()
    }

    pub(crate) async fn stop(&self, container: &Container) -> io::Result<()> {
        let patient = self.api.clone().with_timeout(STOP_LIMIT);
        patient.stop_container(&container.name, None).await.map(drop).map_err(failed)
    }

    pub(crate) async fn volume_names(&self) -> io::Result<BTreeSet<String>> {
        let listed = self.api.list_volumes(None::<ListVolumesOptions>).await.map_err(failed)?;
        Ok(listed.volumes.into_iter().flatten().map(|volume| volume.name).collect())
    }

    async fn has_network(&self, network: &str) -> io::Result<bool> {
        match self.api.inspect_network(network, None).await {
            Ok(_) => Ok(true),
            Err(error) if has_status(&error, 404) => Ok(false),
            Err(error) => Err(failed(error)),
        }
    }

    /// Makes `network` if it is missing, without a route to the outside.
    pub(crate) async fn attach(
        &self,
        container: &Container,
        network: &str,
        aliases: &[String],
    ) -> io::Result<()> {
        if !self.has_network(network).await? {
            // Docker before 25 makes a second network of one name, after which neither can be joined.
            // It does refuse a second one on the same bridge, so only one of two agents succeeds here.
            let request = NetworkCreateRequest {
                name: network.into(),
                internal: Some(true),
                options: Some([("com.docker.network.bridge.name".into(), BRIDGE.into())].into()),
                ..Default::default()
            };
            if let Err(error) = self.api.create_network(request).await
                && !self.has_network(network).await?
            {
                return Err(failed(error));
            }
        }
        let endpoint = EndpointSettings { aliases: Some(aliases.into()), ..Default::default() };
        let request = NetworkConnectRequest {
            container: container.name.clone(),
            endpoint_config: Some(endpoint),
        };
        self.api.connect_network(network, request).await.map_err(failed)
    }

    pub(crate) async fn detach(&self, container: &Container, network: &str) -> io::Result<()> {
        let request = NetworkDisconnectRequest { container: container.name.clone(), force: None };
        self.api.disconnect_network(network, request).await.map_err(failed)
    }
}

impl From<ContainerInspectResponse> for Container {
    fn from(details: ContainerInspectResponse) -> Self {
        let state = details.state.unwrap_or_default();
        let started = state.started_at.and_then(|time| humantime::parse_rfc3339(&time).ok());
        let phase = match (state.restarting, state.paused, state.running, started) {
            (Some(true), ..) => Phase::Restarting,
            (_, Some(true), ..) => Phase::Paused,
            (_, _, Some(true), _) => {
                let uptime = started.and_then(|time| time.elapsed().ok());
                // A clock that was set back must not make it new again.
                Phase::Running { uptime: uptime.unwrap_or(Duration::MAX) }
            }
            (.., Some(_)) => Phase::Exited { code: state.exit_code.unwrap_or(0) },
            // Docker dates the start of such a container to the year 1, which does not parse.
            (.., None) => Phase::Created,
        };
        let health = match state.health.and_then(|health| health.status) {
            Some(HealthStatusEnum::STARTING) => Health::Starting,
            Some(HealthStatusEnum::HEALTHY) => Health::Healthy,
            Some(HealthStatusEnum::UNHEALTHY) => Health::Unhealthy,
            _ => Health::Unchecked,
        };
        let networks = details.network_settings.and_then(|all| all.networks).into_iter().flatten();
        let mounts = details.mounts.into_iter().flatten();
        let volumes =
            mounts.filter(|own| own.driver.as_deref() == Some("local")).filter_map(|own| {
                Some(LocalVolume { name: own.name?, path: own.source?, target: own.destination? })
            });
        Self {
            name: details.name.unwrap_or_default().trim_start_matches('/').into(),
            phase,
            health,
            restarts: details.restart_count.unwrap_or(0),
            networks: networks.map(|(name, own)| (name, own.aliases.unwrap_or_default())).collect(),
            volumes: volumes.collect(),
            ..Self::default()
        }
    }
}
