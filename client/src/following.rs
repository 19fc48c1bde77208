//! The task that keeps a client's list of voters current, and may spread clients over them.

use std::sync::Arc;
use std::time::Duration;

use muster_proto::header;
use muster_proto::v1::cluster_client::ClusterClient;
use muster_proto::v1::{Voters, WatchVotersRequest};
use tokio::time::{sleep, timeout};
use tonic::{Request, Streaming};

use crate::servers::{Server, Servers};

/// A program that makes one call and exits has no use for the voters.
const START_DELAY: Duration = Duration::from_millis(500);
/// Longer than a server waits for an election to end.
const OPEN_TIMEOUT: Duration = Duration::from_secs(4);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// This is also how often a cluster of release 0.1.0 is asked in vain.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A server that has been restarted gets its share of the clients back within this time.
const SPREAD_INTERVAL: Duration = Duration::from_secs(600);

/// Runs until it is dropped. If `spreads`, it moves the client to a random voter now and then.
pub(crate) async fn follow(servers: Arc<Servers>, spreads: bool) {
    let random = &servers.platform.random;
    sleep(START_DELAY).await;
    let mut pause = FIRST_PAUSE;
    let mut is_move_due = spreads;
    loop {
        if let Some(mut stream) = open_anywhere(&servers).await {
            if std::mem::take(&mut is_move_due)
                && let Some(other) = move_at_random(&servers).await
            {
                stream = other;
            }
            let listening = async {
                while let Ok(Some(voters)) = stream.message().await {
                    servers.learn(voters);
                }
            };
            tokio::select! {
                () = listening => {}
                () = sleep(SPREAD_INTERVAL - random.up_to(SPREAD_INTERVAL / 2)), if spreads => is_move_due = true,
            }
            pause = FIRST_PAUSE;
        }
        sleep(pause - random.up_to(pause / 2)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Its failures move no call to another server, since a server without a leader still serves stale reads.
async fn open_anywhere(servers: &Servers) -> Option<Streaming<Voters>> {
    let mut round = servers.round(false);
    while let Some(server) = round.next() {
        if let Some(stream) = open(servers, &server).await {
            return Some(stream);
        }
    }
    None
}

/// The client moves only to a voter that has just answered.
async fn move_at_random(servers: &Servers) -> Option<Streaming<Voters>> {
    let mut voters = servers.all();
    voters.retain(|server| servers.voters.borrow().rpc_addresses.contains(&server.address));
    let place = servers.platform.random.next_u64().checked_rem(voters.len() as u64)?;
    let chosen = voters.get(place as usize)?;
    let stream = open(servers, chosen).await?;
    servers.prefer(chosen);
    for other in servers.all().iter().filter(|server| !Arc::ptr_eq(server, chosen)) {
        other.channel.hang_up();
    }
    Some(stream)
}

/// Returns once the server has named the voters.
async fn open(servers: &Servers, server: &Server) -> Option<Streaming<Voters>> {
    let mut request = Request::new(WatchVotersRequest {});
    let cluster_id = servers.voters.borrow().cluster_id.parse().ok()?;
    request.metadata_mut().insert(header::CLUSTER, cluster_id);
    let opening = async {
        let mut client = ClusterClient::new(server.channel.turn().channel);
        let mut stream = client.watch_voters(request).await.ok()?.into_inner();
        servers.learn(stream.message().await.ok()??);
        Some(stream)
    };
    timeout(OPEN_TIMEOUT, opening).await.ok()?
}
