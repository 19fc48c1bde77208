//! Global tokens that replication has not brought yet, which a secondary asks its primary about.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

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

use crate::pipeline::{Call, Pipeline, stopping};
use crate::regions::wire::ResolveRequest;
use crate::regions::{Link, error_of};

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
type Flight = Shared<BoxFuture<'static, Result<(), Error>>>;

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Found> for BySize {
    fn weight(&self, _: &Key, (_, remote_token): &Found) -> u64 {
        (FOUND_BYTES / ENTRIES as u64).max(remote_token.encoded_len() as u64)
    }
}

/// The two caches are apart, so that a flood of wrong secrets evicts no right one.
pub(super) struct Visitors {
    found: Cache<Key, Found, BySize>,
    missed: Cache<Key, Instant>,
    in_flight: Mutex<HashMap<Key, Flight>>,
}

impl Default for Visitors {
    fn default() -> Self {
        Self {
            found: Cache::with_weighter(ENTRIES, FOUND_BYTES, BySize),
            missed: Cache::new(ENTRIES),
            in_flight: Mutex::default(),
        }
    }
}

impl Visitors {
    fn is_fresh(&self, key: &Key) -> bool {
        self.found
            .get(key)
            .map(|(at, _)| at)
            .or(self.missed.get(key))
            .is_some_and(|at| at.elapsed() < FRESH)
    }

    /// Joins the request for this key, or starts `ask` as that. It goes on if its callers hang up.
    fn refresh(
        self: &Arc<Self>,
        key: Key,
        ask: impl Future<Output = Result<Option<RemoteToken>, Error>> + Send + 'static,
    ) -> Result<Option<Flight>, Error> {
        let (mut in_flight, this) = (self.in_flight.lock(), self.clone());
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

impl Pipeline {
    /// The primary, and the key of a secret that only that may know.
    fn stranger(&self, credential: &str) -> Option<(&Arc<Link>, &Arc<Visitors>, Key)> {
        let (primary, visitors) =
            self.regions.primary.as_ref().zip(self.following.visitors.as_ref())?;
        let may_be_token = self.checks_access() && (1..=SECRET_BYTES).contains(&credential.len());
        (may_be_token && !self.store.state().knows_secret(credential))
            .then(|| (primary, visitors, Sha256::digest(credential).into()))
    }

    /// What the primary last said of it, however long ago.
    pub(in crate::pipeline) fn remote_token(&self, credential: &str) -> Option<RemoteToken> {
        let (_, visitors, key) = self.stranger(credential)?;
        visitors.found.get(&key).map(|(_, remote_token)| RemoteToken::clone(&remote_token))
    }

    /// Makes [`Self::remote_token`] recent. While the primary is known to be out of reach, nobody waits.
    pub(in crate::pipeline) async fn resolve(&self, credential: &str) -> Result<(), Error> {
        let is_cut_off = || self.following.lag.lock().unreached_for() > OUTAGE;
        let Some((primary, visitors, key)) = self.stranger(credential).filter(|_| !is_cut_off())
        else {
            return Ok(());
        };
        let asked = Box::pin(async {
            let call = Call {
                credential: credential.into(),
                cluster_id: Some(self.met_primary().await?),
                ..Call::default()
            };
            let primary = primary.clone();
            let ask = async move {
                let answer = primary
                    .reach(call.cluster_id)
                    .await?
                    .client()
                    .resolve(primary.request(&call, ResolveRequest {}))
                    .await;
                Ok(answer
                    .map_err(|status| error_of(&status, Reason::NotApplied))?
                    .into_inner()
                    .remote_token)
            };
            let Some(flight) = visitors.refresh(key, ask)? else { return Ok(()) };
            flight.await
        });
        match asked.await {
            Err(error) if !is_cut_off() && visitors.found.get(&key).is_none() => {
                Err(Reason::NotApplied.because(format!(
                    "the secret is unknown here, and the primary cannot say: {error}"
                )))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test]
    async fn each_secret_has_its_own_fate_and_wrong_ones_evict_no_right_one() {
        let visitors = Arc::new(Visitors::default());
        let key = |number: usize| Sha256::digest(number.to_le_bytes()).into();
        let answered = async |number, answer| {
            visitors.refresh(key(number), ready(answer)).unwrap().unwrap().await
        };
        let _stuck = visitors.refresh(key(0), pending()).unwrap();
        assert!(answered(1, Err(stopping())).await.is_err());
        answered(1, Ok(Some(RemoteToken::default()))).await.unwrap();
        for number in 2..3 * ENTRIES {
            answered(number, Ok(None)).await.unwrap();
        }
        assert!(visitors.missed.len() <= ENTRIES && visitors.found.get(&key(1)).is_some());
        for known in [1, 3 * ENTRIES - 1] {
            assert!(visitors.refresh(key(known), pending()).unwrap().is_none());
        }
    }
}
