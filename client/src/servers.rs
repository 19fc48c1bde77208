//! The servers that a client knows, and the order in which it tries them.
//!
//! They are those that its user gave, and the voters that it has learned of. A client stays with the
//! server that answered last. After a failure it makes a *round*: first the servers that are likely to
//! answer, given ones before learned ones, and then the doubtful ones.
//!
//! # Invariants
//!
//! - A given address is never forgotten, since the voters' own may be out of the client's reach.
//! - A round waits for at most one doubtful server, so a given address is tried again about once a second.
//! - Voters are learned from one cluster only, and are called in that cluster's name.

use std::sync::Arc;
use std::time::Duration;

use muster_platform::{NamedChannel, Platform, Turn};
use muster_proto::check_host_port;
use muster_proto::v1::Voters;
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::transport::Endpoint;

use crate::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Pings find a server that is frozen or cut off while a call waits for it.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// A failure that comes sooner is a refusal, which costs next to nothing.
const SLOW_FAILURE: Duration = Duration::from_millis(250);
const MAX_VOTERS: usize = 32;

pub(crate) struct Server {
    pub(crate) address: String,
    /// The cluster from which it was learned, unless it was given.
    pub(crate) learned_from: Option<String>,
    pub(crate) channel: NamedChannel,
    record: Mutex<Record>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Record {
    /// It was silent at the last attempt, or it was learned and has never been tried.
    is_doubtful: bool,
    /// The number of its last failure among the client's, or 0.
    last_failure: u64,
}

/// How an attempt has failed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Failure {
    Refusal,
    Silence,
}

struct State {
    /// The given servers come first, in their order.
    all: Vec<Arc<Server>>,
    current: Arc<Server>,
    last_to_answer: Arc<Server>,
    failures: u64,
}

pub(crate) struct Servers {
    state: Mutex<State>,
    /// What was learned last. Its cluster's id is empty until then.
    pub(crate) voters: watch::Sender<Voters>,
    pub(crate) platform: Platform,
    tls: Option<Tls>,
}

impl Servers {
    pub(crate) fn new(
        platform: Platform,
        addresses: &[String],
        tls: Option<Tls>,
    ) -> Result<Self, String> {
        let all = addresses.iter().map(|address| dial(&platform, &tls, address, None));
        let all = all.collect::<Result<Vec<_>, _>>()?;
        let first = all.first().ok_or("no server address was given")?.clone();
        let state = State { all, current: first.clone(), last_to_answer: first, failures: 0 };
        Ok(Self { state: Mutex::new(state), voters: watch::Sender::default(), platform, tls })
    }

    pub(crate) fn all(&self) -> Vec<Arc<Server>> {
        self.state.lock().all.clone()
    }

    pub(crate) fn current(&self) -> Arc<Server> {
        self.state.lock().current.clone()
    }

    /// Begins at the server that is in use. With `is_pinned`, only given servers take part.
    pub(crate) fn round(&self, is_pinned: bool) -> Round<'_> {
        Round { servers: self, is_pinned, tried: Vec::new(), has_waited: false }
    }

    /// Makes `server` the one that calls begin at.
    pub(crate) fn prefer(&self, server: &Arc<Server>) {
        *server.record.lock() = Record { is_doubtful: false, last_failure: 0 };
        let mut state = self.state.lock();
        state.current = server.clone();
        state.last_to_answer = server.clone();
    }

    /// Of calls that fail together, only the first moves the others on.
    pub(crate) fn note_failure(&self, server: &Arc<Server>, turn: &Turn, failure: Failure) {
        server.channel.move_on(turn);
        let mut state = self.state.lock();
        state.failures += 1;
        *server.record.lock() =
            Record { is_doubtful: failure == Failure::Silence, last_failure: state.failures };
        if Arc::ptr_eq(&state.current, server)
            && let Some(next) = state.best(|other| !Arc::ptr_eq(other, server))
        {
            state.current = next;
        }
    }

    /// Replaces the learned servers. Those that stay keep their connections.
    pub(crate) fn learn(&self, mut voters: Voters) {
        voters.rpc_addresses.truncate(MAX_VOTERS);
        // A cluster into which a backup was restored answers to the older id too.
        let known_id = self.voters.borrow().cluster_id.clone();
        if !known_id.is_empty() {
            voters.cluster_id = known_id;
        }
        let mut state = self.state.lock();
        state.all.retain(|old| {
            old.learned_from.is_none() || voters.rpc_addresses.contains(&old.address)
        });
        let given = state.all.iter().filter(|server| server.learned_from.is_none()).count();
        for address in &voters.rpc_addresses {
            if state.all.iter().all(|known| known.address != *address)
                && let Ok(server) =
                    dial(&self.platform, &self.tls, address, Some(&voters.cluster_id))
            {
                // Clients that lose one server must not all move to the same other.
                let places = (state.all.len() - given + 1) as u64;
                let place = given + (self.platform.random.next_u64() % places) as usize;
                state.all.insert(place, server);
            }
        }
        if !state.all.iter().any(|known| Arc::ptr_eq(known, &state.current))
            && let Some(next) = state.best(|_| true)
        {
            state.current = next;
        }
        drop(state);
        self.voters.send_if_modified(|known| std::mem::replace(known, voters.clone()) != voters);
    }
}

