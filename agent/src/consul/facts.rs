//! From the answer of Consul's `/v1/agent/self` to node attributes.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use muster_client::Node;
use muster_proto::Version;
use serde_json::Value;

pub(crate) const DEFAULT_CLUSTER: &str = "default";
const LINK: &str = "consul";
/// So that no answer can make the node too large to register.
const VALUE_BYTES: usize = 256;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Facts {
    pub(crate) attributes: BTreeMap<String, String>,
    pub(crate) links: BTreeMap<String, String>,
}

impl FromIterator<Facts> for Facts {
    fn from_iter<I: IntoIterator<Item = Facts>>(parts: I) -> Self {
        let (attributes, links): (Vec<_>, Vec<_>) =
            parts.into_iter().map(|part| (part.attributes, part.links)).unzip();
        Self {
            attributes: attributes.into_iter().flatten().collect(),
            links: links.into_iter().flatten().collect(),
        }
    }
}

impl Facts {
    pub(crate) fn stored_in(node: &Node) -> Self {
        let mut attributes = node.attributes.clone();
        let mut links = node.links.clone();
        attributes.retain(|key, _| key.trim_start_matches("unique.").starts_with("consul."));
        links.retain(|key, _| key == LINK);
        Self { attributes, links }
    }

    /// Also returns a warning for each value that is missing or mistyped. `own_address` stands for
    /// a wildcard.
    pub(super) fn read(
        cluster: &str,
        answer: &Value,
        is_https: bool,
        own_address: Option<IpAddr>,
    ) -> (Self, Vec<String>) {
        let mut answer = Answer { json: answer, warnings: Vec::new() };
        let version_text = answer.text("Config.Version");
        let version = version_text.as_deref().filter(|text| !text.is_empty()).and_then(|text| {
            let parsed = Version::parse(text.trim_start_matches('v')).ok();
            answer.expect("Config.Version", "a version", parsed)
        });
        let is_enterprise = version.as_ref().map(|version| version.build.contains("ent"));
        let splits_grpc = version.is_some_and(|version| (version.major, version.minor) >= (1, 14));
        let grpc_port = if splits_grpc && is_https {
            "DebugConfig.GRPCTLSPort"
        } else {
            "DebugConfig.GRPCPort"
        };
        let datacenter = answer.text("Config.Datacenter");
        let values = [
            ("server", answer.flag("Config.Server")),
            ("version", version_text),
            ("revision", answer.text("Config.Revision")),
            ("datacenter", datacenter.clone()),
            ("segment", answer.text("Member.Tags.segment")),
            (
                "sku",
                is_enterprise.map(|is_enterprise| if is_enterprise { "ent" } else { "oss" }.into()),
            ),
            ("connect", answer.flag("DebugConfig.ConnectEnabled")),
            ("dns.port", answer.number("DebugConfig.DNSPort")),
            ("grpc", answer.number(grpc_port)),
            ("ft.namespaces", answer.has_namespaces().map(|has| has.to_string())),
            (
                "partition",
                is_enterprise
                    .filter(|&is_enterprise| is_enterprise)
                    .and_then(|_| answer.partition()),
            ),
        ];
        let prefix =
            if cluster == DEFAULT_CLUSTER { "consul".into() } else { format!("consul.{cluster}") };
        let mut attributes: Vec<_> =
            values.map(|(key, value)| (format!("{prefix}.{key}"), value)).into();
        attributes.push((
            format!("unique.{prefix}.dns.addr"),
            answer.dns_address(own_address).map(|ip| ip.to_string()),
        ));

        let mut links = BTreeMap::new();
        let filled = |value: Option<String>| value.filter(|value| !value.is_empty());
        if cluster == DEFAULT_CLUSTER {
            let name = filled(answer.text("Config.NodeName"));
            if let (Some(datacenter), Some(name)) = (filled(datacenter), &name) {
                links.insert(LINK.into(), format!("{datacenter}.{name}"));
            }
            attributes.push(("unique.consul.name".into(), name));
        }
        let attributes =
            attributes.into_iter().filter_map(|(key, value)| Some((key, filled(value)?))).collect();
        (Self { attributes, links }, answer.warnings)
    }
}

