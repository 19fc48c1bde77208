//! From a labelled container to its service.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bollard::models::{ContainerSummary, PortSummary, PortSummaryTypeEnum};
use muster_client::{CheckStatus, Instance};
use muster_proto::check::{Check as _, Problems};
use muster_proto::module::{SERVICE_LABELS, ServiceCheck};
use muster_proto::v1::RegisterInstancesRequest;
use muster_proto::{Quoted, message, namespace_or_default, spelling_hint};

use crate::checks::{Check, CheckState, Files};
use crate::service::{Judge, NamedCheck, Service};

pub(super) const NAME: &str = "muster.service.name";
const PORT: &str = "muster.service.port";
const TAGS: &str = "muster.service.tags";
const NAMESPACE: &str = "muster.service.namespace";
const NETWORK: &str = "muster.service.network";
const HTTP_CHECK: &str = "muster.check.http";
const KNOWN: [&str; 6] = [NAME, PORT, TAGS, NAMESPACE, NETWORK, HTTP_CHECK];
const TAG_PREFIX: &str = "traefik.";
/// The kind of the check that shows a mistake in the labels.
const LABELS: &str = "labels";

pub(super) struct Labelled {
    /// It lacks the check that says what Docker thinks of the container.
    pub(super) service: Service,
    /// Where this host reaches the service, if that is by TCP.
    pub(super) local_address: Option<SocketAddr>,
    /// What is wrong with the labels. The service's checks show that too.
    pub(super) mistake: Option<String>,
}

/// Where a service is reached.
#[derive(Default)]
struct Place {
    /// `None` stands for the node's.
    address: Option<IpAddr>,
    port: u16,
    is_udp: bool,
}

pub(super) fn name_of(container: &ContainerSummary) -> &str {
    // A legacy link adds names that hold a second slash.
    let names = container.names.iter().flatten().map(|name| name.trim_start_matches('/'));
    names.min_by_key(|name| name.contains('/')).unwrap_or_default()
}

/// Fails if the labels give no instance that the cluster would take.
pub(super) fn read(container: &ContainerSummary, node_id: &str) -> Result<Labelled, String> {
    let labels: BTreeMap<&str, &str> =
        container.labels.iter().flatten().map(|(key, value)| (&**key, value.trim())).collect();
    let label = |key: &str| labels.get(key).copied().unwrap_or_default();
    let listed = label(TAGS).split(',').map(str::trim).filter(|tag| !tag.is_empty());
    let of_traefik = labels.iter().filter(|(key, _)| key.starts_with(TAG_PREFIX));
    let of_traefik = of_traefik.map(|(key, value)| format!("{key}={value}"));
    let mut row = message!(Instance {
        // A container that is made anew keeps its name, and so its instance keeps its id.
        id: format!("{}-{}-{node_id}", label(NAME), name_of(container)),
        service_name: label(NAME).to_owned(),
        namespace: namespace_or_default(label(NAMESPACE)).to_owned(),
        alloc_id: container.id.clone().unwrap_or_default(),
        tags: listed.map(str::to_owned).chain(of_traefik).collect(),
        weight: Some(1),
    });
    check_row(&row)?;

    let mut checks = Vec::new();
    let mut local_address = None;
    let setting_up = place(container, label(PORT), label(NETWORK)).and_then(|place| {
        row.address = place.address.map(|address| address.to_string()).unwrap_or_default();
        row.port = place.port.into();
        let local =
            SocketAddr::new(place.address.unwrap_or(Ipv4Addr::LOCALHOST.into()), place.port);
        local_address = (place.port > 0 && !place.is_udp).then_some(local);
        checks.extend(http_check(label(HTTP_CHECK), local)?);
        Ok(())
    });
    let mistake = match setting_up {
        Err(cause) => Some((CheckStatus::Critical, cause)),
        Ok(()) => unknown_label(labels.keys().copied()).map(|cause| (CheckStatus::Warning, cause)),
    };
    if let Some((status, cause)) = &mistake {
        checks.push(NamedCheck::observed(LABELS, CheckState::saying(*status, cause)));
    }
    let mistake = mistake.map(|(_, cause)| cause);
    Ok(Labelled { service: Service { row, checks }, local_address, mistake })
}

fn check_row(row: &Instance) -> Result<(), String> {
    let mut problems = Problems::default();
    message!(RegisterInstancesRequest { instances: vec![row.clone()] }).check(&mut problems);
    // The id is made from the name, so its faults come last.
    let first = problems.into_listed().into_iter().min_by_key(|(field, _)| field.ends_with(".ID"));
    let Some((field, cause)) = first else { return Ok(()) };
    Err(match field.rsplit('.').next() {
        Some("ServiceName") => format!("{NAME}: {cause}"),
        Some("Namespace") => format!("{NAMESPACE}: {cause}"),
        _ => format!("its instance {cause}"),
    })
}