impl State {
    fn record_of(&self, server: &Arc<Server>) -> Record {
        let record = *server.record.lock();
        let is_doubtful = record.is_doubtful && !Arc::ptr_eq(server, &self.last_to_answer);
        Record { is_doubtful, ..record }
    }

    fn best(&self, may_be_used: impl Fn(&Arc<Server>) -> bool) -> Option<Arc<Server>> {
        let usable = self.all.iter().filter(|server| may_be_used(server));
        usable.min_by_key(|server| self.record_of(server)).cloned()
    }
}

/// One pass over the servers, which has no pause in it.
pub(crate) struct Round<'a> {
    servers: &'a Servers,
    is_pinned: bool,
    /// Each with whether it was doubtful.
    tried: Vec<(Arc<Server>, bool)>,
    has_waited: bool,
}

impl Round<'_> {
    /// Returns `None` at the round's end. The first call always returns a server.
    pub(crate) fn next(&mut self) -> Option<Arc<Server>> {
        let state = self.servers.state.lock();
        let may_be_used = |server: &Arc<Server>| {
            let is_barred = self.is_pinned && server.learned_from.is_some();
            let is_too_slow = self.has_waited && state.record_of(server).is_doubtful;
            !is_barred
                && !is_too_slow
                && !self.tried.iter().any(|(old, _)| Arc::ptr_eq(old, server))
        };
        let current = Some(state.current.clone()).filter(|current| may_be_used(current));
        let server = current.or_else(|| state.best(may_be_used))?;
        self.tried.push((server.clone(), state.record_of(&server).is_doubtful));
        Some(server)
    }

    /// The attempt at the last server has failed after `took`.
    pub(crate) fn note_time(&mut self, took: Duration) {
        self.has_waited |= took >= SLOW_FAILURE
            && self.tried.last().is_some_and(|(_, was_doubtful)| *was_doubtful);
    }
}

fn dial(
    platform: &Platform,
    tls: &Option<Tls>,
    address: &str,
    learned_from: Option<&str>,
) -> Result<Arc<Server>, String> {
    check_host_port(address)?;
    let endpoint = Endpoint::from_shared(format!("http://{address}")).map_err(|e| e.to_string())?;
    let endpoint = muster_platform::with_pings(endpoint, PING_INTERVAL, PING_TIMEOUT);
    let tls = tls.clone();
    let channel = NamedChannel::new(platform.network.clone(), move |network| match &tls {
        Some(tls) => tls.0.channel(network, endpoint.clone()),
        None => muster_platform::channel(network, endpoint.clone(), CONNECT_TIMEOUT),
    });
    Ok(Arc::new(Server {
        address: address.to_owned(),
        learned_from: learned_from.map(str::to_owned),
        channel,
        record: Mutex::new(Record { is_doubtful: learned_from.is_some(), last_failure: 0 }),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(given: &[&str], learned: &[&str]) -> Servers {
        let addresses =
            |hosts: &[&str]| hosts.iter().map(|host| format!("{host}:1")).collect::<Vec<_>>();
        let servers = Servers::new(Platform::system(), &addresses(given), None).unwrap();
        servers.learn(Voters { cluster_id: "1".into(), rpc_addresses: addresses(learned) });
        servers
    }

    /// Makes a round in which every attempt times out, and returns the first letter of each address.
    fn silent_round(servers: &Servers, is_pinned: bool) -> String {
        let mut round = servers.round(is_pinned);
        let mut tried = String::new();
        while let Some(server) = round.next() {
            servers.note_failure(&server, &server.channel.turn(), Failure::Silence);
            round.note_time(CONNECT_TIMEOUT);
            tried += &server.address[..1];
        }
        tried
    }

    #[tokio::test]
    async fn voters_out_of_reach_delay_a_balancer_by_one_attempt_a_round() {
        let servers = servers(&["balancer"], &["v1", "v2", "v3"]);
        assert_eq!(silent_round(&servers, false), "bv");
        for _ in 0..5 {
            let round = silent_round(&servers, false);
            assert!(round.len() == 2 && round.contains('b'), "{round}");
        }
        assert_eq!(silent_round(&servers, true), "b");
    }

    #[tokio::test]
    async fn given_servers_come_in_their_order_and_every_server_has_its_turn() {
        let servers = servers(&["a", "b", "c"], &["b", "x", "y"]);
        assert!(silent_round(&servers, false).starts_with("abc"));
        let later: String = (0..4).map(|_| silent_round(&servers, false)).collect();
        assert!("abcxy".chars().all(|letter| later.contains(letter)), "{later}");
    }
}
