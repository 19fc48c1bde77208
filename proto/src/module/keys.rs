//! The keys that a manifest has from Compose, each with its shape.
//!
//! A key that is not listed is refused, so none that reaches into the host can pass unnoticed. Which
//! of those that are listed a host must allow is the agent's decision.

use std::time::Duration;

use serde_json::{Value, json};

use super::forms::{Verdict, any_text, check_host_path, is_id, is_word, must, one_of};
use super::port::PROTOCOLS;
use super::shape::Shape::{self, *};
use super::shape::{Key, is_variable_name, key, required};
use super::{OWN_LABELS, SERVICE_LABELS, check_label, grpc_target, path};
use crate::address::is_host_name;
use crate::limits::{CHECK_PERIOD, CHECK_TTL, ID_BYTES, NAME_BYTES};
use crate::{Quoted, check_host_port, parse_duration};

const TEXT: Shape = Text(any_text);
const TEXTS: Shape = List(&TEXT);
const SIZE: Shape = Text(size);
const DURATION: Shape = Text(duration);
const COUNT: Shape = Whole(-1..=i64::MAX);

pub(super) const ENV: Shape = Pairs(is_variable_name);

/// The keys of [`Extras`](super::Extras).
pub(super) const CONTAINER: &[Key] = &[
    key("services", List(&Object(SERVICE))),
    key("entrypoint", Command),
    key("working_dir", Text(path::check)),
    key("env_file", List(&Shortened(|path| named("path", path), &Object(ENV_FILE)))),
    key("secrets", List(&Shortened(|name| named("source", name), &Object(SECRET_USE)))),
    key("healthcheck", Object(HEALTHCHECK)),
    key("depends_on", ById(&Shortened(with_condition, &Object(DEPENDENCY)))),
    key("restart", Text(restart)),
    key("stop_grace_period", DURATION),
    key("stop_signal", TEXT),
    key("labels", Pairs(label)),
    key("logging", Object(LOGGING)),
    key("platform", TEXT),
    key(
        "pull_policy",
        Text(|text| one_of(&["always", "never", "missing", "if_not_present"])(text)),
    ),
    key("init", Flag),
    key("read_only", Flag),
    key("tty", Flag),
    key("stdin_open", Flag),
    key("tmpfs", TEXTS),
    key("hostname", TEXT),
    key("domainname", TEXT),
    key("network_mode", Text(network_mode)),
    key("networks", ById(&Object(ATTACHMENT))),
    key("expose", TEXTS),
    key("dns", TEXTS),
    key("dns_search", TEXTS),
    key("dns_opt", TEXTS),
    key("extra_hosts", Shortened(host_list, &TEXTS)),
    key("shm_size", SIZE),
    key("mem_limit", SIZE),
    key("mem_reservation", SIZE),
    key("memswap_limit", SIZE),
    key("cpus", Decimal),
    key("cpu_shares", COUNT),
    key("cpuset", TEXT),
    key("pids_limit", COUNT),
    key("ulimits", ById(&Shortened(soft_and_hard, &Object(ULIMIT)))),
    key("deploy", Object(&[key("resources", Object(RESOURCES))])),
    key("cap_drop", TEXTS),
    key("cap_add", TEXTS),
    key("devices", List(&Shortened(short_device, &Text(device)))),
    key("group_add", TEXTS),
    key("sysctls", Pairs(any_text)),
    key("security_opt", TEXTS),
    key("runtime", TEXT),
];

/// Keys of Compose that a container cannot have, each with the way out.
pub(super) const REFUSED: &[(&str, &str)] = &[
    ("privileged", "is never allowed; name the devices and the cap_add that the container needs"),
    ("user", "is muster's to set; write identity: {user: run}"),
    ("container_name", "is Compose's to choose; containers find each other by their ids"),
    ("build", "cannot be done on a node; push the image, and name it in image"),
];

pub(super) const SECRETS: Shape = ById(&Object(&[required("file", Text(check_host_path))]));

pub(super) const NETWORKS: Shape = ById(&Object(&[
    key("external", Flag),
    key("name", TEXT),
    key("internal", Flag),
    key("enable_ipv6", Flag),
    key("driver", Text(|text| one_of(&["bridge"])(text))),
]));

/// Compose acts on the last three only in a swarm.
pub(super) const LONG_PORT: Shape = Object(&[
    required("target", TEXT),
    key("published", TEXT),
    key("host_ip", TEXT),
    key("protocol", Text(|text| one_of(&PROTOCOLS)(text))),
    key("mode", Text(|text| one_of(&["host", "ingress"])(text))),
    key("name", TEXT),
    key("app_protocol", TEXT),
]);

