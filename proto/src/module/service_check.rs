//! The definition of a health check, whichever source it comes from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::check::Problems;
use crate::limits::CHECK_ID_BYTES;

/// It has the keys of a `[[service.check]]` in the agent's configuration.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceCheck {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<String>,
    /// No document can set this, so a command comes only from code that has read the host's own files.
    #[serde(skip)]
    pub command: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successes: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passing_statuses: Option<Vec<u16>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning_statuses: Option<Vec<u16>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow_redirects: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_skip_verify: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<String>,
}

pub const HTTP_STATUSES: std::ops::RangeInclusive<u16> = 100..=999;

impl ServiceCheck {
    /// The first key that says how to make a TLS connection.
    pub fn tls_setting(&self) -> Option<&'static str> {
        first_given([
            ("ca_file", self.ca_file.is_some()),
            ("tls_skip_verify", self.tls_skip_verify == Some(true)),
            ("tls_server_name", self.tls_server_name.is_some()),
        ])
    }

    /// Why its keys do not go together, if they do not. This does not look at the form of any value.
    pub fn mismatch(&self) -> Option<String> {
        let texts = [&self.tcp, &self.http, &self.grpc, &self.ttl];
        let kinds = texts.into_iter().flatten().count() + usize::from(self.command.is_some());
        if kinds != 1 {
            return Some("a check needs exactly one of tcp, http, grpc, command and ttl".into());
        }
        let of_http = first_given([
            ("method", self.method.is_some()),
            ("headers", self.headers.is_some()),
            ("body", self.body.is_some()),
            ("passing_statuses", self.passing_statuses.is_some()),
            ("warning_statuses", self.warning_statuses.is_some()),
            ("follow_redirects", self.follow_redirects.is_some()),
        ]);
        let of_probes = first_given([
            ("interval", self.interval.is_some()),
            ("timeout", self.timeout.is_some()),
            ("failures", self.failures.is_some()),
            ("successes", self.successes.is_some()),
        ]);
        if let Some(key) = of_http.filter(|_| self.http.is_none()) {
            Some(format!("{key} goes only with http"))
        } else if let Some(key) = of_probes.filter(|_| self.ttl.is_some()) {
            Some(format!("{key} does not go with ttl, since nothing is probed"))
        } else if self.passing_statuses.as_ref().is_some_and(Vec::is_empty) {
            Some("passing_statuses is empty, so the check could never pass".into())
        } else {
            self.tls_mismatch()
        }
    }

    fn tls_mismatch(&self) -> Option<String> {
        if self.tls.is_some() && self.grpc.is_none() {
            return Some("tls goes only with grpc; for http, start the URL with https://".into());
        }
        let key = self.tls_setting()?;
        let is_secure = |url: &String| url.trim().to_ascii_lowercase().starts_with("https:");
        match &self.http {
            _ if self.ca_file.is_some() && self.tls_skip_verify == Some(true) => {
                Some("ca_file and tls_skip_verify contradict each other".into())
            }
            Some(url) if is_secure(url) || self.follow_redirects == Some(true) => None,
            Some(_) => Some(format!("{key} needs an address that starts with https://")),
            None if self.tls == Some(false) => Some(format!("{key} contradicts tls = false")),
            None if self.grpc.is_some() => None,
            None => Some(format!("{key} goes only with http and grpc")),
        }
    }
}

/// Whether `text` may be the id or the name of a check.
pub fn check_label(text: &str) -> Result<(), String> {
    let mut problems = Problems::default();
    problems.plain_text("", text, CHECK_ID_BYTES);
    problems.into_listed().pop().map_or(Ok(()), |(_, cause)| Err(cause))
}

/// Splits `HOST:PORT/SERVICE`. Without a service, the server as a whole is meant.
pub fn grpc_target(text: &str) -> Result<(&str, &str), String> {
    let (address, service) = text.trim().split_once('/').unwrap_or((text.trim(), ""));
    crate::check_host_port(address).map(|()| (address, service)).map_err(|_| {
        let text = crate::Quoted(text);
        format!("{text} is neither HOST:PORT nor HOST:PORT/SERVICE, such as 127.0.0.1:9090")
    })
}

fn first_given<const N: usize>(keys: [(&'static str, bool); N]) -> Option<&'static str> {
    keys.into_iter().find(|(_, is_given)| *is_given).map(|(key, _)| key)
}
