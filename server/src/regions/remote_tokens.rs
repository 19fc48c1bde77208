//! Global tokens that replication has not brought yet, which a secondary asks its primary about.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use muster_fsm::log::RemoteToken;
use muster_proto::Error;
use muster_proto::v1::Reason;
use parking_lot::Mutex;
use prost::Message;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::lag::LagMonitor;
use super::link::error_of;
use super::primary::Primary;
use crate::call::Call;
use crate::cluster::{Cluster, stopping};
use crate::wire::region::ResolveRequest;

/// For this long an answer, of either sort, is not asked for again.
const FRESH: Duration = Duration::from_secs(10);
/// One probe may fail for an election, or because the primary starts a moment later.
const OUTAGE: Duration = Duration::from_secs(2);
const FOUND_BYTES: u64 = 32 << 20;
const ENTRIES: usize = 8192;
const MAX_IN_FLIGHT: usize = 4096;
const SECRET_BYTES: usize = 128;

type Key = [u8; 32];
type Found = (Instant, Arc<RemoteToken>);
type Lookup = Shared<BoxFuture<'static, Result<(), Error>>>;

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Found> for BySize {
    fn weight(&self, _: &Key, (_, remote_token): &Found) -> u64 {
        (FOUND_BYTES / ENTRIES as u64).max(remote_token.encoded_len() as u64)
    }
}

/// The two caches are apart, so that a flood of wrong secrets evicts no right one.
struct TokenCache {
    found: Cache<Key, Found, BySize>,
    missed: Cache<Key, Instant>,
    in_flight: Mutex<HashMap<Key, Lookup>>,
}

impl Default for TokenCache {
    fn default() -> Self {
        Self {
            found: Cache::with_weighter(ENTRIES, FOUND_BYTES, BySize),
            missed: Cache::new(ENTRIES),
            in_flight: Mutex::default(),
        }
    }
}

impl TokenCache {
    fn is_fresh(&self, key: &Key) -> bool {
        self.found
            .get(key)
            .map(|(at, _)| at)
            .or(self.missed.get(key))
            .is_some_and(|at| at.elapsed() < FRESH)
    }

    /// Joins the request for this key, or starts `ask` as that request, which goes on if its callers
    /// hang up. Returns `None` if the cache holds a fresh answer.
    fn refresh(
        self: &Arc<Self>,
        key: Key,
        ask: impl Future<Output = Result<Option<RemoteToken>, Error>> + Send + 'static,
    ) -> Result<Option<Lookup>, Error> {
        let mut in_flight = self.in_flight.lock();
        let this = self.clone();
        if self.is_fresh(&key) {
            return Ok(None);
        }
        if in_flight.len() >= MAX_IN_FLIGHT && !in_flight.contains_key(&key) {
            return Err(Reason::OverLimit.because("too many unknown secrets are being looked up"));
        }
        let asking = async move {
            let noted = ask.await.map(|remote_token| match remote_token {
                Some(remote_token) => this.found.insert(key, (Instant::now(), remote_token.into())),
                None => {
                    this.found.remove(&key);
                    this.missed.insert(key, Instant::now());
                }
            });
            this.in_flight.lock().remove(&key);
            noted
        };
        let start = || {
            tokio::spawn(asking)
                .map(|ended| ended.unwrap_or_else(|_| Err(stopping())))
                .boxed()
                .shared()
        };
        Ok(Some(in_flight.entry(key).or_insert_with(start).clone()))
    }
}

pub(crate) struct RemoteTokens {
    primary: Arc<Primary>,
    lag: Arc<LagMonitor>,
    cluster: Arc<Cluster>,
    cache: Arc<TokenCache>,
    checks_access: bool,
}

impl RemoteTokens {
    pub(crate) fn new(
        primary: Arc<Primary>,
        lag: Arc<LagMonitor>,
        cluster: Arc<Cluster>,
        checks_access: bool,
    ) -> Self {
        Self { primary, lag, cluster, cache: Arc::default(), checks_access }
    }

    /// Whether this server lags so far that `--down-policy deny` has taken effect.
    pub(crate) fn denies_global_tokens(&self) -> bool {
        self.lag.denies_global_tokens()
    }

    /// What the primary last said of a secret that this region does not know, however long ago.
    pub(crate) fn get(&self, credential: &str) -> Option<RemoteToken> {
        let (_, remote_token) = self.cache.found.get(&self.key_if_unknown(credential)?)?;
        Some(RemoteToken::clone(&remote_token))
    }

    /// Makes [`Self::get`] recent. While the primary is known to be out of reach, nobody waits.
    pub(crate) async fn refresh(&self, credential: &str) -> Result<(), Error> {
        let is_cut_off = || self.lag.unreached_for() > OUTAGE;
        let Some(key) = self.key_if_unknown(credential).filter(|_| !is_cut_off()) else {
            return Ok(());
        };
        match Box::pin(self.look_up(credential, key)).await {
            Err(error) if !is_cut_off() && self.cache.found.get(&key).is_none() => {
                Err(Reason::NotApplied.because(format!(
                    "the secret is unknown here, and the primary cannot say: {error}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The cache's key for a secret that only the primary may know.
    fn key_if_unknown(&self, credential: &str) -> Option<Key> {
        let may_be_token = self.checks_access && (1..=SECRET_BYTES).contains(&credential.len());
        let is_unknown = may_be_token && !self.cluster.state().knows_secret(credential);
        is_unknown.then(|| Sha256::digest(credential).into())
    }

    async fn look_up(&self, credential: &str, key: Key) -> Result<(), Error> {
        let cluster_id = Some(self.primary.wait_for_cluster_id().await?);
        let call = Call { credential: credential.into(), cluster_id, ..Call::default() };
        let primary = self.primary.clone();
        let ask = async move {
            let mut client = primary.link.reach(cluster_id).await?.client();
            match client.resolve(primary.link.request(&call, ResolveRequest {})).await {
                Ok(answer) => Ok(answer.into_inner().remote_token),
                Err(status) => Err(error_of(&status, Reason::NotApplied)),
            }
        };
        match self.cache.refresh(key, ask)? {
            Some(lookup) => lookup.await,
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test]
    async fn each_secret_has_its_own_fate_and_wrong_ones_evict_no_right_one() {
        let cache = Arc::new(TokenCache::default());
        let key = |number: usize| Sha256::digest(number.to_le_bytes()).into();
        let answered = async |number, answer| {
            cache.refresh(key(number), ready(answer)).unwrap().unwrap().await
        };
        let _stuck = cache.refresh(key(0), pending()).unwrap();
        assert!(answered(1, Err(stopping())).await.is_err());
        answered(1, Ok(Some(RemoteToken::default()))).await.unwrap();
        for number in 2..3 * ENTRIES {
            answered(number, Ok(None)).await.unwrap();
        }
        assert!(cache.missed.len() <= ENTRIES && cache.found.get(&key(1)).is_some());
        for known in [1, 3 * ENTRIES - 1] {
            assert!(cache.refresh(key(known), pending()).unwrap().is_none());
        }
    }
}
