//! What a name in a zone stands for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hickory_proto::rr::Name;
use muster_proto::DEFAULT_NAMESPACE;

use crate::settings::Zone;

const SERVICE: &str = "service";
const NEAREST: &str = "nearest";
const NODE: &str = "node";
const ADDR: &str = "addr";

#[derive(Debug, PartialEq)]
pub(crate) enum Subject {
    Apex,
    /// A name with nothing of its own, and perhaps names below it. Resolvers take NXDOMAIN to deny
    /// those too.
    Branch,
    Nothing,
    Servers,
    Address(IpAddr),
    Node {
        name: String,
        place: Place,
    },
    Service {
        namespace: String,
        name: String,
        selection: Selection,
    },
}

/// Which of a service's instances a name means.
#[derive(Debug, PartialEq)]
pub(crate) struct Selection {
    pub(crate) tag: Option<String>,
    pub(crate) place: Place,
    pub(crate) is_srv_only: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Place {
    Anywhere,
    /// The datacenter of the one who answers or, if nothing serves there, all others.
    Nearest,
    Datacenter(String),
}

/// A name that resolves to `address`, as the target of an SRV record must.
pub(crate) fn of_address(address: IpAddr, zone: &Zone) -> Name {
    let digits = match address {
        IpAddr::V4(address) => format!("{:08x}", address.to_bits()),
        IpAddr::V6(address) => format!("{:032x}", address.to_bits()),
    };
    zone.name(&[&digits, ADDR])
}

fn address(digits: &str) -> Subject {
    let bits = u128::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'));
    match (bits, digits.len()) {
        (Some(bits), 8) => Subject::Address(Ipv4Addr::from_bits(bits as u32).into()),
        (Some(bits), 32) => Subject::Address(Ipv6Addr::from_bits(bits).into()),
        _ => Subject::Nothing,
    }
}

/// The last label, if the meaning of the name depends on whether that is a namespace. A namespace may
/// be called `service` or `node`.
pub(crate) fn possible_namespace<'a>(labels: &[&'a str]) -> Option<&'a str> {
    match labels {
        [.., DEFAULT_NAMESPACE] | ["servers" | SERVICE | NEAREST | NODE | ADDR] => None,
        [last] | [.., SERVICE | NEAREST, last] => Some(last),
        _ => None,
    }
}

/// `has_namespace` says whether the [`possible_namespace`] exists.
pub(crate) fn subject(labels: &[&str], has_namespace: bool) -> Subject {
    let is_namespace = |name: &str| has_namespace || name == DEFAULT_NAMESPACE;
    match labels {
        [] => Subject::Apex,
        ["servers"] => Subject::Servers,
        [own @ .., SERVICE, namespace] if is_namespace(namespace) && !own.is_empty() => {
            service(own, namespace, Place::Anywhere)
        }
        [own @ .., SERVICE] => service(own, DEFAULT_NAMESPACE, Place::Anywhere),
        [own @ .., NEAREST, namespace] if is_namespace(namespace) && !own.is_empty() => {
            service(own, namespace, Place::Nearest)
        }
        [own @ .., NEAREST] => service(own, DEFAULT_NAMESPACE, Place::Nearest),
        [own @ .., NODE] => node(own, Place::Anywhere),
        [ADDR] => Subject::Branch,
        [namespace] | [SERVICE | NEAREST, namespace] if is_namespace(namespace) => Subject::Branch,
        [digits, ADDR] => address(digits),
        _ => Subject::Nothing,
    }
}

/// Consul has no namespace in its names. A datacenter may follow the label that gives their kind.
pub(crate) fn subject_in_consul(labels: &[&str]) -> Subject {
    let at = |datacenter: &str| Place::Datacenter(datacenter.to_owned());
    match labels {
        [] => Subject::Apex,
        ["servers"] | ["consul", SERVICE] | ["consul", SERVICE, _] => Subject::Servers,
        [own @ .., SERVICE] => service(own, DEFAULT_NAMESPACE, Place::Anywhere),
        [own @ .., NEAREST] => service(own, DEFAULT_NAMESPACE, Place::Nearest),
        [own @ .., NODE] => node(own, Place::Anywhere),
        [own @ .., SERVICE, datacenter] => service(own, DEFAULT_NAMESPACE, at(datacenter)),
        [own @ .., NODE, datacenter] => node(own, at(datacenter)),
        [digits, ADDR] | [digits, ADDR, _] => address(digits),
        // RFC 2782's form may leave out the label `service`.
        [name, tag] if name.starts_with('_') && tag.starts_with('_') => {
            service(labels, DEFAULT_NAMESPACE, Place::Anywhere)
        }
        [name, tag, datacenter] if name.starts_with('_') && tag.starts_with('_') => {
            service(&labels[..2], DEFAULT_NAMESPACE, at(datacenter))
        }
        [_] | [ADDR, _] => Subject::Branch,
        _ => Subject::Nothing,
    }
}

