//! The zones that are answered, and how long others may keep the answers.

use std::str::FromStr;
use std::time::Duration;

use hickory_proto::rr::Name;

const DEFAULT_ZONE: &str = "muster";
const CONSUL_ZONE: &str = "consul";
/// This leaves room for the name of an IPv6 address, and for that of a service.
const ZONE_BYTES: usize = 128;

#[derive(Debug, Clone)]
pub struct Settings {
    pub zones: Vec<Zone>,
    pub ttl: Duration,
    /// For an answer that has no record.
    pub negative_ttl: Duration,
}

impl Default for Settings {
    /// Nothing may be cached, since an instance can die at any time.
    fn default() -> Self {
        let zones = vec![Zone(vec![DEFAULT_ZONE.into()])];
        Self { zones, ttl: Duration::ZERO, negative_ttl: Duration::ZERO }
    }
}

impl Settings {
    /// The closest zone that holds `name`, and the labels before that zone's, in lower case.
    pub(crate) fn zone_of(&self, name: &Name) -> Option<(&Zone, Vec<String>)> {
        let mut labels: Vec<_> =
            name.iter().map(|label| String::from_utf8_lossy(label).to_ascii_lowercase()).collect();
        let holding = self.zones.iter().filter(|zone| labels.ends_with(&zone.0));
        let zone = holding.max_by_key(|zone| zone.0.len())?;
        labels.truncate(labels.len() - zone.0.len());
        Some((zone, labels))
    }
}

/// Its labels, in lower case.
#[derive(Debug, Clone, PartialEq)]
pub struct Zone(Vec<String>);

impl Zone {
    /// The name that `labels` have in the zone. They must be short enough.
    pub(crate) fn name(&self, labels: &[&str]) -> Name {
        let all = labels.iter().copied().chain(self.0.iter().map(String::as_str));
        Name::from_labels(all.map(str::as_bytes)).unwrap_or_default()
    }

    /// Whether its names are read as Consul reads them.
    pub(crate) fn is_consuls(&self) -> bool {
        self.0 == [CONSUL_ZONE]
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_matches('.').to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        if text.len() > ZONE_BYTES || !text.split('.').all(is_label) {
            return Err(format!(
                "expected a domain of at most {ZONE_BYTES} characters, such as muster.example.com"
            ));
        }
        Ok(Self(text.split('.').map(str::to_owned).collect()))
    }
}
