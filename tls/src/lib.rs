//! Certificates, and the connections that they secure.
//!
//! One authority signs everything. A certificate says what its bearer is by a name,
//! `server.REGION.muster` or `client.REGION.muster`. muster's own programs go by that name and not
//! by the address that they dialled, so a server can move without a new certificate.
//!
//! There is no revocation, and a connection outlives the certificate that opened it.

mod application;
mod bearer;
mod connect;
mod expiry;
#[cfg(feature = "issue")]
pub mod issue;
mod load;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::time::Instant;

pub use application::{ApplicationTls, Trust};
pub use bearer::{Bearer, Role};
pub use connect::Accepted;
pub use expiry::Expiry;
pub use load::{read_secret, read_secret_on};

use load::Loaded;

const WARNING_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// PEM files.
#[derive(Debug, Clone)]
pub struct Files {
    pub ca: PathBuf,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// Clones share it. Every error is a message that names the file and the cause.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    files: Files,
    /// Set for a server, which must be one of this region.
    region: Option<String>,
    loaded: ArcSwap<Loaded>,
    complained: Mutex<Option<Instant>>,
    /// When a client has last read its files.
    read_at: Mutex<Instant>,
}

impl Tls {
    pub fn for_client(files: Files) -> Result<Self, String> {
        Self::new(files, None)
    }

    pub fn for_server(files: Files, region: &str) -> Result<Self, String> {
        Self::new(files, Some(region.to_owned()))
    }

    fn new(files: Files, region: Option<String>) -> Result<Self, String> {
        let loaded = Loaded::read(&files, region.as_deref())?;
        if let Some(too_early) = &loaded.too_early {
            tracing::warn!("{too_early}");
        }
        let loaded = ArcSwap::from_pointee(loaded);
        let complained = Mutex::default();
        let read_at = Mutex::new(Instant::now());
        Ok(Self(Arc::new(Shared { files, region, loaded, complained, read_at })))
    }

    /// Whether [`Self::accept`] can succeed.
    pub fn can_serve(&self) -> bool {
        self.0.loaded.load().accepting.is_some()
    }

    pub fn expiry(&self) -> Expiry {
        self.0.loaded.load().expiry
    }

    /// Logs a certificate that is about to expire, now and once a day.
    pub async fn keep_warning_of_expiry(&self) -> Infallible {
        loop {
            self.expiry().warn_if_near(&self.0.files);
            tokio::time::sleep(WARNING_INTERVAL).await;
        }
    }

    /// For new connections. After an error the old certificates stay in use.
    pub fn reload(&self) -> Result<(), String> {
        self.read_again()?;
        self.expiry().warn_if_near(&self.0.files);
        Ok(())
    }

    fn read_again(&self) -> Result<(), String> {
        let loaded = Loaded::read(&self.0.files, self.0.region.as_deref())?;
        if let Some(too_early) = loaded.too_early {
            return Err(too_early);
        }
        self.0.loaded.store(Arc::new(loaded));
        Ok(())
    }
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.files.fmt(f)
    }
}
