//! What a certificate says about its bearer.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

const ZONE: &str = ".muster";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Server,
    Client,
}

impl Role {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Client => "client",
        }
    }

    /// The reverse of [`Self::name_in`].
    pub(crate) fn region_in(self, name: &str) -> Option<&str> {
        name.strip_prefix(self.word())?.strip_prefix('.')?.strip_suffix(ZONE)
    }

    pub(crate) fn name_in(self, region: &str) -> String {
        format!("{}.{region}{ZONE}", self.word()).to_ascii_lowercase()
    }
}

/// The names in a certificate.
#[derive(Debug, Clone)]
pub struct Bearer(Arc<[String]>);

impl Bearer {
    /// It believes the certificate, which something else must have verified.
    pub(crate) fn of(certificate: &CertificateDer) -> Self {
        let parsed = EndEntityCert::try_from(certificate).ok();
        Self(
            parsed
                .iter()
                .flat_map(|parsed| parsed.valid_dns_names())
                .map(str::to_ascii_lowercase)
                .collect(),
        )
    }

    pub fn is(&self, role: Role, region: &str) -> bool {
        self.0.contains(&role.name_in(region))
    }

    /// Its name as a server of any region.
    pub fn server_name(&self) -> Option<&str> {
        self.0.iter().map(String::as_str).find(|name| Role::Server.region_in(name).is_some())
    }
}
