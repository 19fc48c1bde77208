//! What Consul's `dc` stands for: a datacenter of this region, or a whole region.

use std::collections::BTreeSet;

use muster_consul::Request;
use muster_proto::v1::consul_client::ConsulClient;
use muster_proto::v1::{Reason, RelayRequest, RelayResponse};
use muster_proto::{Error, Quoted, header};

use super::Consul;
use crate::call::Call;
use crate::config::Labels;
use crate::regions::Link;

const ANSWER_BYTES: usize = 1 << 30;

pub(super) enum Place<'a> {
    /// All of this region.
    Region,
    Datacenter,
    Elsewhere(&'a Link),
}

impl Consul {
    /// Those of this region's servers and nodes.
    pub(super) fn datacenters(&self) -> BTreeSet<String> {
        let cluster = &self.pipeline.cluster;
        let view = cluster.view();
        let state = cluster.state();
        let of_servers = view.members.iter().map(|member| member.profile.datacenter());
        let all = of_servers.chain([cluster.profile().datacenter()]).chain(state.datacenters());
        all.map(str::to_owned).collect()
    }

    /// Where a datacenter and another region share a name, the region is meant.
    pub(super) async fn place_of(&self, call: &Call, name: &str) -> Result<Place<'_>, Error> {
        let cluster = &self.pipeline.cluster;
        if name.is_empty() || name == cluster.profile().region() {
            return Ok(Place::Region);
        }
        // A request that names its region has made its one hop.
        if let Some(link) = self.other_regions.get(name).filter(|_| call.region.is_empty()) {
            return Ok(Place::Elsewhere(link));
        }
        if !self.datacenters().contains(name) {
            cluster.catch_up().await?;
        }
        if self.datacenters().contains(name) {
            return Ok(Place::Datacenter);
        }
        Err(Reason::UnknownRegion.because(format!("No path to datacenter {}", Quoted(name))))
    }

    pub(super) async fn pass_on(
        &self,
        link: &Link,
        call: Call,
        sent: RelayRequest,
        request: &Request,
    ) -> Result<RelayResponse, Error> {
        let channel = link.reach(None).await?.channel;
        let mut passed =
            tonic::Request::new(RelayRequest { is_uncertified: call.bearer.is_none(), ..sent });
        for (name, value) in [
            (header::TOKEN, &call.credential),
            (header::REGION, &link.region),
            (header::IDEMPOTENCY_KEY, &call.request_id),
        ] {
            let value = value
                .parse()
                .map_err(|_| Reason::Invalid.because("the token is not ASCII text"))?;
            passed.metadata_mut().insert(name, value);
        }
        let mut client = ConsulClient::new(channel).max_decoding_message_size(ANSWER_BYTES);
        let if_lost =
            if request.route.is_write() { Reason::OutcomeUnknown } else { Reason::NotApplied };
        let lost =
            || if_lost.because(format!("region {:?} was lost before it answered", link.region));
        match self.pipeline.cluster.unless_stopping(client.relay(passed)).await.ok_or_else(lost)? {
            Ok(response) => Ok(response.into_inner()),
            Err(status) => Err(Error::from_status(&status).unwrap_or_else(lost)),
        }
    }
}
