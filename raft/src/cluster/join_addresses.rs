//! The `--join` addresses, of which each name stands for all of its IP addresses.

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use crate::Replica;

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ADDRESSES: usize = 32;

/// One `--join` address.
pub(super) struct Joined<'a> {
    pub(super) given: &'a str,
    /// This is empty if the name cannot be resolved now.
    pub(super) resolved: Vec<SocketAddr>,
}

impl Joined<'_> {
    /// Whether every server behind the name has answered. A host has an address of each family and
    /// may listen at only one, so either family will do.
    pub(super) fn has_answered(&self, answers: impl Fn(&SocketAddr) -> bool) -> bool {
        [true, false].into_iter().any(|is_ipv4| {
            let mut family =
                self.resolved.iter().filter(|address| address.is_ipv4() == is_ipv4).peekable();
            family.peek().is_some() && family.all(&answers)
        })
    }
}

pub(super) async fn resolve(replica: &Replica) -> Vec<Joined<'_>> {
    let network = &replica.config.environment.platform.network;
    let resolutions = replica.config.join.iter().map(|given| async move {
        let found = timeout(RESOLVE_TIMEOUT, network.resolve(given.clone())).await;
        let mut resolved = found.ok().and_then(Result::ok).unwrap_or_default();
        resolved.truncate(MAX_ADDRESSES);
        Joined { given, resolved }
    });
    join_all(resolutions).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_answered_once_all_its_addresses_of_one_family_have() {
        let resolved = ["10.0.0.1:1", "10.0.0.2:1", "[::1]:1"].map(|text| text.parse().unwrap());
        let name = Joined { given: "servers:1", resolved: resolved.into() };
        assert!(name.has_answered(SocketAddr::is_ipv4));
        assert!(!name.has_answered(|address| *address == resolved[0]));
        assert!(!Joined { resolved: Vec::new(), ..name }.has_answered(|_| true));
    }
}
