//! The voters' addresses, which clients follow so that they outlast the servers that they were given.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use muster_proto::Error;
use muster_proto::v1::Voters;
use muster_raft::View;

use super::authorizer::Authorizer;
use crate::call::Call;
use crate::capacity::Capacity;
use crate::cluster::{Cluster, stopping};

pub(crate) struct VoterStreams {
    pub(super) cluster: Arc<Cluster>,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) capacity: Arc<Capacity>,
}

impl VoterStreams {
    /// Only a server that has a leader speaks, since any other may know members that are long gone.
    pub(crate) async fn open(
        &self,
        call: Call,
    ) -> Result<impl Stream<Item = Result<Voters, Error>> + use<>, Error> {
        self.authorizer.admit(&call)?;
        self.cluster.catch_up().await?;
        let first = voters_of(&self.cluster, &self.cluster.view());
        let start = (self.cluster.clone(), first.clone(), self.capacity.begin_stream()?);
        let rest = stream::try_unfold(start, async |(cluster, last, permit)| {
            let next = change_of(&cluster, &last).await?;
            Ok(Some((next.clone(), (cluster, next, permit))))
        });
        Ok(stream::iter([Ok(first)]).chain(rest))
    }
}

fn voters_of(cluster: &Cluster, view: &View) -> Voters {
    let voters = view.members.iter().filter(|member| member.voter);
    Voters {
        cluster_id: cluster.id_text(),
        rpc_addresses: voters.map(|voter| voter.profile.address.clone()).collect(),
    }
}

async fn change_of(cluster: &Cluster, last: &Voters) -> Result<Voters, Error> {
    let mut views = cluster.watch_view();
    let changed = async {
        let view = views.wait_for(|view| voters_of(cluster, view) != *last).await;
        view.map(|view| voters_of(cluster, &view)).map_err(|_| stopping())
    };
    tokio::select! {
        biased;
        voters = changed => voters,
        () = cluster.shutdown_begun() => Err(stopping()),
        error = cluster.cut_off(false) => Err(error),
    }
}
