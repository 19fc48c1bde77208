use std::path::PathBuf;

use muster_tls::Files;

use crate::{Error, Reason};

/// The certificates for [`Client::secure`](crate::Client::secure). Clones share them. The files are
/// read again when a client reconnects, so a long watch outlasts a change of the authority.
#[derive(Debug, Clone)]
pub struct Tls(pub(crate) muster_tls::Tls);

impl Tls {
    /// Trusts the servers that the authority in the PEM file `ca` has signed.
    pub fn new(ca: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::load(Files { ca: ca.into(), identity: None })
    }

    /// Also presents a certificate of that authority, for servers that require one.
    pub fn with_certificate(
        ca: impl Into<PathBuf>,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Result<Self, Error> {
        Self::load(Files { ca: ca.into(), identity: Some((certificate.into(), key.into())) })
    }

    fn load(files: Files) -> Result<Self, Error> {
        muster_tls::Tls::for_client(files).map(Self).map_err(|cause| Reason::Invalid.because(cause))
    }

    /// This is no part of the stable API.
    #[doc(hidden)]
    pub fn certificates(&self) -> &muster_tls::Tls {
        &self.0
    }

    /// Reads the files again, for new connections. After an error the old ones stay in use.
    pub fn reload(&self) -> Result<(), Error> {
        self.0.reload().map_err(|cause| Reason::Invalid.because(cause))
    }
}
