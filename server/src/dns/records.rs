//! From instances to records.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hickory_proto::rr::rdata::{CNAME, NS, SOA, SRV};
use hickory_proto::rr::{Name, RData, RecordType};
use muster_proto::v1::{Health, Instance};
use muster_raft::Member;
use rand::rngs::SmallRng;
use rand::seq::{IteratorRandom, SliceRandom};

use super::names;

const PRIORITY: u16 = 1;

pub(super) enum Found {
    NoSuchName,
    /// The name exists, and has no record of the type that was asked for.
    Nothing,
    /// In random order. Each may name an address that is worth sending along.
    Records(Vec<(RData, Option<IpAddr>)>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Host {
    Address(IpAddr),
    Named(Name),
}

pub(super) struct Endpoint {
    host: Host,
    port: u16,
    weight: u16,
}

impl Endpoint {
    pub(super) fn at(address: IpAddr) -> Self {
        Self { host: Host::Address(address), port: 0, weight: 1 }
    }

    fn new(host: &str, port: u16, weight: u16) -> Option<Self> {
        let host = match host.parse::<IpAddr>() {
            Ok(address) => Host::Address(address.to_canonical()),
            Err(_) => Host::Named(
                Name::from_labels(host.trim_end_matches('.').split('.').map(str::as_bytes)).ok()?,
            ),
        };
        Some(Self { host, port, weight })
    }

    pub(super) fn of_server(member: &Member) -> Option<Self> {
        let (host, port) = member.profile.address.rsplit_once(':')?;
        Self::new(host.trim_matches(['[', ']']), port.parse().ok()?, 1)
    }
}

/// Nothing may be cached, refusals included: an instance can die at any time.
pub(super) fn soa(serial: u32) -> RData {
    RData::SOA(SOA::new(
        names::in_zone(&["servers"]),
        names::in_zone(&["hostmaster"]),
        serial,
        3600,
        600,
        86_400,
        0,
    ))
}

pub(super) fn apex(kind: RecordType, serial: u32) -> Found {
    match kind {
        RecordType::SOA | RecordType::ANY => Found::Records(vec![(soa(serial), None)]),
        RecordType::NS => Found::Records(vec![(RData::NS(NS(names::in_zone(&["servers"]))), None)]),
        _ => Found::Nothing,
    }
}

/// A name exists while any instance stands behind it, healthy or not.
pub(super) fn of_service(
    instances: Vec<Instance>,
    tag: Option<&str>,
    kind: RecordType,
    is_srv_only: bool,
    rng: &mut SmallRng,
) -> Found {
    let mut exists = false;
    let mut endpoints = Vec::new();
    let below = tag.map(|tag| format!(".{tag}"));
    for row in instances {
        let has_tag =
            tag.is_none_or(|tag| row.tags.iter().any(|own| own.eq_ignore_ascii_case(tag)));
        exists = exists
            || has_tag
            || below.as_ref().is_some_and(|end| {
                row.tags.iter().any(|own| own.to_ascii_lowercase().ends_with(end))
            });
        if has_tag && row.status() == Health::Passing {
            endpoints.extend(Endpoint::new(&row.address, row.port as u16, row.weight() as u16));
        }
    }
    match kind {
        _ if !exists => Found::NoSuchName,
        RecordType::ANY if is_srv_only => of(endpoints, RecordType::SRV, true, rng),
        _ if is_srv_only && kind != RecordType::SRV => Found::Nothing,
        _ => of(endpoints, kind, true, rng),
    }
}

pub(super) fn of(
    endpoints: Vec<Endpoint>,
    kind: RecordType,
    has_ports: bool,
    rng: &mut SmallRng,
) -> Found {
    let mut records = match kind {
        RecordType::SRV if has_ports => services(endpoints),
        RecordType::A | RecordType::AAAA | RecordType::ANY | RecordType::CNAME => {
            addresses(endpoints, kind, rng)
        }
        _ => Vec::new(),
    };
    records.shuffle(rng);
    if records.is_empty() { Found::Nothing } else { Found::Records(records) }
}

/// A set of records holds no duplicate, so instances at one address and port add their weights.
fn services(endpoints: Vec<Endpoint>) -> Vec<(RData, Option<IpAddr>)> {
    let mut weights = BTreeMap::<_, u16>::new();
    for Endpoint { host, port, weight } in endpoints {
        let sum = weights.entry((host, port)).or_default();
        *sum = sum.saturating_add(weight);
    }
    let record = |((host, port), weight)| {
        let (target, address) = match host {
            Host::Address(address) => (names::of_address(address), Some(address)),
            Host::Named(name) => (name, None),
        };
        (RData::SRV(SRV::new(PRIORITY, weight, port, target)), address)
    };
    weights.into_iter().map(record).collect()
}

/// A name can have one CNAME and nothing beside it, so host names serve only where no IP does.
fn addresses(
    endpoints: Vec<Endpoint>,
    kind: RecordType,
    rng: &mut SmallRng,
) -> Vec<(RData, Option<IpAddr>)> {
    let mut addresses = Vec::new();
    let mut names = Vec::new();
    for endpoint in endpoints {
        match endpoint.host {
            Host::Address(address) => addresses.push(address),
            Host::Named(name) => names.push(name),
        }
    }
    if addresses.is_empty() {
        let chosen = names.into_iter().choose(rng);
        return chosen.map(|name| (RData::CNAME(CNAME(name)), None)).into_iter().collect();
    }
    addresses.sort_unstable();
    addresses.dedup();
    let records = addresses.into_iter().map(RData::from);
    records
        .filter(|record| kind == RecordType::ANY || record.record_type() == kind)
        .map(|record| (record, None))
        .collect()
}
