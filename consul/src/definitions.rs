//! Services and checks as they are registered with an agent, by its API or by a file.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_proto::check::{Check, Problems};
use muster_proto::limits::{CHECK_PERIOD, CHECKS, OUTPUT_BYTES};
use muster_proto::module::{ServiceCheck, check_label};
use muster_proto::v1::{CheckStatus, ConsulFields, Instance, Reason, RegisterInstancesRequest};
use muster_proto::{DEFAULT_NAMESPACE, Error, Quoted, few_lines, format_duration, message};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::fields::Fields;
use crate::views::is_reserved_check;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// A shorter time counts as this one, so that a slow start deregisters nothing.
const LEAST_DEREGISTER_AFTER: Duration = Duration::from_secs(60);
const META_KEY_BYTES: usize = 128;
const NO_CONNECT: &str = "muster does not have Connect";
pub(crate) const NO_ENTERPRISE: &str = "muster has no such feature of Consul Enterprise";
pub(crate) const ONE_ADDRESS: &str = "in muster, a service or a node has one address and one port";
const NO_TOKEN: &str = "the agent registers with its node's own secret, so leave the token out";

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Api,
    /// One of the agent's own files. Only those may define a command.
    File,
}

/// The agent stores this in its data directory, so a field is only ever added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceDefinition {
    pub id: String,
    pub name: String,
    pub tags: Vec<String>,
    pub address: String,
    pub port: u16,
    pub meta: BTreeMap<String, String>,
    pub passing_weight: u16,
    pub warning_weight: u16,
    pub enable_tag_override: bool,
}

/// The agent stores this too.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckDefinition {
    pub id: String,
    pub name: String,
    pub notes: String,
    /// It is empty for a check of the node.
    pub service_id: String,
    pub check: ServiceCheck,
    pub deregister_after: Option<Duration>,
    /// Its status until its first result. That counts once, and not at each start of the agent.
    #[serde(skip)]
    pub first_status: Option<CheckStatus>,
}

#[derive(Debug, Default)]
pub struct Definitions {
    pub services: Vec<ServiceDefinition>,
    pub checks: Vec<CheckDefinition>,
    pub node_meta: BTreeMap<String, String>,
}

pub struct CheckUpdate {
    pub status: CheckStatus,
    pub output: String,
}

/// Consul's ids are unique on a node, and muster's in a namespace.
pub fn instance_id(service_id: &str, node_id: &str) -> String {
    ConsulFields::instance_id(service_id, node_id)
}

impl Definitions {
    /// Reads the body of `agent/service/register`.
    pub fn of_service(body: &[u8]) -> Result<Self, Error> {
        let mut definitions = Self::default();
        definitions.add_service(Fields::of_body(body)?, Origin::Api)?;
        Ok(definitions)
    }

    /// Reads the body of `agent/check/register`.
    pub fn of_check(body: &[u8]) -> Result<Self, Error> {
        let checks = vec![CheckDefinition::read_alone(Fields::of_body(body)?, Origin::Api)?];
        Ok(Self { checks, ..Self::default() })
    }

    /// Reads a file of Consul's configuration. Returns `None` if it has nothing that an agent of
    /// muster would take, and so may be meant for another program.
    pub fn of_file(document: Value) -> Result<Option<Self>, Error> {
        let Ok(mut fields) = Fields::new("", document) else { return Ok(None) };
        let mut services = fields.objects("service")?;
        services.extend(fields.objects("services")?);
        let mut checks = fields.objects("check")?;
        checks.extend(fields.objects("checks")?);
        let mut definitions = Self { node_meta: meta(&mut fields, "NodeMeta")?, ..Self::default() };
        if services.is_empty() && checks.is_empty() && definitions.node_meta.is_empty() {
            return Ok(None);
        }
        fields.finish()?;
        for service in services {
            definitions.add_service(service, Origin::File)?;
        }
        for check in checks {
            definitions.checks.push(CheckDefinition::read_alone(check, Origin::File)?);
        }
        Ok(Some(definitions))
    }

    fn add_service(&mut self, mut fields: Fields, origin: Origin) -> Result<(), Error> {
        let service = ServiceDefinition::read(&mut fields, "Name")?;
        let mut checks = fields.objects("Check")?;
        checks.extend(fields.objects("Checks")?);
        if checks.len() > CHECKS {
            return Err(fields.refusal("Checks", format_args!("the limit is {CHECKS}")));
        }
        fields.refuse(&["Token"], NO_TOKEN)?;
        fields.finish()?;
        let is_numbered = checks.len() > 1;
        for (number, check) in (1..).zip(checks) {
            let mut check = CheckDefinition::read(check, origin)?;
            if check.id.is_empty() {
                let suffix = if is_numbered { format!(":{number}") } else { String::new() };
                check.id = format!("service:{}{suffix}", service.id);
            }
            if check.name.is_empty() {
                check.name = format!("Service '{}' check", service.name);
            }
            if self.checks.iter().any(|earlier| earlier.id == check.id) {
                let cause = format!("CheckID: {} occurs twice", Quoted(&check.id));
                return Err(Reason::Invalid.because(cause));
            }
            self.checks.push(CheckDefinition { service_id: service.id.clone(), ..check });
        }
        self.services.push(service);
        Ok(())
    }
}