fn unknown_label<'a>(mut keys: impl Iterator<Item = &'a str>) -> Option<String> {
    let is_own = |key: &str| SERVICE_LABELS.iter().any(|prefix| key.starts_with(prefix));
    let key = keys.find(|key| is_own(key) && !KNOWN.contains(key))?;
    Some(format!(
        "the label {} has no effect{}",
        Quoted(key),
        spelling_hint(key, KNOWN.into_iter())
    ))
}

/// The label is a path on the service's own port, or a whole URL.
fn http_check(label: &str, local: SocketAddr) -> Result<Option<NamedCheck>, String> {
    let url = match label {
        "" => return Ok(None),
        url if url.contains("://") => url.to_owned(),
        _ if local.port() == 0 => return Err(format!("{HTTP_CHECK} needs the label {PORT}")),
        path => format!("http://{local}/{}", path.trim_start_matches('/')),
    };
    let given = ServiceCheck { http: Some(url), ..ServiceCheck::default() };
    let made = Check::new(&given, &Files::default());
    let mut check = made.map_err(|mistake| format!("{HTTP_CHECK}: {}", mistake.cause))?;
    if let Check::Probed(probed) = &mut check {
        probed.warms_up = true;
    }
    Ok(Some(NamedCheck::new(&given, Judge::Agent(check))))
}

fn place(container: &ContainerSummary, port: &str, network: &str) -> Result<Place, String> {
    let mut ports: Vec<&PortSummary> = container.ports.iter().flatten().collect();
    // Of the bindings of one port, TCP comes first, and then the one on all of the host's addresses.
    ports.sort_by_key(|own| (is_udp(own), bound_address(own), own.public_port));
    let number = match port {
        "" => only_port(&ports)?,
        text => text
            .trim_end_matches("/tcp")
            .trim_end_matches("/udp")
            .parse()
            .map_err(|_| format!("{PORT}: {} is not a number from 0 to 65535", Quoted(text)))?,
    };
    ports.retain(|own| is_udp(own) || !port.ends_with("/udp"));
    // The label names the container's port. People also write the host's, which is clear enough.
    let of_container = ports.iter().filter(|own| own.private_port == number);
    let meant = of_container
        .min_by_key(|own| own.public_port.is_none())
        .or_else(|| ports.iter().find(|own| own.public_port == Some(number)));
    let is_udp = port.ends_with("/udp") || meant.is_some_and(|own| is_udp(own));
    match meant {
        Some(own @ PortSummary { public_port: Some(port), .. }) if network.is_empty() => {
            Ok(Place { address: bound_address(own), port: *port, is_udp })
        }
        _ => {
            let port = meant.map_or(number, |own| own.private_port);
            Ok(Place { address: own_address(container, network)?, port, is_udp })
        }
    }
}

fn is_udp(port: &PortSummary) -> bool {
    port.typ == Some(PortSummaryTypeEnum::UDP)
}

/// `None` if the port is published on all of the host's addresses.
fn bound_address(port: &PortSummary) -> Option<IpAddr> {
    port.ip.as_ref()?.parse().ok().filter(|address: &IpAddr| !address.is_unspecified())
}

/// The one port that is published or, if none is, the one that is exposed. 0 if there is none.
fn only_port(ports: &[&PortSummary]) -> Result<u16, String> {
    let has_published = ports.iter().any(|own| own.public_port.is_some());
    let candidates = ports.iter().filter(|own| own.public_port.is_some() == has_published);
    let mut numbers: Vec<u16> = candidates.map(|own| own.private_port).collect();
    numbers.sort_unstable();
    numbers.dedup();
    match numbers[..] {
        [] => Ok(0),
        [only] => Ok(only),
        [first, second, ..] => Err(format!(
            "the container has several ports, such as {first} and {second}; choose one with the label {PORT}"
        )),
    }
}

/// `None` if the container shares the host's network.
fn own_address(container: &ContainerSummary, network: &str) -> Result<Option<IpAddr>, String> {
    let mode = container.host_config.as_ref().and_then(|config| config.network_mode.as_deref());
    if mode == Some("host") {
        return Ok(None);
    }
    let networks = container.network_settings.iter().flat_map(|all| all.networks.iter().flatten());
    let addresses = networks.filter(|(name, _)| network.is_empty() || *name == network).filter_map(
        |(name, endpoint)| {
            let texts = endpoint.ip_address.iter().chain(&endpoint.global_ipv6_address);
            Some((name, texts.filter_map(|text| text.parse().ok()).next()?))
        },
    );
    // The network that the container was started in comes first.
    match addresses.min_by_key(|(name, _)| (Some(name.as_str()) != mode, *name)) {
        Some((_, address)) => Ok(Some(address)),
        None if network.is_empty() => {
            Err("the container has neither that port published nor an address of its own".into())
        }
        None => Err(format!("{NETWORK}: the container has no address in {}", Quoted(network))),
    }
}
