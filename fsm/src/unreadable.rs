//! What a server says when it meets a command or a record that is too new for it.

use std::fmt;

use muster_proto::Version;

/// This server cannot follow the log or the snapshot, and must stop rather than diverge.
#[derive(Debug, PartialEq, Eq)]
pub struct Unreadable(String);

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<Unreadable> for std::io::Error {
    fn from(Unreadable(message): Unreadable) -> Self {
        Self::new(std::io::ErrorKind::Unsupported, message)
    }
}

impl Unreadable {
    pub(crate) fn command() -> Self {
        Self::unknown("a command in the log")
    }

    pub(crate) fn unknown(what: &str) -> Self {
        Self(format!("this release cannot read {what}; upgrade this server"))
    }

    /// Fails if a server of version `supported` may not serve a cluster of version `cluster`.
    pub fn check_version(cluster: &Version, supported: &Version) -> Result<(), Self> {
        if cluster <= supported {
            return Ok(());
        }
        Err(Self(format!(
            "the cluster is at version {cluster}, which never falls, and this server is at \
             {supported}; run release {cluster} or later, without an older --compat-version"
        )))
    }
}
