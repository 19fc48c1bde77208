//! The cluster, as a caller of the agent reaches it.

use std::time::Duration;

use muster_client::{Client, Error, Reason, Relayed};
use muster_proto::v1::{RelayRequest, RelayResponse};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::connection::Standing;

/// How long a caller waits for an agent that has just started to meet its cluster.
const PATIENCE: Duration = Duration::from_secs(5);

/// All that decides a caller's rights. It holds a secret, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Caller {
    pub(super) token: String,
    pub(super) is_certified: bool,
}

#[derive(Clone)]
pub(super) struct Upstream(pub(super) watch::Receiver<Standing>);

impl Caller {
    pub(super) fn request(&self, method: &str, target: String) -> RelayRequest {
        let is_uncertified = !self.is_certified;
        RelayRequest { method: method.into(), target, is_uncertified, ..Default::default() }
    }
}

impl Upstream {
    /// It presents the caller's token, and never the node's secret.
    pub(super) async fn client(&self, caller: &Caller) -> Result<Client, Error> {
        self.once_known(|standing| Some(standing.client.as_ref()?.with_token(&caller.token))).await
    }

    pub(super) async fn relay(
        &self,
        caller: &Caller,
        request: RelayRequest,
        kind: Relayed,
    ) -> Result<RelayResponse, Error> {
        self.client(caller).await?.relay(request, kind).await
    }

    pub(super) async fn datacenter(&self) -> Result<String, Error> {
        self.once_known(|own| Some(own.datacenter.clone()).filter(|name| !name.is_empty())).await
    }

    async fn once_known<T>(&self, take: impl Fn(&Standing) -> Option<T>) -> Result<T, Error> {
        let mut standing = self.0.clone();
        let _ = timeout(PATIENCE, standing.wait_for(|standing| take(standing).is_some())).await;
        let known = take(&standing.borrow());
        known
            .ok_or_else(|| Reason::NotApplied.because("this agent has not reached the cluster yet"))
    }
}
