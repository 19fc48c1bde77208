//! A container's port in Compose's short form, `[[ADDRESS:]HOST_PORT:]PORT[/PROTOCOL]`.

use std::net::IpAddr;
use std::ops::RangeInclusive;

pub(super) const PROTOCOLS: [&str; 3] = ["tcp", "udp", "sctp"];

#[derive(Debug, Clone, PartialEq)]
pub struct Port {
    address: Option<IpAddr>,
    /// `None` leaves the choice to Docker.
    outer: Option<RangeInclusive<u16>>,
    inner: RangeInclusive<u16>,
    protocol: &'static str,
}

impl Port {
    pub fn parse(text: &str) -> Option<Self> {
        let (numbers, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let protocol = PROTOCOLS.into_iter().find(|known| *known == protocol)?;
        let (inner, outer, address) = match numbers.rsplitn(3, ':').collect::<Vec<_>>()[..] {
            [inner] => (inner, None, None),
            [inner, outer] => (inner, Some(outer), None),
            [inner, outer, address] => {
                let address = address.trim_matches(['[', ']']).parse().ok()?;
                (inner, Some(outer).filter(|outer| !outer.is_empty()), Some(address))
            }
            _ => return None,
        };
        let inner = range(inner)?;
        let outer = match outer {
            Some(outer) => Some(range(outer)?),
            None => None,
        };
        let fits = |outer: &RangeInclusive<u16>| inner.len() == 1 || inner.len() == outer.len();
        outer.as_ref().is_none_or(fits).then_some(Self { address, outer, inner, protocol })
    }

    /// The host's ports that it takes for certain. Of a range for one port, Docker takes any that is free.
    fn published(&self) -> Option<&RangeInclusive<u16>> {
        self.outer.as_ref().filter(|outer| outer.len() == self.inner.len() && *outer.start() > 0)
    }

    /// The lowest of the host's ports that both would take.
    pub fn collision_with(&self, other: &Self) -> Option<u16> {
        let ours = self.published()?;
        let theirs = other.published()?;
        let lowest = *ours.start().max(theirs.start());
        let shares_address = match (self.address, other.address) {
            (Some(ours), Some(theirs)) => {
                let is_wildcard = ours.is_unspecified() || theirs.is_unspecified();
                ours == theirs || (is_wildcard && ours.is_ipv4() == theirs.is_ipv4())
            }
            _ => true,
        };
        let is_shared = ours.contains(&lowest) && theirs.contains(&lowest);
        (is_shared && shares_address && self.protocol == other.protocol).then_some(lowest)
    }

    /// Where `other` publishes what this one publishes at the host's port `port`.
    pub(super) fn moved_to(&self, port: u16, other: &Self) -> Option<u16> {
        let outer = self.published().filter(|outer| outer.contains(&port))?;
        let inner = self.inner.start() + (port - outer.start());
        let is_same = other.inner.contains(&inner) && other.protocol == self.protocol;
        let outer = other.published().filter(|_| is_same)?;
        Some(outer.start() + (inner - other.inner.start()))
    }
}

fn range(text: &str) -> Option<RangeInclusive<u16>> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    Some(low.parse().ok()?..=high.parse().ok()?).filter(|range| !range.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(text: &str) -> Port {
        Port::parse(text).unwrap()
    }

    #[test]
    fn a_range_ascends_and_matches_its_other_half() {
        for wrong in ["90-80", "80:1-2", "1-2:3-5", ":80", "80/icmp", "host:80:80"] {
            assert_eq!(Port::parse(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn only_ports_that_docker_could_not_both_bind_collide() {
        for (ours, theirs, expected) in [
            ("80:1", "127.0.0.1:80:2", Some(80)),
            ("80-89:10-19", "0.0.0.0:85-94:10-19", Some(85)),
            ("10.0.0.1:80:1", "10.0.0.2:80:1", None),
            ("0.0.0.0:80:1", "[::]:80:1", None),
            ("53:53", "53:53/udp", None),
            ("80-89:1", "80:1", None),
            ("0:1", "0:1", None),
            ("80", "80", None),
        ] {
            assert_eq!(port(ours).collision_with(&port(theirs)), expected, "{ours} {theirs}");
        }
    }
}
