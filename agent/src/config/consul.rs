//! The `[[consul]]` tables.

use std::path::PathBuf;

use hyper::header::{HeaderName, HeaderValue};
use muster_proto::{Quoted, check_host_port};
use muster_tls::{ApplicationTls, Trust};
use toml::Spanned;
use url::Url;

use super::reader::{Reader, Unique};
use super::schema::ConsulTable;
use crate::consul::{Consul, DEFAULT_CLUSTER};
use crate::http_client::{Request, web_address};

const CONSUL_NAME_BYTES: usize = 64;

impl Reader<'_> {
    fn tls(&mut self, url: &Url, ca_file: Option<&Spanned<PathBuf>>) -> Option<ApplicationTls> {
        let Some(path) = ca_file else { return Some(ApplicationTls::default()) };
        if url.scheme() == "http" {
            self.refuse(
                path.span().start,
                "TLS settings need an address that starts with https://",
            );
            return None;
        }
        let trust = Trust::Authorities(self.contents("ca_file", path)?.into());
        self.validate("ca_file", path, |_| ApplicationTls::trusting(trust))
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
        let tls = self.tls(&url, table.ca_file.as_ref())?;
        let mut request = Request::get(url, tls);
        request
            .headers
            .extend(token.map(|token| (HeaderName::from_static("x-consul-token"), token)));
        Some(Consul { name, request })
    }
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
