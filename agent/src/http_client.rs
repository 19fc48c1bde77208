//! HTTP clients for checks and fingerprints.

use std::collections::HashMap;
use std::error::Error;
use std::hash::{Hash, Hasher};

use muster_proto::root_cause;
use reqwest::{Certificate, Client, Url, redirect};

/// Whose certificates a client accepts.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Trust {
    /// For plain HTTP, so that a host needs no certificate store.
    Nobody,
    System,
    /// In PEM.
    Authorities(String),
    Anybody,
}

/// Two are equal if they trust the same.
#[derive(Debug, Clone)]
pub(crate) struct HttpClient {
    trust: Trust,
    pub(crate) client: Client,
}

impl PartialEq for HttpClient {
    fn eq(&self, other: &Self) -> bool {
        self.trust == other.trust
    }
}

impl Eq for HttpClient {}

impl Hash for HttpClient {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.trust.hash(state);
    }
}

/// Shares clients, since one that trusts the system holds all of its authorities.
#[derive(Default)]
pub(crate) struct HttpClients(HashMap<Trust, Client>);

impl HttpClients {
    pub(crate) fn get(&mut self, trust: Trust) -> Result<HttpClient, String> {
        let client = match self.0.get(&trust) {
            Some(client) => client.clone(),
            None => build(&trust)
                .map_err(|error| format!("cannot set up TLS: {}", root_cause(&*error)))?,
        };
        self.0.insert(trust.clone(), client.clone());
        Ok(HttpClient { trust, client })
    }
}

fn build(trust: &Trust) -> Result<Client, Box<dyn Error>> {
    // A check is about this very address, and about whether it takes new connections.
    let builder =
        Client::builder().no_proxy().redirect(redirect::Policy::none()).pool_max_idle_per_host(0);
    let builder = builder.user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")));
    let builder = match trust {
        Trust::Nobody => builder.tls_certs_only([]),
        Trust::System => builder,
        Trust::Anybody => builder.tls_danger_accept_invalid_certs(true),
        Trust::Authorities(pem) => match Certificate::from_pem_bundle(pem.as_bytes())? {
            none if none.is_empty() => return Err("ca_file holds no certificate in PEM".into()),
            authorities => builder.tls_certs_only(authorities),
        },
    };
    Ok(builder.build()?)
}

/// Without the parts that may hold a secret.
pub(crate) fn public(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
