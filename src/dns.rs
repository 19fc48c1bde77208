//! The flags for DNS, which servers and agents share.

use std::time::Duration;

use anyhow::Result;
use muster_client::Reason;
use muster_dns::{Settings, Zone};

use crate::values::{address, within};

const LONGEST_TTL: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
pub(crate) struct DnsFlags {
    /// Where to serve DNS, over UDP and TCP [default: nowhere]
    #[arg(long, env = "MUSTER_DNS_ADDR", value_name = "HOST:PORT", value_parser = address)]
    pub(crate) dns_addr: Option<String>,
    /// A zone to answer for; repeat for each. The zone consul has Consul's names [default: muster]
    #[arg(long, env = "MUSTER_DNS_ZONE", value_name = "NAME", value_delimiter = ',')]
    dns_zone: Vec<Zone>,
    /// How long others may keep a DNS record [default: 0s]
    #[arg(long, env = "MUSTER_DNS_TTL", value_name = "DURATION", value_parser = whole_seconds)]
    dns_ttl: Option<Duration>,
    /// How long others may keep a DNS answer without a record [default: 0s]
    #[arg(long, env = "MUSTER_DNS_NEGATIVE_TTL", value_name = "DURATION", value_parser = whole_seconds)]
    dns_negative_ttl: Option<Duration>,
}

fn whole_seconds(text: &str) -> Result<Duration, String> {
    let ttl = within(Duration::ZERO..=LONGEST_TTL)(text)?;
    if ttl.subsec_nanos() == 0 { Ok(ttl) } else { Err("expected whole seconds".into()) }
}

impl DnsFlags {
    pub(crate) fn settings(&self) -> Result<Settings> {
        self.require_address("--dns-zone", !self.dns_zone.is_empty())?;
        self.require_address("--dns-ttl", self.dns_ttl.is_some())?;
        self.require_address("--dns-negative-ttl", self.dns_negative_ttl.is_some())?;
        let default = Settings::default();
        Ok(Settings {
            zones: if self.dns_zone.is_empty() { default.zones } else { self.dns_zone.clone() },
            ttl: self.dns_ttl.unwrap_or(default.ttl),
            negative_ttl: self.dns_negative_ttl.unwrap_or(default.negative_ttl),
        })
    }

    /// Refuses a flag that would have no effect.
    pub(crate) fn require_address(&self, flag: &str, is_given: bool) -> Result<()> {
        if is_given && self.dns_addr.is_none() {
            return Err(Reason::Invalid.because(format!("{flag} needs --dns-addr")).into());
        }
        Ok(())
    }
}
