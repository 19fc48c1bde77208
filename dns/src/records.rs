//! From instances and nodes to records.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hickory_proto::rr::rdata::{CNAME, NS, SOA, SRV};
use hickory_proto::rr::{Name, RData, RecordType};
use muster_proto::v1::NameTarget;
use rand::rngs::SmallRng;
use rand::seq::{IteratorRandom, SliceRandom};

use crate::names::{self, Place, Selection};
use crate::settings::Zone;

const PRIORITY: u16 = 1;

/// What one name has.
pub(crate) enum Records {
    NoSuchName,
    /// The name exists, and has no record of the type that was asked for.
    Nothing,
    /// In random order. Each may name an address that is worth sending along.
    Some(Vec<(RData, Option<IpAddr>)>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Host {
    Address(IpAddr),
    Named(Name),
}

struct Endpoint {
    host: Host,
    port: u16,
    weight: u16,
}

impl Endpoint {
    fn new(host: &str, port: u16, weight: u16) -> Option<Self> {
        let host = match host.parse::<IpAddr>() {
            Ok(address) => Host::Address(address.to_canonical()),
            Err(_) => Host::Named(
                Name::from_labels(host.trim_end_matches('.').split('.').map(str::as_bytes)).ok()?,
            ),
        };
        Some(Self { host, port, weight })
    }

    fn of_target(target: &NameTarget) -> Option<Self> {
        Self::new(&target.address, target.port as u16, target.weight as u16)
    }
}

pub(crate) fn soa(zone: &Zone, serial: u32, negative_ttl: u32) -> RData {
    let primary = zone.name(&["servers"]);
    let mailbox = zone.name(&["hostmaster"]);
    RData::SOA(SOA::new(primary, mailbox, serial, 3600, 600, 86_400, negative_ttl))
}

/// Makes the records of one type for one name.
pub(crate) struct Maker {
    pub(crate) zone: Zone,
    pub(crate) kind: RecordType,
    /// The datacenter of the one who answers.
    pub(crate) datacenter: String,
    pub(crate) rng: SmallRng,
}

impl Maker {
    pub(crate) fn of_apex(self, soa: RData) -> Records {
        match self.kind {
            RecordType::SOA | RecordType::ANY => Records::Some(vec![(soa, None)]),
            RecordType::NS => {
                Records::Some(vec![(RData::NS(NS(self.zone.name(&["servers"]))), None)])
            }
            _ => Records::Nothing,
        }
    }

    pub(crate) fn of_address(self, address: IpAddr) -> Records {
        self.without_ports(vec![Endpoint { host: Host::Address(address), port: 0, weight: 1 }])
    }

    pub(crate) fn of_servers(self, addresses: &[String]) -> Records {
        let endpoint = |address: &String| {
            let (host, port) = address.rsplit_once(':')?;
            Endpoint::new(host.trim_matches(['[', ']']), port.parse().ok()?, 1)
        };
        self.of(addresses.iter().filter_map(endpoint).collect())
    }

    pub(crate) fn of_node(self, targets: &[NameTarget], place: &Place) -> Records {
        let there: Vec<_> = targets.iter().filter(|node| self.is_within(node, place)).collect();
        if there.is_empty() {
            return Records::NoSuchName;
        }
        self.without_ports(there.into_iter().filter_map(Endpoint::of_target).collect())
    }

    /// A name exists while any instance stands behind it, healthy or not.
    pub(crate) fn of_service(mut self, targets: &[NameTarget], selection: &Selection) -> Records {
        let tag = selection.tag.as_deref();
        let below = tag.map(|tag| format!(".{tag}"));
        let mut exists = false;
        let mut serving = Vec::new();
        for target in targets.iter().filter(|target| self.is_within(target, &selection.place)) {
            let has_tag =
                tag.is_none_or(|tag| target.tags.iter().any(|own| own.eq_ignore_ascii_case(tag)));
            exists = exists
                || has_tag
                || below.as_ref().is_some_and(|end| {
                    target.tags.iter().any(|own| own.to_ascii_lowercase().ends_with(end))
                });
            if has_tag && target.serves {
                let is_near = target.datacenter == self.datacenter;
                serving.extend(Endpoint::of_target(target).map(|endpoint| (is_near, endpoint)));
            }
        }
        if selection.place == Place::Nearest && serving.iter().any(|(is_near, _)| *is_near) {
            serving.retain(|(is_near, _)| *is_near);
        }
        if selection.is_srv_only && self.kind == RecordType::ANY {
            self.kind = RecordType::SRV;
        }
        match self.kind {
            _ if !exists => Records::NoSuchName,
            kind if selection.is_srv_only && kind != RecordType::SRV => Records::Nothing,
            _ => self.of(serving.into_iter().map(|(_, endpoint)| endpoint).collect()),
        }
    }

    /// What names no datacenter counts as being in that of the one who answers.
    fn is_within(&self, target: &NameTarget, place: &Place) -> bool {
        let Place::Datacenter(asked) = place else { return true };
        let own = if target.datacenter.is_empty() { &self.datacenter } else { &target.datacenter };
        own.eq_ignore_ascii_case(asked)
    }

    fn without_ports(self, endpoints: Vec<Endpoint>) -> Records {
        if self.kind == RecordType::SRV { Records::Nothing } else { self.of(endpoints) }
    }

    fn of(mut self, endpoints: Vec<Endpoint>) -> Records {
        let mut records = match self.kind {
            RecordType::SRV => services(endpoints, &self.zone),
            RecordType::A | RecordType::AAAA | RecordType::ANY | RecordType::CNAME => {
                addresses(endpoints, self.kind, &mut self.rng)
            }
            _ => Vec::new(),
        };
        records.shuffle(&mut self.rng);
        if records.is_empty() { Records::Nothing } else { Records::Some(records) }
    }
}

/// A set of records holds no duplicate, so instances at one address and port add their weights.
fn services(endpoints: Vec<Endpoint>, zone: &Zone) -> Vec<(RData, Option<IpAddr>)> {
    let mut weights = BTreeMap::<_, u16>::new();
    for Endpoint { host, port, weight } in endpoints {
        let sum = weights.entry((host, port)).or_default();
        *sum = sum.saturating_add(weight);
    }
    let record = |((host, port), weight)| {
        let (target, address) = match host {
            Host::Address(address) => (names::of_address(address, zone), Some(address)),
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
