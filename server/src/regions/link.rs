//! The connections to other regions.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use muster_platform::{NamedChannel, Network};
use muster_proto::v1::Reason;
use muster_proto::{Error, header, root_cause};
use muster_tls::Tls;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

use crate::Config;
use crate::call::{Call, VIA};
use crate::wire::region::region_client::RegionClient;
use crate::wire::region::{DescribeRequest, Description};

/// Pings end a call, a blocking one too, soon after its link has gone silent.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const REACH_TIMEOUT: Duration = Duration::from_millis(2500);
/// The head start of each server over the next.
const STAGGER: Duration = Duration::from_millis(300);
const ANSWER_BYTES: usize = 32 << 20;

pub(crate) struct Links {
    /// These carry callers' requests. They go by the name of their region.
    pub(crate) others: BTreeMap<String, Link>,
    /// Only a secondary has this. Its connections are its own, so no slow caller holds up replication.
    pub(crate) primary: Option<Link>,
}

impl Links {
    /// The connections run on the current runtime.
    pub(crate) fn new(
        config: &Config,
        network: &Arc<dyn Network>,
        tls: Option<&Tls>,
    ) -> Result<Self, String> {
        let link = |name: &String| match config.region_addrs.get(name) {
            Some(addresses) => Link::new(&config.name, name, addresses, network, tls),
            None => Err(format!(
                "--primary-region {name} needs the addresses of its servers, as --region-addr \
                 {name}=HOST:PORT"
            )),
        };
        let primary = config.primary_region.as_ref().map(link).transpose()?;
        let mut others = BTreeMap::new();
        for name in config.region_addrs.keys() {
            others.insert(name.clone(), link(name)?);
        }
        Ok(Self { others, primary })
    }
}

/// The servers of one other region.
pub(crate) struct Link {
    pub(crate) region: String,
    servers: Vec<NamedChannel>,
    /// The position in `servers` of the server that answered last.
    current: AtomicUsize,
}

/// A server that has just answered.
pub(crate) struct Reached {
    pub(crate) channel: Channel,
    pub(crate) description: Description,
}

impl Reached {
    pub(crate) fn client(&self) -> RegionClient<Channel> {
        RegionClient::new(self.channel.clone()).max_decoding_message_size(ANSWER_BYTES)
    }
}

impl Link {
    fn new(
        own_name: &str,
        region: &str,
        addresses: &[String],
        network: &Arc<dyn Network>,
        tls: Option<&Tls>,
    ) -> Result<Self, String> {
        let dial = |address: &String| {
            let endpoint = Endpoint::from_shared(format!("http://{address}"))?
                .user_agent(format!("muster-server/{own_name}"))?;
            let endpoint = muster_platform::with_pings(endpoint, PING_INTERVAL, PING_TIMEOUT);
            let tls = tls.cloned();
            let region = region.to_owned();
            Ok(NamedChannel::new(network.clone(), move |network| match &tls {
                Some(tls) => tls.channel_to(network, endpoint.clone(), Some(&region)),
                None => muster_platform::channel(network, endpoint.clone(), REACH_TIMEOUT),
            }))
        };
        let servers = addresses.iter().map(dial).collect::<Result<_, tonic::transport::Error>>();
        let servers = servers.map_err(|error| format!("--region-addr {region}: {error}"))?;
        Ok(Self { region: region.into(), servers, current: AtomicUsize::new(0) })
    }

    /// `message` as `call` would send it to this region.
    pub(crate) fn request<M>(&self, call: &Call, message: M) -> Request<M> {
        let entries = [
            (header::TOKEN, call.credential.clone()),
            (header::REGION, self.region.clone()),
            (header::TRACE, call.trace_id.clone()),
            (header::IDEMPOTENCY_KEY, call.request_id.clone()),
            (
                header::MIN_VERSION,
                call.min_version.as_ref().map(ToString::to_string).unwrap_or_default(),
            ),
            (header::CLUSTER, call.cluster_id.map(|id| format!("{id:016x}")).unwrap_or_default()),
            (VIA, "server".into()),
        ];
        let mut request = Request::new(message);
        for (name, value) in entries.into_iter().filter(|(_, value)| !value.is_empty()) {
            if let Ok(value) = value.parse() {
                request.metadata_mut().insert(name, value);
            }
        }
        request
    }

    /// Finds a server, one that is up to date if there is any. Whatever is then sent has a known
    /// fate, unless the link fails at that very moment.
    ///
    /// With a `cluster_id`, only that cluster will do, or one that was restored from it.
    pub(crate) async fn reach(&self, cluster_id: Option<u64>) -> Result<Reached, Error> {
        let first = self.current.load(Ordering::Relaxed);
        let call = &Call { cluster_id, ..Call::default() };
        let deadline = Instant::now() + REACH_TIMEOUT;
        let ask = |place: usize| async move {
            if place > 0 {
                sleep(STAGGER * place.min(4) as u32).await;
            }
            let at = (first + place) % self.servers.len();
            let turn = self.servers[at].turn();
            let mut client = RegionClient::new(turn.channel.clone());
            let described =
                timeout_at(deadline, client.describe(self.request(call, DescribeRequest {})));
            let described =
                described.await.ok().map(|answer| answer.map(tonic::Response::into_inner));
            if !matches!(&described, Some(Ok(description)) if description.shared_index.is_some()) {
                self.servers[at].move_on(&turn);
            }
            (at, turn.channel, described)
        };
        let mut answers: FuturesUnordered<_> = (0..self.servers.len()).map(ask).collect();
        let mut found = None;
        let mut cause = None;
        while let Some((at, channel, answer)) = answers.next().await {
            let Some(answer) = answer else { continue };
            match answer {
                Ok(description) => {
                    self.current.store(at, Ordering::Relaxed);
                    let reached = found.insert(Reached { channel, description });
                    if reached.description.shared_index.is_some() {
                        break;
                    }
                }
                // A server's refusal says more than another's silence.
                Err(status) if cause.is_none() || Error::from_status(&status).is_some() => {
                    cause = Some(error_of(&status, Reason::NotApplied))
                }
                Err(_) => {}
            }
        }
        let cause = cause.as_ref().map_or("no answer", Error::message);
        found.ok_or_else(|| {
            Reason::NotApplied.because(format!("region {:?} is out of reach: {cause}", self.region))
        })
    }
}

/// What the other server said, or `otherwise` if the call failed on its way.
pub(crate) fn error_of(status: &Status, otherwise: Reason) -> Error {
    Error::from_status(status).unwrap_or_else(|| {
        let cause = status.source().map_or_else(|| status.message().to_owned(), root_cause);
        otherwise.because(format!("a call between regions failed: {cause}"))
    })
}