struct Answer<'a> {
    json: &'a Value,
    warnings: Vec<String>,
}

impl<'a> Answer<'a> {
    /// Null if it is missing.
    fn at(&self, path: &str) -> &'a Value {
        path.split('.').fold(self.json, |value, key| &value[key])
    }

    fn expect<T>(&mut self, path: &str, kind: &str, value: Option<T>) -> Option<T> {
        if value.is_none() {
            let fault =
                if self.at(path).is_null() { "missing".into() } else { format!("not {kind}") };
            self.warnings.push(format!("{path} is {fault}"));
        }
        value
    }

    fn text(&mut self, path: &str) -> Option<String> {
        let text = self.at(path).as_str().filter(|text| text.len() <= VALUE_BYTES);
        self.expect(path, "a short text", text.map(Into::into))
    }

    fn flag(&mut self, path: &str) -> Option<String> {
        self.expect(path, "true or false", self.at(path).as_bool().map(|flag| flag.to_string()))
    }

    fn number(&mut self, path: &str) -> Option<String> {
        self.expect(path, "a whole number", self.at(path).as_i64().map(|number| number.to_string()))
    }

    /// Only Consul Enterprise has a licence.
    fn has_namespaces(&mut self) -> Option<bool> {
        let path = "Stats.license.features";
        let features = if self.at(path).is_null() { Some("") } else { self.at(path).as_str() };
        self.expect(path, "a text", features).map(|features| features.contains("Namespaces"))
    }

    fn partition(&mut self) -> Option<String> {
        let path = "Config.Partition";
        if self.at(path).is_null() || self.at(path) == "" {
            Some("default".into())
        } else {
            self.text(path)
        }
    }

    fn dns_address(&mut self, own_address: Option<IpAddr>) -> Option<IpAddr> {
        let path = "DebugConfig.DNSAddrs";
        for entry in self.expect(path, "a list", self.at(path).as_array())? {
            let bare =
                entry.as_str().and_then(|text| text.rsplit("://").next()).unwrap_or_default();
            match bare.parse::<SocketAddr>().map(|address| address.ip()).or(bare.parse()) {
                Ok(ip) if ip.is_unspecified() => return own_address,
                Ok(ip) if ip.to_canonical().is_loopback() => {}
                Ok(ip) => return Some(ip),
                Err(_) => self.warnings.push(format!("an entry of {path} is not an IP address")),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::address::private_else_public;

    fn answer() -> Value {
        json!({
            "Config": {"Server": false, "Version": "1.13.9", "Revision": "abc", "Datacenter": "east", "NodeName": "n1"},
            "Member": {"Tags": {"segment": ""}},
            "DebugConfig": {
                "ConnectEnabled": true, "DNSPort": 8600, "GRPCPort": -1, "GRPCTLSPort": 8503,
                "DNSAddrs": ["tcp://127.0.0.1:8600", "udp://192.0.2.7:8600", "udp://0.0.0.0:8600"],
            },
        })
    }

    /// One attribute and the warnings, after one value of the answer was replaced.
    fn with(path: &str, value: Value, is_https: bool, key: &str) -> (Option<String>, Vec<String>) {
        let mut answer = answer();
        *path.split('.').fold(&mut answer, |at, key| &mut at[key]) = value;
        let (mut facts, warnings) =
            Facts::read("default", &answer, is_https, "10.0.0.9".parse().ok());
        (facts.attributes.remove(key), warnings)
    }

    #[test]
    fn the_default_cluster_has_short_keys_a_name_and_a_link() {
        let listed = |cluster| {
            let (facts, warnings) = Facts::read(cluster, &answer(), false, None);
            assert_eq!(warnings, [""; 0]);
            let pairs = facts
                .attributes
                .iter()
                .chain(&facts.links)
                .map(|(key, value)| format!("{key}={value}"));
            pairs.collect::<Vec<_>>().join(" ")
        };
        let shared = "consul.connect=true consul.datacenter=east consul.dns.port=8600 consul.ft.namespaces=false \
            consul.grpc=-1 consul.revision=abc consul.server=false consul.sku=oss consul.version=1.13.9 \
            unique.consul.dns.addr=192.0.2.7";
        assert_eq!(listed("default"), format!("{shared} unique.consul.name=n1 consul=east.n1"));
        assert_eq!(listed("edge"), shared.replace("consul.", "consul.edge."));
    }

    #[test]
    fn each_rule_holds() {
        let (version, addresses, dns) =
            ("Config.Version", "DebugConfig.DNSAddrs", "unique.consul.dns.addr");
        for (path, value, is_https, key, expected) in [
            (version, json!("1.13.9"), true, "consul.grpc", Some("-1")),
            (version, json!("1.14.0-beta1"), true, "consul.grpc", Some("8503")),
            (version, json!("2.0.0"), true, "consul.grpc", Some("8503")),
            (version, json!("1.14.0"), false, "consul.grpc", Some("-1")),
            (version, json!("1.9.5-rc1+ent.fips"), false, "consul.sku", Some("ent")),
            (version, json!("1.9.5-ent"), false, "consul.sku", Some("oss")),
            (version, json!("1.9.5+ent"), false, "consul.partition", Some("default")),
            ("Config.Partition", json!("p1"), false, "consul.partition", None),
            ("Member.Tags.segment", json!("s1"), false, "consul.segment", Some("s1")),
            (
                "Stats.license.features",
                json!("Audit, Namespaces"),
                false,
                "consul.ft.namespaces",
                Some("true"),
            ),
            (
                addresses,
                json!(["udp://[::1]:53", "tcp://[2001:db8::1]:53"]),
                false,
                dns,
                Some("2001:db8::1"),
            ),
            (
                addresses,
                json!(["tcp://[::]:53", "tcp://192.0.2.7:53"]),
                false,
                dns,
                Some("10.0.0.9"),
            ),
            (addresses, json!(["tcp://127.0.0.1:53"]), false, dns, None),
        ] {
            assert_eq!(
                with(path, value.clone(), is_https, key),
                (expected.map(Into::into), vec![]),
                "{value}"
            );
        }
    }

    #[test]
    fn a_missing_or_mistyped_value_is_one_warning_and_spoils_no_other() {
        for (path, value, warning) in [
            ("Config.Server", json!("yes"), "Config.Server is not true or false"),
            ("Config.Version", json!("soon"), "Config.Version is not a version"),
            ("Config.Revision", json!("x".repeat(70_000)), "Config.Revision is not a short text"),
            ("Member", json!(7), "Member.Tags.segment is missing"),
            (
                "DebugConfig.DNSAddrs",
                json!([7]),
                "an entry of DebugConfig.DNSAddrs is not an IP address",
            ),
        ] {
            assert_eq!(
                with(path, value, false, "consul.dns.port"),
                (Some("8600".into()), vec![warning.into()])
            );
        }
    }

    #[test]
    fn a_wildcard_prefers_a_private_address() {
        let best = |list: &str| {
            let addresses: Vec<IpAddr> =
                list.split_whitespace().map(|ip| ip.parse().unwrap()).collect();
            private_else_public(&addresses).map(|ip| ip.to_string())
        };
        assert_eq!(best("192.0.2.7 fd00::1 100.64.0.1 10.0.0.1").unwrap(), "100.64.0.1");
        assert_eq!(best("2001:db8::1 192.0.2.7").unwrap(), "192.0.2.7");
        assert_eq!(best(""), None);
    }
}
