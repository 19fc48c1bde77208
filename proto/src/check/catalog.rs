use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::net::IpAddr;
use std::time::Duration;

use super::{Check, Problems};
use crate::address::is_host_name;
use crate::limits::{
    CHECK_ID_BYTES, CHECKS, FAILURE_BYTES, ID_BYTES, INSTANCES_PER_REQUEST, NAME_BYTES,
    OUTPUT_BYTES, TTL,
};
use crate::v1::*;
use crate::{Quoted, namespace_or_default};

/// A service's name is one label in DNS.
pub(super) const SERVICE_NAME_BYTES: usize = 63;
const CONSUL_NAME_BYTES: usize = 256;

impl Problems {
    /// Notes a batch of too many instances.
    pub fn batch_size(&mut self, count: usize) {
        if count > INSTANCES_PER_REQUEST {
            let cause = format!("has {count} instances, and the limit is {INSTANCES_PER_REQUEST}");
            self.add(Reason::TooLarge, "Services", cause);
        }
    }
}

impl Check for RegisterInstancesRequest {
    fn check(&self, problems: &mut Problems) {
        let count = self.instances.len();
        if count == 0 {
            return problems.invalid("Services", "must hold at least one instance");
        }
        if count > INSTANCES_PER_REQUEST {
            return problems.batch_size(count);
        }
        if self.if_index.is_some() && count > 1 {
            problems.invalid("cas", format_args!("is for one instance, and there are {count}"));
        }
        let mut first_with = BTreeMap::new();
        for (row, instance) in self.instances.iter().enumerate() {
            check_instance(row, instance, problems);
            let key = (namespace_or_default(&instance.namespace), &instance.id);
            let first = *first_with.entry(key).or_insert(row);
            if first != row {
                let cause =
                    format_args!("{} is also the ID of Services[{first}]", Quoted(&instance.id));
                problems.invalid(format_args!("Services[{row}].ID"), cause);
            }
        }
    }
}

fn check_instance(row: usize, instance: &Instance, problems: &mut Problems) {
    let field = |name: &'static str| fmt::from_fn(move |f| write!(f, "Services[{row}].{name}"));
    problems.required(field("ID"), &instance.id);
    problems.plain_text(field("ID"), &instance.id, ID_BYTES);
    let name = &instance.service_name;
    match &instance.consul {
        Some(consul) => {
            problems.required(field("ServiceName"), name);
            problems.plain_text(field("ServiceName"), name, CONSUL_NAME_BYTES);
            problems.plain_text(field("ID"), &consul.service_id, ID_BYTES - NAME_BYTES - 1);
            if consul.warning_weight > u16::MAX.into() {
                problems.invalid(field("Weights"), "must be at most 65535");
            }
        }
        None => {
            problems.label(field("ServiceName"), name, SERVICE_NAME_BYTES);
            if name.starts_with('-') || name.ends_with('-') {
                let cause = format_args!("{} starts or ends with a dash", Quoted(name));
                problems.invalid(field("ServiceName"), cause);
            }
        }
    }
    problems.label(field("Namespace"), namespace_or_default(&instance.namespace), NAME_BYTES);
    problems.plain_text(field("NodeID"), &instance.node_id, NAME_BYTES);
    problems.plain_text(field("Datacenter"), &instance.datacenter, NAME_BYTES);
    problems.plain_text(field("JobID"), &instance.job_id, ID_BYTES);
    problems.plain_text(field("AllocID"), &instance.alloc_id, ID_BYTES);
    check_address(field("Address"), &instance.address, problems);
    for (name, number) in [("Port", instance.port), ("Weight", instance.weight())] {
        if number > u16::MAX.into() {
            problems.invalid(field(name), format_args!("{number} is above 65535"));
        }
    }
    problems.plain_text(field("Failure"), &instance.failure, FAILURE_BYTES);
    problems.plain_text(field("Warning"), &instance.warning, FAILURE_BYTES);
    check_health_checks(field("Checks"), &instance.checks, problems);
    super::admission::check_initializer_list(
        field("Initializers"),
        instance.initializers.as_ref(),
        problems,
    );
    if instance.ttl_ms > 0 && !instance.node_id.is_empty() {
        problems.invalid(
            field("TTL"),
            "cannot go with NodeID; the node's heartbeats keep its instances",
        );
    } else if instance.ttl_ms > 0 && !TTL.contains(&Duration::from_millis(instance.ttl_ms)) {
        problems.invalid(field("TTL"), "must be from 1s to 24h");
    }
    problems.row_size(format_args!("Services[{row}]"), instance);
}

pub fn check_health_checks(list: impl Display, checks: &[HealthCheck], problems: &mut Problems) {
    if checks.len() > CHECKS {
        let count = checks.len();
        return problems.invalid(list, format_args!("has {count}, and the limit is {CHECKS}"));
    }
    for (at, check) in checks.iter().enumerate() {
        let list = &list;
        let field = |name: &'static str| fmt::from_fn(move |f| write!(f, "{list}[{at}].{name}"));
        problems.required(field("ID"), &check.id);
        problems.plain_text(field("ID"), &check.id, CHECK_ID_BYTES);
        if checks[..at].iter().any(|earlier| earlier.id == check.id) {
            problems.invalid(field("ID"), format_args!("{} occurs twice", Quoted(&check.id)));
        }
        problems.plain_text(field("Name"), &check.name, CHECK_ID_BYTES);
        problems.plain_text(field("Type"), &check.kind, NAME_BYTES);
        if CheckStatus::try_from(check.status).is_err() {
            problems.invalid(field("Status"), format_args!("{} is unknown", check.status));
        }
        for (name, text) in [("Output", &check.output), ("Notes", &check.notes)] {
            problems.lines(field(name), text, OUTPUT_BYTES);
        }
    }
}

pub fn check_address(field: impl Display, address: &str, problems: &mut Problems) {
    let cause = match address.parse::<IpAddr>() {
        Ok(ip) if ip.to_canonical().is_unspecified() => "is a wildcard, which nobody can dial",
        Err(_) if !address.is_empty() && !is_host_name(address) => {
            "is neither an IP address nor a host name; the port goes in Port"
        }
        _ => return,
    };
    problems.invalid(field, format_args!("{} {cause}", Quoted(address)));
}

impl Check for RegisterNodeRequest {
    fn check(&self, problems: &mut Problems) {
        problems.required("Name", &self.name);
        problems.plain_text("Name", &self.name, ID_BYTES);
        problems.plain_text("Datacenter", &self.datacenter, NAME_BYTES);
        problems.plain_text("Session", &self.session, NAME_BYTES);
        let is_path_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
        if self.id.len() > NAME_BYTES || !self.id.bytes().all(is_path_safe) {
            let cause = format!("must be at most {NAME_BYTES} letters, digits and any of -_.:");
            problems.invalid("ID", format_args!("{} {cause}", Quoted(&self.id)));
        }
        // It must fit in a header, and no message may show it.
        if self.secret.len() > NAME_BYTES || !self.secret.bytes().all(|b| b.is_ascii_graphic()) {
            let cause =
                format_args!("must be at most {NAME_BYTES} ASCII characters, with no space");
            problems.invalid("SecretID", cause);
        }
        check_health_checks("Checks", &self.checks, problems);
        super::module::check_host_facts(self, problems);
        problems.row_size("the node", self);
    }
}