pub(crate) fn meta(
    fields: &mut Fields,
    key: &'static str,
) -> Result<BTreeMap<String, String>, Error> {
    let meta = fields.map(key)?;
    let is_plain = |name: &String| {
        (1..=META_KEY_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match meta.keys().find(|name| !is_plain(name)) {
        Some(name) => {
            let name = Quoted(name);
            let rule = format_args!("1 to {META_KEY_BYTES} letters, digits and any of -_");
            Err(fields.refusal(key, format_args!("the key {name} must be {rule}")))
        }
        None => Ok(meta),
    }
}

impl ServiceDefinition {
    /// The catalog and the agent have different keys for the service's name.
    pub(crate) fn read(fields: &mut Fields, name_key: &'static str) -> Result<Self, Error> {
        fields.refuse(&["Kind", "Proxy", "ProxyDestination"], NO_CONNECT)?;
        if let Some(mut connect) = fields.object("Connect")? {
            // Even an empty one asks for a sidecar.
            if connect.object("SidecarService")?.is_some() || !connect.is_unset() {
                return Err(fields.refusal("Connect", NO_CONNECT));
            }
        }
        fields.refuse(&["Namespace", "Partition", "PeerName", "Locality"], NO_ENTERPRISE)?;
        fields.refuse(&["TaggedAddresses", "SocketPath", "Ports"], ONE_ADDRESS)?;
        let name = fields.required(name_key)?;
        let (passing_weight, warning_weight) = weights(fields)?;
        let service = Self {
            id: fields.given("ID")?.unwrap_or_else(|| name.clone()),
            name,
            tags: fields.texts("Tags")?,
            address: fields.text("Address")?.trim_matches(['[', ']']).to_owned(),
            port: fields.number("Port")?.unwrap_or(0),
            meta: meta(fields, "Meta")?,
            passing_weight,
            warning_weight,
            enable_tag_override: fields.flag("EnableTagOverride")?,
        };
        let mut problems = Problems::default();
        // A node's id is as long as this stand-in.
        let instances = vec![service.instance(&"0".repeat(36))];
        RegisterInstancesRequest { instances, if_index: None }.check(&mut problems);
        let Some((field, cause)) = problems.into_listed().pop() else { return Ok(service) };
        Err(match field.split_once('.').map(|(_, name)| name) {
            Some("ServiceName") => fields.refusal(name_key, cause),
            Some(key) => fields.refusal(key, cause),
            None => fields.refusal(name_key, format_args!("the service {cause}")),
        })
    }

    /// Its address is empty if it is to be the node's.
    pub fn instance(&self, node_id: &str) -> Instance {
        message!(Instance {
            id: instance_id(&self.id, node_id),
            service_name: self.name.clone(),
            namespace: DEFAULT_NAMESPACE.to_owned(),
            tags: self.tags.clone(),
            address: self.address.clone(),
            port: self.port.into(),
            meta: self.meta.clone(),
            weight: Some(self.passing_weight.into()),
            consul: Some(message!(ConsulFields {
                service_id: self.id.clone(),
                has_own_address: !self.address.is_empty(),
                warning_weight: self.warning_weight.into(),
                enable_tag_override: self.enable_tag_override,
            })),
        })
    }
}

fn weights(fields: &mut Fields) -> Result<(u16, u16), Error> {
    let Some(mut weights) = fields.object("Weights")?.filter(|weights| !weights.is_unset()) else {
        return Ok((1, 1));
    };
    let passing = weights.number("Passing")?.filter(|weight| *weight > 0);
    let passing = passing.ok_or_else(|| weights.refusal("Passing", "must be from 1 to 65535"))?;
    let warning = weights.number("Warning")?.unwrap_or(0);
    weights.finish().map(|()| (passing, warning))
}

/// Reads the id or the name of a check.
pub(crate) fn label(fields: &mut Fields, key: &'static str) -> Result<String, Error> {
    let text = fields.text(key)?.trim().to_owned();
    check_label(&text).map_err(|cause| fields.refusal(key, cause))?;
    if key != "Name" && is_reserved_check(&text) {
        return Err(fields.refusal(key, format_args!("{} is reserved", Quoted(&text))));
    }
    Ok(text)
}

impl CheckDefinition {
    /// Reads a check that stands outside a service.
    fn read_alone(mut fields: Fields, origin: Origin) -> Result<Self, Error> {
        let service_id = fields.text("ServiceID")?;
        let no_name = fields.refusal("Name", "is required");
        let mut check = Self { service_id, ..Self::read(fields, origin)? };
        if check.name.is_empty() {
            return Err(no_name);
        }
        if check.id.is_empty() {
            check.id.clone_from(&check.name);
        }
        if is_reserved_check(&check.id) {
            return Err(Reason::Invalid.because(format!("Name: {} is reserved", Quoted(&check.id))));
        }
        Ok(check)
    }

    fn read(mut fields: Fields, origin: Origin) -> Result<Self, Error> {
        let other_kinds =
            ["UDP", "H2PING", "AliasNode", "AliasService", "OSService", "DockerContainerID"];
        fields.refuse(&other_kinds, "muster does not have this kind of check")?;
        fields.refuse(&["Script", "Shell"], "no shell runs a command; put its words into args")?;
        fields
            .refuse(&["TCPUseTLS", "H2PingUseTLS", "FailuresBeforeWarning"], "muster lacks this")?;
        fields.refuse(&["Namespace", "Partition"], NO_ENTERPRISE)?;
        fields.refuse(&["Token"], NO_TOKEN)?;
        match origin {
            Origin::Api => {
                let cause = "a command may come only from the agent's own files";
                fields.refuse(&["Args", "ScriptArgs"], cause)?;
            }
            Origin::File => {
                let cause = "a service stays for as long as its file does";
                fields.refuse(&["DeregisterCriticalServiceAfter"], cause)?;
            }
        }
        if fields.number("OutputMaxSize")?.is_some_and(|most| (1..OUTPUT_BYTES).contains(&most)) {
            return Err(fields.refusal("OutputMaxSize", format_args!("is always {OUTPUT_BYTES}")));
        }
        let ids = [label(&mut fields, "CheckID")?, label(&mut fields, "ID")?];
        let deregister_after = fields.duration("DeregisterCriticalServiceAfter")?;
        let check = Self {
            id: ids.into_iter().find(|id| !id.is_empty()).unwrap_or_default(),
            name: label(&mut fields, "Name")?,
            notes: few_lines(&fields.text("Notes")?, OUTPUT_BYTES),
            service_id: String::new(),
            first_status: fields.status("Status")?,
            deregister_after: deregister_after.map(|after| after.max(LEAST_DEREGISTER_AFTER)),
            check: probe(&mut fields)?,
        };
        fields.finish().map(|()| check)
    }
}

/// Spells out Consul's defaults, which are not muster's.
fn probe(fields: &mut Fields) -> Result<ServiceCheck, Error> {
    let period = |time: Duration| format_duration(time.max(*CHECK_PERIOD.start()));
    let mut check = ServiceCheck {
        ttl: fields.duration("TTL")?.map(period),
        tcp: fields.given("TCP")?.map(on_loopback),
        http: fields.given("HTTP")?,
        grpc: fields.given("GRPC")?.map(on_loopback),
        command: Some(fields.texts("Args")?).filter(|words| !words.is_empty()),
        interval: fields.duration("Interval")?.map(period),
        method: fields.given("Method")?,
        headers: Some(fields.map("Header")?).filter(|headers| !headers.is_empty()),
        body: fields.given("Body")?,
        ..ServiceCheck::default()
    };
    let timeout = period(fields.duration("Timeout")?.unwrap_or(DEFAULT_TIMEOUT));
    let successes: Option<u8> = fields.number("SuccessBeforePassing")?;
    let failures: Option<u8> = fields.number("FailuresBeforeCritical")?;
    let follows_redirects = !fields.flag("DisableRedirects")?;
    let grpc_uses_tls = fields.flag("GRPCUseTLS")?;
    let skips_verifying = fields.flag("TLSSkipVerify")?;
    let server_name = fields.given("TLSServerName")?;
    let targets = [&check.ttl, &check.tcp, &check.http, &check.grpc].into_iter().flatten().count();
    if targets + usize::from(check.command.is_some()) != 1 {
        return Err(fields.refusal("TTL", "a check needs exactly one of TTL, HTTP, TCP and GRPC"));
    }
    if check.ttl.is_some() == check.interval.is_some() {
        return Err(fields.refusal("Interval", "a check needs either this or a TTL"));
    }
    if check.ttl.is_none() {
        check.timeout = Some(timeout);
        check.successes = successes.max(Some(1));
        check.failures = failures.max(Some(1));
    }
    if check.http.is_some() {
        check.passing_statuses = Some((200..300).collect());
        check.warning_statuses = Some(vec![429]);
        check.follow_redirects = Some(follows_redirects);
    }
    check.tls = check.grpc.as_ref().map(|_| grpc_uses_tls);
    // Clients send their settings for TLS with every check, and Consul uses them where there is TLS.
    let may_use_tls = |url: &String| follows_redirects || url.starts_with("https:");
    if check.http.as_ref().is_some_and(may_use_tls) || check.tls == Some(true) {
        check.tls_skip_verify = skips_verifying.then_some(true);
        check.tls_server_name = server_name;
    }
    Ok(check)
}

/// Go reads `:8080` as a port of this host.
fn on_loopback(address: String) -> String {
    if address.starts_with(':') { format!("localhost{address}") } else { address }
}

impl CheckUpdate {
    pub fn of_body(body: &[u8]) -> Result<Self, Error> {
        let mut fields = Fields::of_body(body)?;
        let status =
            fields.status("Status")?.ok_or_else(|| fields.refusal("Status", "is required"))?;
        let output = fields.text("Output")?;
        fields.finish().map(|()| Self { status, output })
    }
}
