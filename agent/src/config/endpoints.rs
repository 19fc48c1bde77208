//! The tables that name something to call: checks and Consul agents.

use std::path::{Path, PathBuf};

use muster_proto::{Quoted, check_host_port};
use reqwest::Url;
use reqwest::header::HeaderValue;
use toml::Spanned;

use super::reader::{Reader, Unique};
use super::schema::{CheckTable, ConsulTable};
use super::toml_file::read_text;
use crate::checks::{Check, Probe};
use crate::consul::{Consul, DEFAULT_CLUSTER};
use crate::http_client::{HttpClient, Trust};

const CONSUL_NAME_BYTES: usize = 64;

impl Reader<'_> {
    /// A relative path starts at the directory of the file that names it.
    fn contents(&mut self, key: &str, path: &Spanned<PathBuf>) -> Option<String> {
        let base = self.file.path.parent().unwrap_or(Path::new("")).to_owned();
        self.validate(key, path, |path| read_text(&base.join(path)))
    }

    fn web(
        &mut self,
        url: &Url,
        ca_file: Option<&Spanned<PathBuf>>,
        skip_verify: bool,
        start: usize,
    ) -> Option<HttpClient> {
        let trust = match (ca_file, skip_verify) {
            (Some(_), true) => Err("ca_file and tls_skip_verify contradict each other".into()),
            (None, false) if url.scheme() == "http" => Ok(Trust::Nobody),
            _ if url.scheme() == "http" => {
                Err("TLS settings need an address that starts with https://".into())
            }
            (Some(path), false) => Ok(Trust::Authorities(self.contents("ca_file", path)?)),
            (None, true) => Ok(Trust::Anybody),
            (None, false) => Ok(Trust::System),
        };
        let offset = ca_file.map_or(start, |path| path.span().start);
        trust
            .and_then(|trust| self.http_clients.get(trust))
            .map_err(|cause| self.refuse(offset, cause))
            .ok()
    }

    pub(super) fn check(&mut self, table: Spanned<CheckTable>) -> Option<Check> {
        let start = table.span().start;
        let table = table.into_inner();
        let probe = match (&table.tcp, &table.http) {
            (Some(address), None) if table.ca_file.is_none() && !table.tls_skip_verify => {
                Probe::Tcp(self.validate("tcp", address, |text| {
                    check_host_port(text.trim()).map(|()| text.trim().into()).map_err(|_| {
                        format!("{} is not HOST:PORT, such as 127.0.0.1:8080", Quoted(text))
                    })
                })?)
            }
            (None, Some(url)) => {
                let url = self.validate("http", url, |text| web_address(text))?;
                Probe::Http(
                    self.web(&url, table.ca_file.as_ref(), table.tls_skip_verify, start)?,
                    url,
                )
            }
            _ => {
                self.refuse(
                    start,
                    "a check needs either tcp or http, and only http takes TLS settings",
                );
                return None;
            }
        };
        Some(Check::new(
            probe,
            table.interval.map(|period| period.0),
            table.timeout.map(|period| period.0),
            table.failures.map(|threshold| threshold.0),
            table.successes.map(|threshold| threshold.0),
        ))
    }

    pub(super) fn consul(&mut self, table: Spanned<ConsulTable>) -> Option<Consul> {
        let start = table.span().start;
        let table = table.into_inner();
        let name = match &table.name {
            Some(name) => self.validate("name", name, |name| consul_name(name))?,
            None => DEFAULT_CLUSTER.into(),
        };
        if let Some(first) = self.define(Unique::Consul(name.clone()), start) {
            self.refuse(start, format_args!("the Consul named {name:?} is also listed at {first}"));
        }
        // Consul's own tools take a bare HOST:PORT.
        let url =
            self.validate("address", &table.address, |text| match check_host_port(text.trim()) {
                Ok(()) => web_address(&format!("http://{}", text.trim())),
                Err(_) => web_address(text),
            })?;
        let token = match (&table.token, &table.token_file) {
            (None, None) => None,
            (Some(token), None) => Some(self.validate("token", token, |text| secret_header(text))?),
            (None, Some(path)) => {
                let text = self.contents("token_file", path)?;
                Some(self.validate("token_file", path, |_| secret_header(&text))?)
            }
            (Some(_), Some(path)) => {
                self.validate("token_file", path, |_| Err("cannot go with token".into()))?
            }
        };
        Some(Consul {
            name,
            web: self.web(&url, table.ca_file.as_ref(), false, start)?,
            url,
            token,
        })
    }
}

/// Its error does not repeat the text, which may hold a password.
fn web_address(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or(
        "expected a URL that starts with http:// or https://, such as http://127.0.0.1:8080/"
            .into(),
    )
}

fn consul_name(name: &str) -> Result<String, String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    match name.len() {
        1..=CONSUL_NAME_BYTES if is_plain => Ok(name.into()),
        _ => Err(format!(
            "{} must be 1 to {CONSUL_NAME_BYTES} letters, digits and any of -_",
            Quoted(name)
        )),
    }
}

fn secret_header(text: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::from_str(text.trim()).map_err(|_| "expected one line of text")?;
    value.set_sensitive(true);
    Ok(value)
}
