//! How each region stands, for `muster status`.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use muster_proto::v1::cluster_client::ClusterClient;
use muster_proto::v1::{GetStatusRequest, Reason, RegionStatus};
use muster_proto::{Error, message};

use crate::call::Call;
use crate::cluster::Cluster;
use crate::config::Labels;
use crate::regions::{LagMonitor, Link, Primary, error_of};

pub(in crate::pipeline) struct RegionStatuses {
    pub(in crate::pipeline) cluster: Arc<Cluster>,
    pub(in crate::pipeline) others: Arc<BTreeMap<String, Link>>,
    /// Only a secondary region has this.
    pub(in crate::pipeline) following: Option<(Arc<Primary>, Arc<LagMonitor>)>,
}

impl RegionStatuses {
    /// Returns the regions in order of name. A cluster that is alone lists none unless it is asked
    /// for its own.
    pub(in crate::pipeline) async fn get(&self, call: &Call, own_only: bool) -> Vec<RegionStatus> {
        if own_only {
            return vec![self.own_status()];
        }
        if self.others.is_empty() {
            return Vec::new();
        }
        let asking: Vec<_> = self.others.values().map(|link| status_of(link, call)).collect();
        let mut all = join_all(asking).await;
        all.push(self.own_status());
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    fn own_status(&self) -> RegionStatus {
        let mut status = message!(RegionStatus { name: self.cluster.profile().region().into() });
        if let Some((primary, lag)) = &self.following {
            let differences =
                self.cluster.state().secondary().map(|secondary| secondary.differences());
            let errors = [primary.trouble(), differences].into_iter().flatten();
            status.last_error =
                errors.filter(|error| !error.is_empty()).collect::<Vec<_>>().join("; ");
            status.primary_region = primary.link.region.clone();
            status.lag_ms = Some(lag.lag().as_millis() as u64);
        }
        status
    }
}

async fn status_of(link: &Link, call: &Call) -> RegionStatus {
    ask(link, call).await.unwrap_or_else(|error| {
        message!(RegionStatus { name: link.region.clone(), last_error: error.to_string() })
    })
}

async fn ask(link: &Link, call: &Call) -> Result<RegionStatus, Error> {
    let call = Call { credential: call.credential.clone(), ..Call::default() };
    let mut client = ClusterClient::new(link.reach(None).await?.channel);
    let answer =
        client.get_status(link.request(&call, GetStatusRequest { own_region_only: true })).await;
    let mut status = answer.map_err(|status| error_of(&status, Reason::NotApplied))?.into_inner();
    status.regions.pop().ok_or_else(|| Reason::Internal.because("its answer is incomplete"))
}
