//! What a name in the zone stands for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hickory_proto::rr::Name;
use muster_proto::DEFAULT_NAMESPACE;

const ZONE: &str = "muster";

#[derive(Debug, PartialEq)]
pub(super) enum Subject {
    Apex,
    /// A name with nothing of its own, and perhaps names below it. Resolvers take NXDOMAIN to deny
    /// those too.
    Branch,
    Nothing,
    Servers,
    Address(IpAddr),
    Service {
        namespace: String,
        name: String,
        tag: Option<String>,
        is_srv_only: bool,
    },
}

/// The labels before the zone's, in lower case; `None` for another zone.
pub(super) fn within_zone(name: &Name) -> Option<Vec<String>> {
    let mut labels: Vec<_> =
        name.iter().map(|label| String::from_utf8_lossy(label).to_ascii_lowercase()).collect();
    (labels.pop()? == ZONE).then_some(labels)
}

/// The name that `labels` have in the zone. They must be short enough.
pub(super) fn in_zone(labels: &[&str]) -> Name {
    Name::from_labels(labels.iter().chain(&[ZONE]).map(|label| label.as_bytes()))
        .unwrap_or_default()
}

/// A name that resolves to `address`, as the target of an SRV record must.
pub(super) fn of_address(address: IpAddr) -> Name {
    let digits = match address {
        IpAddr::V4(address) => format!("{:08x}", address.to_bits()),
        IpAddr::V6(address) => format!("{:032x}", address.to_bits()),
    };
    in_zone(&[&digits, "addr"])
}

fn address(digits: &str) -> Option<IpAddr> {
    let bits = u128::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?;
    match digits.len() {
        8 => Some(Ipv4Addr::from_bits(bits as u32).into()),
        32 => Some(Ipv6Addr::from_bits(bits).into()),
        _ => None,
    }
}

/// A namespace may be called `service` or `addr`, so `is_namespace` settles some names.
pub(super) fn subject(labels: &[String], is_namespace: impl Fn(&str) -> bool) -> Subject {
    let is_known = |name: &str| name == DEFAULT_NAMESPACE || is_namespace(name);
    match &labels.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => Subject::Apex,
        ["servers"] => Subject::Servers,
        [own @ .., "service", namespace] if is_known(namespace) && !own.is_empty() => {
            service(own, namespace)
        }
        [own @ .., "service"] => service(own, DEFAULT_NAMESPACE),
        ["addr"] => Subject::Branch,
        [namespace] | ["service", namespace] if is_known(namespace) => Subject::Branch,
        [digits, "addr"] => address(digits).map_or(Subject::Nothing, Subject::Address),
        _ => Subject::Nothing,
    }
}

fn service(labels: &[&str], namespace: &str) -> Subject {
    let (name, tag, is_srv_only) = match labels {
        [] => return Subject::Branch,
        [only] if only.starts_with('_') => return Subject::Branch,
        [name, tag]
            if let (Some(name), Some(tag)) = (name.strip_prefix('_'), tag.strip_prefix('_')) =>
        {
            (name, (tag != "tcp").then(|| tag.to_owned()), true)
        }
        [name] => (*name, None, false),
        // A tag may hold dots.
        [tag @ .., name] => (*name, Some(tag.join(".")), false),
    };
    Subject::Service { namespace: namespace.into(), name: name.into(), tag, is_srv_only }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str) -> Option<Subject> {
        let labels = within_zone(&Name::from_ascii(name).unwrap())?;
        Some(subject(&labels, |namespace| ["prod", "addr"].contains(&namespace)))
    }

    #[test]
    fn each_form_of_name_means_what_the_docs_say() {
        for (text, namespace, name, tag, is_srv_only) in [
            ("web.service.muster", "default", "web", None, false),
            ("WEB.Service.Prod.MUSTER.", "prod", "web", None, false),
            ("v1.2.web.service.default.muster", "default", "web", Some("v1.2"), false),
            ("_web._tcp.service.muster", "default", "web", None, true),
            ("_web._http.service.prod.muster", "prod", "web", Some("http"), true),
            ("blue.service.service.muster", "default", "service", Some("blue"), false),
            ("web.service.addr.muster", "addr", "web", None, false),
        ] {
            let (namespace, name, tag) = (namespace.into(), name.into(), tag.map(Into::into));
            assert_eq!(
                parse(text),
                Some(Subject::Service { namespace, name, tag, is_srv_only }),
                "{text}"
            );
        }
        for branch in ["service", "prod", "service.prod", "_tcp.service", "addr"] {
            assert_eq!(parse(&format!("{branch}.muster")), Some(Subject::Branch), "{branch}");
        }
        for nothing in ["web", "web.service.test", "service.test", "0a0000.addr", "a.servers"] {
            assert_eq!(parse(&format!("{nothing}.muster")), Some(Subject::Nothing), "{nothing}");
        }
        assert_eq!((parse("example.test"), parse(".")), (None, None));
    }

    #[test]
    fn the_name_of_an_address_leads_back_to_it() {
        for address in
            ["10.0.0.7", "0.0.0.1", "::1", "2001:db8::7"].map(|text| text.parse().unwrap())
        {
            assert_eq!(parse(&of_address(address).to_ascii()), Some(Subject::Address(address)));
        }
    }
}
