//! `?cached`: the queries that were asked lately, each with a watch that keeps its answer current.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{AGE, CACHE_CONTROL};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use muster_client::Error;
use muster_consul::{Request, into_response};
use muster_platform::Random;
use muster_proto::v1::RelayResponse;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::upstream::Caller;
use super::watches::{Query, Watches, index_of};

const MAX_QUERIES: usize = 1024;
const MAX_BYTES: usize = 64 << 20;
const IDLE_AFTER: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Cache {
    watches: Arc<Watches>,
    random: Arc<dyn Random>,
    entries: Mutex<BTreeMap<Query, Entry>>,
}

struct Entry {
    /// It closes when the cluster refuses the query.
    known: watch::Receiver<Known>,
    last_used: Instant,
    _follower: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct Known {
    reply: Option<RelayResponse>,
    /// Since when no server has answered.
    unconfirmed_since: Option<Instant>,
}

impl Cache {
    pub(super) fn new(watches: Arc<Watches>, random: Arc<dyn Random>) -> Self {
        Self { watches, random, entries: Mutex::default() }
    }

    pub(super) async fn keep_sweeping(&self) -> Infallible {
        loop {
            sleep(SWEEP_INTERVAL).await;
            let mut entries = self.entries.lock();
            entries.retain(|_, entry| entry.is_open() && entry.last_used.elapsed() < IDLE_AFTER);
            trim(&mut entries, MAX_QUERIES);
        }
    }

    pub(super) async fn answer(
        &self,
        caller: Caller,
        request: &Request,
        headers: &HeaderMap,
    ) -> Result<Response, Error> {
        let mut known = self.subscribe(Query::new(caller.clone(), request, false));
        let is_hit = known.borrow().reply.is_some();
        let _ = known.wait_for(|own| own.reply.is_some() || own.unconfirmed_since.is_some()).await;
        let has_news = |own: &Known| {
            own.reply.as_ref().and_then(index_of).is_none_or(|index| index > request.index)
        };
        let _ = timeout(request.wait, known.wait_for(has_news)).await;

        let Known { reply, unconfirmed_since } = known.borrow().clone();
        let age = unconfirmed_since.map_or(Duration::ZERO, |since| since.elapsed());
        let within = |name| seconds_of(headers, name).map(|most| age <= most);
        let (reply, is_hit, age) = match reply {
            Some(reply) if within("max-age") != Some(false) => (reply, is_hit, age),
            // A server without a leader still answers a stale read.
            old => match self.watches.now(&Query::new(caller, request, true), 0).await {
                Ok(reply) => (reply, false, Duration::ZERO),
                Err(error) => (
                    old.filter(|_| within("stale-if-error") == Some(true)).ok_or(error)?,
                    true,
                    age,
                ),
            },
        };
        let mut response = into_response(Ok(reply));
        let headers = response.headers_mut();
        headers.insert("x-cache", HeaderValue::from_static(if is_hit { "HIT" } else { "MISS" }));
        headers.extend(is_hit.then(|| (AGE, HeaderValue::from(age.as_secs()))));
        Ok(response)
    }

    fn subscribe(&self, query: Query) -> watch::Receiver<Known> {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get_mut(&query).filter(|entry| entry.is_open()) {
            entry.last_used = Instant::now();
            return entry.known.clone();
        }
        trim(&mut entries, MAX_QUERIES - 1);
        let (sender, known) = watch::channel(Known::default());
        let following = follow(self.watches.clone(), self.random.clone(), query.clone(), sender);
        let _follower = AbortOnDropHandle::new(tokio::spawn(following));
        entries.insert(query, Entry { known: known.clone(), last_used: Instant::now(), _follower });
        known
    }
}

impl Entry {
    fn is_open(&self) -> bool {
        self.known.has_changed().is_ok()
    }
}

/// Drops the entries that were used longest ago.
fn trim(entries: &mut BTreeMap<Query, Entry>, most_queries: usize) {
    let size = |query: &Query, entry: &Entry| {
        query.bytes() + entry.known.borrow().reply.as_ref().map_or(0, |reply| reply.body.len())
    };
    let mut bytes: usize = entries.iter().map(|(query, entry)| size(query, entry)).sum();
    // One answer stays whatever its size, or each request would fetch it again.
    while entries.len() > most_queries || bytes > MAX_BYTES && entries.len() > 1 {
        let least = entries.iter().min_by_key(|(_, entry)| (entry.is_open(), entry.last_used));
        let Some((query, entry)) = least else { return };
        bytes = bytes.saturating_sub(size(query, entry));
        let query = query.clone();
        entries.remove(&query);
    }
}

/// Ends with a refusal, which is then the last that is known.
async fn follow(
    watches: Arc<Watches>,
    random: Arc<dyn Random>,
    query: Query,
    known: watch::Sender<Known>,
) {
    let mut index = 0;
    let mut pause = FIRST_PAUSE;
    loop {
        let answer = watches.next(&query, index).await;
        if let Ok(reply) = answer {
            let next = index_of(&reply);
            known.send_replace(Known { reply: Some(reply), unconfirmed_since: None });
            let Some(next) = next else { return };
            if std::mem::replace(&mut index, next) != next {
                pause = FIRST_PAUSE;
                continue;
            }
        } else {
            known.send_modify(|known| _ = known.unconfirmed_since.get_or_insert_with(Instant::now));
            // A watch that resumes is silent until a change, and so would confirm nothing.
            index = 0;
        }
        sleep(pause - random.up_to(pause / 2)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// The value of one directive of `Cache-Control`.
fn seconds_of(headers: &HeaderMap, name: &str) -> Option<Duration> {
    let lines = headers.get_all(CACHE_CONTROL).iter().filter_map(|line| line.to_str().ok());
    let mut directives =
        lines.flat_map(|line| line.split(',')).filter_map(|own| own.split_once('='));
    let (_, seconds) = directives.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
    seconds.trim().parse().ok().map(Duration::from_secs)
}