/// A node's name may hold dots.
fn node(labels: &[&str], place: Place) -> Subject {
    if labels.is_empty() {
        Subject::Branch
    } else {
        Subject::Node { name: labels.join("."), place }
    }
}

fn service(labels: &[&str], namespace: &str, place: Place) -> Subject {
    let (name, tag, is_srv_only) = match labels {
        [] => return Subject::Branch,
        [only] if only.starts_with('_') => return Subject::Branch,
        [name, tag]
            if let (Some(name), Some(tag)) = (name.strip_prefix('_'), tag.strip_prefix('_')) =>
        {
            (name, (!matches!(tag, "tcp" | "udp")).then(|| tag.to_owned()), true)
        }
        [name] => (*name, None, false),
        // A tag may hold dots.
        [tag @ .., name] => (*name, Some(tag.join(".")), false),
    };
    let selection = Selection { tag, place, is_srv_only };
    Subject::Service { namespace: namespace.into(), name: name.into(), selection }
}

#[cfg(test)]
mod tests {
    use super::Place::{Anywhere, Datacenter, Nearest};
    use super::*;
    use crate::Settings;

    fn parse(name: &str) -> Option<Subject> {
        let zones = ["muster", "consul", "Lab.Muster."].map(|zone| zone.parse().unwrap()).into();
        let settings = Settings { zones, ..Settings::default() };
        let (zone, labels) = settings.zone_of(&Name::from_ascii(name).unwrap())?;
        let labels: Vec<&str> = labels.iter().map(String::as_str).collect();
        if zone.is_consuls() {
            return Some(subject_in_consul(&labels));
        }
        let namespace = possible_namespace(&labels);
        Some(subject(&labels, matches!(namespace, Some("prod" | "addr" | "node"))))
    }

    #[test]
    fn each_name_of_a_service_means_what_the_docs_say() {
        let east = || Datacenter("east".into());
        for (text, namespace, name, tag, place) in [
            ("web.service.muster", "default", "web", None, Anywhere),
            ("WEB.Service.Prod.MUSTER.", "prod", "web", None, Anywhere),
            ("v1.2.web.service.default.muster", "default", "web", Some("v1.2"), Anywhere),
            ("_web._tcp.service.muster", "default", "web", None, Anywhere),
            ("_syslog._udp.service.muster", "default", "syslog", None, Anywhere),
            ("_web._http.service.prod.muster", "prod", "web", Some("http"), Anywhere),
            ("blue.service.service.muster", "default", "service", Some("blue"), Anywhere),
            ("blue.nearest.service.muster", "default", "nearest", Some("blue"), Anywhere),
            ("web.service.addr.muster", "addr", "web", None, Anywhere),
            ("web.service.node.muster", "node", "web", None, Anywhere),
            ("web.service.lab.muster", "default", "web", None, Anywhere),
            ("web.nearest.muster", "default", "web", None, Nearest),
            ("blue.web.nearest.prod.muster", "prod", "web", Some("blue"), Nearest),
            ("blue.web.service.consul", "default", "web", Some("blue"), Anywhere),
            ("web.service.east.consul", "default", "web", None, east()),
            ("_web._tcp.consul", "default", "web", None, Anywhere),
            ("_web._v1.east.consul", "default", "web", Some("v1"), east()),
        ] {
            let selection =
                Selection { tag: tag.map(Into::into), place, is_srv_only: text.starts_with('_') };
            let meant =
                Subject::Service { namespace: namespace.into(), name: name.into(), selection };
            assert_eq!(parse(text), Some(meant), "{text}");
        }
    }

    #[test]
    fn each_other_name_means_what_the_docs_say() {
        let node = |name: &str, place| Some(Subject::Node { name: name.into(), place });
        assert_eq!(parse("Host-7.lan.node.muster"), node("host-7.lan", Anywhere));
        assert_eq!(parse("host-7.node.east.consul"), node("host-7", Datacenter("east".into())));
        for branch in ["service", "prod", "service.prod", "_tcp.service", "addr", "nearest", "node"]
        {
            assert_eq!(parse(&format!("{branch}.muster")), Some(Subject::Branch), "{branch}");
        }
        for nothing in ["web", "web.service.test", "service.test", "0a0000.addr", "a.servers"] {
            assert_eq!(parse(&format!("{nothing}.muster")), Some(Subject::Nothing), "{nothing}");
        }
        assert_eq!((parse("example.test"), parse(".")), (None, None));
    }

    #[test]
    fn the_name_of_an_address_leads_back_to_it() {
        for zone in ["muster", "consul"].map(|zone| zone.parse().unwrap()) {
            for text in ["10.0.0.7", "0.0.0.1", "::1", "2001:db8::7"] {
                let address = text.parse().unwrap();
                let name = of_address(address, &zone).to_ascii();
                assert_eq!(parse(&name), Some(Subject::Address(address)));
            }
        }
    }
}
