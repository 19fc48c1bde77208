//! What the cache knows of one name, and the task that keeps that current.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use muster_client::query::Resolution;
use muster_client::{Answer, Client, Error, Reason};
use muster_platform::Platform;
use muster_proto::v1::{NameTarget, ResolveNameRequest, ResolveNameResponse};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::connection::{Standing, is_outage};
use crate::options::DnsOptions;

/// These leave time for a stale read before a resolver gives up, which is usually after 5 s.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Known {
    pub(super) answer: Option<Arc<ResolveNameResponse>>,
    index: u64,
    /// About how much memory the answer takes.
    pub(super) bytes: usize,
    /// Since when a change may have been missed. It is `None` while a watch is open.
    pub(super) unconfirmed_since: Option<Instant>,
    /// Why the last attempt at a watch has failed.
    pub(super) failure: Option<Error>,
}

impl Known {
    pub(super) fn nothing() -> Self {
        let unconfirmed_since = Some(Instant::now());
        Self { answer: None, index: 0, bytes: 0, unconfirmed_since, failure: None }
    }

    fn of(Answer { value, index, .. }: Answer<ResolveNameResponse>) -> Self {
        let size = |target: &NameTarget| {
            let texts = target.tags.iter().chain([&target.address, &target.datacenter]);
            size_of::<NameTarget>()
                + texts.map(|text| size_of::<String>() + text.len()).sum::<usize>()
        };
        let bytes = value.targets.iter().map(size).sum();
        Self { answer: Some(value.into()), index, bytes, unconfirmed_since: None, failure: None }
    }

    /// Whether the first attempt at a watch is still under way.
    pub(super) fn is_awaited(&self) -> bool {
        self.unconfirmed_since.is_some() && self.failure.is_none()
    }
}

/// The cluster, as the tasks of all entries share it.
pub(super) struct Upstream {
    pub(super) options: DnsOptions,
    pub(super) platform: Platform,
    pub(super) standing: watch::Receiver<Standing>,
    /// The highest index of any answer.
    pub(super) index: AtomicU64,
    is_in_outage: AtomicBool,
    has_logged_refusal: AtomicBool,
}

impl Upstream {
    pub(super) fn new(
        options: DnsOptions,
        platform: Platform,
        standing: watch::Receiver<Standing>,
    ) -> Self {
        let (index, is_in_outage, has_logged_refusal) = Default::default();
        Self { options, platform, standing, index, is_in_outage, has_logged_refusal }
    }

    pub(super) fn client(&self) -> Result<Client, Error> {
        let client = self.standing.borrow().client.clone();
        let client =
            client.ok_or_else(|| Reason::NotApplied.because("the cluster was never reached"))?;
        let client = client.with_timeout(CALL_TIMEOUT).with_attempt_timeout(ATTEMPT_TIMEOUT);
        Ok(self.options.token()?.map_or(client.clone(), |token| client.with_token(&token)))
    }

    pub(super) async fn follow(
        self: Arc<Self>,
        request: ResolveNameRequest,
        known: watch::Sender<Known>,
    ) -> Infallible {
        let query = Resolution::from(request);
        let mut pause = FIRST_PAUSE;
        loop {
            let Err(error) = self.watch(&query, &known, &mut pause).await;
            self.log(&error);
            known.send_if_modified(|known| {
                known.unconfirmed_since.get_or_insert_with(Instant::now);
                false
            });
            // A server without a leader still knows much, and may know more than the cache.
            let stale = match self.client().ok().filter(|_| is_outage(&error)) {
                Some(client) => client.stale().read(query.clone()).await.ok(),
                None => None,
            };
            known.send_modify(|known| {
                if error.reason() == Reason::Denied {
                    *known = Known::nothing();
                } else if let Some(answer) = stale.filter(|answer| answer.index >= known.index) {
                    *known = Known { unconfirmed_since: Some(Instant::now()), ..Known::of(answer) };
                }
                known.failure = Some(error);
            });
            sleep(pause - self.platform.random.up_to(pause / 2)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// A watch that resumes is silent until a change. So each attempt begins afresh, and its first
    /// answer shows that the cache is current again.
    async fn watch(
        &self,
        query: &Resolution,
        known: &watch::Sender<Known>,
        pause: &mut Duration,
    ) -> Result<Infallible, Error> {
        let mut watch = self.client()?.watch(query.clone());
        loop {
            let answer = watch.next().await?;
            self.index.fetch_max(answer.index, Relaxed);
            known.send_replace(Known::of(answer));
            *pause = FIRST_PAUSE;
            self.has_logged_refusal.store(false, Relaxed);
            if self.is_in_outage.swap(false, Relaxed) {
                tracing::info!("DNS follows the cluster again");
            }
        }
    }

    fn log(&self, error: &Error) {
        if !is_outage(error) {
            if !self.has_logged_refusal.swap(true, Relaxed) {
                tracing::warn!(
                    "DNS is refused by the cluster: {error}; it needs servers of 0.2.0, and a \
                     registered node or a valid token"
                );
            }
        } else if !self.is_in_outage.swap(true, Relaxed) {
            tracing::warn!("DNS answers from what it last knew: {error}");
        }
    }
}