pub(super) const LONG_VOLUME: Shape = Object(&[
    key("type", Text(|text| one_of(&["bind", "volume"])(text))),
    required("source", TEXT),
    required("target", TEXT),
    key("read_only", Flag),
    key("bind", Object(BIND)),
    key("volume", Object(&[key("nocopy", Flag)])),
]);

const BIND: &[Key] = &[
    key("selinux", TEXT),
    key("propagation", TEXT),
    key("create_host_path", Text(|text| one_of(&["false"])(text))),
];

const SERVICE: &[Key] = &[
    required("name", TEXT),
    key("id", TEXT),
    key("namespace", TEXT),
    key("address", TEXT),
    key("port", Whole(0..=65535)),
    key("weight", Whole(0..=65535)),
    key("tags", TEXTS),
    key("meta", Pairs(any_text)),
    key("check", List(&Object(CHECK))),
];

const CHECK: &[Key] = &[
    key("id", Text(check_label)),
    key("name", Text(check_label)),
    key("tcp", Text(check_host_port)),
    key("http", Text(web_address)),
    key("grpc", Text(|text| grpc_target(text).map(drop))),
    key("ttl", Text(check_ttl)),
    key("command", List(&Text(no_command))),
    key("method", Text(http_token)),
    key("headers", Pairs(http_token)),
    key("body", TEXT),
    key("passing_statuses", List(&Whole(100..=999))),
    key("warning_statuses", List(&Whole(100..=999))),
    key("follow_redirects", Flag),
    key("tls", Flag),
    key("tls_server_name", Text(server_name)),
    key("interval", Text(check_period)),
    key("timeout", Text(check_period)),
    key("failures", Whole(1..=255)),
    key("successes", Whole(1..=255)),
    key("ca_file", Text(check_host_path)),
    key("tls_skip_verify", Flag),
];

const ENV_FILE: &[Key] = &[required("path", Text(check_host_path)), key("required", Flag)];

const SECRET_USE: &[Key] = &[required("source", TEXT), key("target", Text(secret_target))];

const HEALTHCHECK: &[Key] = &[
    key("test", Command),
    key("interval", DURATION),
    key("timeout", DURATION),
    key("retries", COUNT),
    key("start_period", DURATION),
    key("start_interval", DURATION),
    key("disable", Flag),
];

const CONDITIONS: [&str; 3] =
    ["service_started", "service_healthy", "service_completed_successfully"];

const DEPENDENCY: &[Key] = &[
    required("condition", Text(|text| one_of(&CONDITIONS)(text))),
    key("restart", Flag),
    key("required", Flag),
];

/// The other drivers make the daemon read files and call addresses that the options name.
const LOGGING: &[Key] = &[
    key("driver", Text(|text| one_of(&["json-file", "local", "journald", "none"])(text))),
    key("options", Pairs(log_option)),
];

const ATTACHMENT: &[Key] =
    &[key("aliases", TEXTS), key("ipv4_address", TEXT), key("ipv6_address", TEXT)];

const ULIMIT: &[Key] = &[required("soft", COUNT), required("hard", COUNT)];

const RESOURCES: &[Key] = &[
    key("limits", Object(&[key("cpus", Decimal), key("memory", SIZE), key("pids", COUNT)])),
    key("reservations", Object(RESERVATIONS)),
];

const RESERVATIONS: &[Key] =
    &[key("cpus", Decimal), key("memory", SIZE), key("devices", List(&Object(DEVICE_REQUEST)))];

const DEVICE_REQUEST: &[Key] = &[
    required("capabilities", TEXTS),
    key("driver", TEXT),
    key("count", Shortened(|count| if count == "all" { json!(-1) } else { count }, &COUNT)),
    key("device_ids", TEXTS),
];

fn named(key: &str, short: Value) -> Value {
    if short.is_object() { short } else { json!({key: short}) }
}

fn with_condition(mut dependency: Value) -> Value {
    if let Some(keys) = dependency.as_object_mut() {
        keys.entry("condition").or_insert(CONDITIONS[0].into());
    }
    dependency
}

fn short_device(device: Value) -> Value {
    let Some(keys) = device.as_object() else { return device };
    let part = |key: &str| keys.get(key).and_then(Value::as_str);
    let is_whole =
        ["source", "target", "permissions"].into_iter().filter_map(part).count() == keys.len();
    let Some(source) = part("source").filter(|_| is_whole) else { return device };
    format!(
        "{source}:{}:{}",
        part("target").unwrap_or(source),
        part("permissions").unwrap_or("rwm")
    )
    .into()
}

fn soft_and_hard(limit: Value) -> Value {
    if limit.is_object() { limit } else { json!({"soft": limit, "hard": limit}) }
}

/// Every Compose reads `HOST:ADDRESS`.
fn host_list(hosts: Value) -> Value {
    let with_colon = |entry: Value| {
        entry.as_str().map_or(entry.clone(), |text| text.replacen('=', ":", 1).into())
    };
    match hosts {
        Value::Object(by_name) if by_name.values().all(Value::is_string) => by_name
            .iter()
            .filter_map(|(name, address)| Some(format!("{name}:{}", address.as_str()?)))
            .collect(),
        Value::Array(entries) => entries.into_iter().map(with_colon).collect(),
        other => with_colon(other),
    }
}

fn size(text: &str) -> Verdict {
    let is_size = |text: &str| {
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit = text[number.len()..].to_ascii_lowercase();
        number.trim_end().parse::<f64>().is_ok()
            && ["", "k", "m", "g", "t"].contains(&unit.trim_end_matches('b').trim_end_matches('i'))
    };
    must(is_size, "a size, such as 512m")(text)
}

fn duration(text: &str) -> Verdict {
    let has_unit = text.ends_with(['s', 'm', 'h']);
    must(|text| has_unit && parse_duration(text).is_ok(), "a duration, such as 1m30s")(text)
}

fn check_period(text: &str) -> Verdict {
    let is_allowed = |period: Duration| CHECK_PERIOD.contains(&period);
    must(|text| parse_duration(text).is_ok_and(is_allowed), "a duration from 100ms to 1h")(text)
}

fn check_ttl(text: &str) -> Verdict {
    let is_allowed = |ttl: Duration| CHECK_TTL.contains(&ttl);
    must(|text| parse_duration(text).is_ok_and(is_allowed), "a duration from 100ms to 8760h")(text)
}

fn no_command(_: &str) -> Verdict {
    Err("may stand only in the agent's own files; give the container a healthcheck instead".into())
}

fn http_token(text: &str) -> Verdict {
    must(|text| is_word(text, "-_", NAME_BYTES), "letters, digits and any of -_")(text)
}

fn server_name(text: &str) -> Verdict {
    let is_name = |text: &str| is_host_name(text) || text.parse::<std::net::IpAddr>().is_ok();
    must(is_name, "a host's name")(text)
}

/// Its error does not repeat the text, which may hold a password.
fn web_address(text: &str) -> Verdict {
    let is_web = |uri: tonic::transport::Uri| matches!(uri.scheme_str(), Some("http" | "https"));
    let cause = "must be a URL that starts with http:// or https://";
    text.parse().is_ok_and(is_web).then_some(()).ok_or(cause.into())
}

fn restart(text: &str) -> Verdict {
    match text.strip_prefix("on-failure:") {
        Some(limit) if limit.parse::<u32>().is_ok() => Ok(()),
        _ => one_of(&["no", "always", "on-failure", "unless-stopped"])(text),
    }
}

fn network_mode(text: &str) -> Verdict {
    let is_mode = |text: &str| match text.split_once(':') {
        Some(("service", id)) => is_id(id),
        Some(("container", name)) => is_word(name, "-_.", ID_BYTES),
        _ => ["bridge", "host", "none"].contains(&text),
    };
    must(is_mode, "bridge, host, none, service:ID or container:NAME")(text)
}

fn device(text: &str) -> Verdict {
    let source = text.split_once(':').map_or(text, |(source, _)| source);
    // A name of the Container Device Interface, such as `nvidia.com/gpu=all`.
    let is_named = source.contains('=') && is_word(source, "-_./=", ID_BYTES);
    let is_device =
        is_named || (source.starts_with("/dev/") && path::clean(source).starts_with("/dev/"));
    must(|_| is_device, "a path below /dev, such as /dev/dri:/dev/dri")(text)
}

fn secret_target(text: &str) -> Verdict {
    if is_id(text) { Ok(()) } else { path::check(text) }
}

/// The agent knows its containers by these labels.
fn label(name: &str) -> Verdict {
    if SERVICE_LABELS.iter().any(|prefix| name.starts_with(prefix)) {
        return Err("has no effect in a module; name the service under `services`".into());
    }
    match ["com.docker.compose.", OWN_LABELS].iter().find(|own| name.starts_with(*own)) {
        Some(prefix) => {
            Err(format!("is reserved, as is every label that starts with {}", Quoted(prefix)))
        }
        None => Ok(()),
    }
}

/// Without a driver, the options go to whichever the host has chosen.
fn log_option(name: &str) -> Verdict {
    one_of(&["max-size", "max-file", "compress", "tag", "labels", "mode", "max-buffer-size"])(name)
}
