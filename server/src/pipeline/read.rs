//! Reads, blocking reads and streams.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt, stream};
use muster_fsm::{Query, Rights, State, Subject, Topic, Verb};
use muster_proto::Error;
use muster_proto::limits::LONGEST_WAIT;
use muster_proto::v1::{ReadMeta, ReadOptions};
use muster_raft::View;
use tokio::time::sleep;

use super::access::{Need, Sight};
use super::audit::Audit;
use super::{Call, Pipeline, Reading, stopping};
use crate::metrics::count_request;

/// How fresh an answer must be, and what it waits for.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Wait {
    /// Above 0, wait until the answer's index exceeds this.
    pub(crate) index: u64,
    /// Zero means the longest.
    pub(crate) limit: Duration,
    pub(crate) stale: bool,
}

impl From<Option<ReadOptions>> for Wait {
    fn from(options: Option<ReadOptions>) -> Self {
        let ReadOptions { index, wait_ms, stale } = options.unwrap_or_default();
        Self { index, limit: Duration::from_millis(wait_ms), stale }
    }
}

impl Wait {
    /// Jitter keeps watchers that began together from returning together.
    fn jittered_limit(&self) -> Duration {
        let limit = if self.limit.is_zero() { LONGEST_WAIT } else { self.limit.min(LONGEST_WAIT) };
        limit + (limit / 16).mul_f64(rand::random())
    }
}

fn operation<Q>() -> &'static str {
    std::any::type_name::<Q>().rsplit("::").next().unwrap_or_default()
}

impl Pipeline {
    pub(crate) async fn read<Q: Query>(
        &self,
        call: &Call,
        wait: Wait,
        query: Arc<Q>,
    ) -> Result<Reading<Q>, Error> {
        let (began, result) = (Instant::now(), self.read_uncounted(call, wait, query).await);
        count_request(operation::<Q>(), (wait.index == 0).then_some(began), &result);
        result
    }

    async fn read_uncounted<Q: Query>(
        &self,
        call: &Call,
        wait: Wait,
        query: Arc<Q>,
    ) -> Result<Reading<Q>, Error> {
        let need = Need {
            operation: operation::<Q>(),
            rule: &|state, rights| query.authorize(state, rights),
        };
        let is_news = |sight: &Sight| query.index_for(&sight.state, &sight.rights) > wait.index;
        let stale = self.prepare_read(call, wait).await?;
        let at_once = Some(self.first_look(call, &need, stale).await?).filter(is_news);
        let sight = match at_once {
            Some(sight) => sight,
            None => {
                self.block(self.wait_until(call, &need, query.topic(), is_news), wait, stale)
                    .await?;
                self.look(call, &need)?
            }
        };
        Ok(self.reading(query, sight, stale))
    }

    fn reading<Q: Query>(&self, query: Arc<Q>, sight: Sight, stale: bool) -> Reading<Q> {
        Reading {
            meta: self.meta(query.index_for(&sight.state, &sight.rights), stale),
            query,
            sight,
        }
    }

    /// Fails at once if this server cannot answer, so that a caller can tell a quiet stream from
    /// one that never began.
    pub(crate) async fn stream<Q: Query>(
        self: Arc<Self>,
        call: Call,
        wait: Wait,
        query: Arc<Q>,
    ) -> Result<impl Stream<Item = Result<Reading<Q>, Error>>, Error> {
        let need = Need {
            operation: operation::<Q>(),
            rule: &|state, rights| query.authorize(state, rights),
        };
        let stale = self.prepare_read(&call, wait).await?;
        let first = self.reading(query.clone(), self.first_look(&call, &need, stale).await?, stale);
        let seen = ReadMeta { index: wait.index.max(first.meta.index), ..first.meta };
        let first = (first.meta.index > wait.index).then_some(Ok(first));
        let rest = stream::try_unfold(
            (self, call, query, seen),
            move |(this, call, query, seen)| async move {
                let wait = Wait { index: seen.index, limit: LONGEST_WAIT, stale: wait.stale };
                while !this.stopping.is_cancelled() {
                    let reading = this.read(&call, wait, query.clone()).await?;
                    let meta = reading.meta;
                    let lost_leader = wait.stale && seen.known_leader && !meta.known_leader;
                    if meta.index > seen.index || (meta.index == seen.index && lost_leader) {
                        return Ok(Some((reading, (this, call, query, meta))));
                    }
                }
                Err(stopping())
            },
        );
        Ok(stream::iter(first).chain(rest))
    }

    /// For DNS, to which an old answer beats none: current if the leader answers promptly, and
    /// otherwise from local state. `query` may depend on the state that is to answer it.
    pub(crate) async fn read_at_best<Q: Query>(
        &self,
        query: impl FnOnce(&State, &Rights) -> Q,
    ) -> Result<Reading<Q>, Error> {
        let (began, is_current) = (Instant::now(), self.catch_up_briefly().await);
        let result = self.read_as_dns(is_current, query);
        count_request("DNS", Some(began), &result);
        result
    }

    fn read_as_dns<Q: Query>(
        &self,
        is_current: bool,
        query: impl FnOnce(&State, &Rights) -> Q,
    ) -> Result<Reading<Q>, Error> {
        self.check_not_diverged()?;
        if !is_current && !self.replica.has_caught_up() {
            return Err(self.no_leader());
        }
        let sight = self.sight(&self.guard.dns_call.load());
        let query = Arc::new(query(&sight.state, &sight.rights));
        match query.authorize(&sight.state, &sight.rights) {
            Ok(()) => Ok(self.reading(query, sight, !is_current)),
            Err(_) if !is_current => Err(self.no_leader()),
            Err(error) => {
                Audit::of(&sight.rights, "DNS", "").refused(&error);
                Err(error)
            }
        }
    }

    /// The members, which Raft keeps outside the state. Their index is a position in the log.
    pub(crate) async fn read_members(
        &self,
        call: &Call,
        wait: Wait,
    ) -> Result<(Arc<View>, ReadMeta), Error> {
        let stale = self.prepare_read(call, Wait { index: 0, ..wait }).await?;
        let need = Need {
            operation: "ListMembers",
            rule: &|_, rights| rights.require(rights.may(Verb::Read, Subject::Operator)),
        };
        self.first_look(call, &need, stale).await?;
        if wait.index > 0 {
            let mut views = self.replica.watch_view();
            let changed = async {
                tokio::select! {
                    _ = views.wait_for(|view| view.membership_index > wait.index) => Ok(()),
                    revoked = self.wait_until(call, &need, Topic::Rights, |_| false) => revoked,
                }
            };
            self.block(changed, wait, stale).await?;
            self.look(call, &need)?;
        }
        let view = self.replica.view();
        let meta = self.meta(view.membership_index, stale);
        Ok((view, meta))
    }

    /// Waits for `changed`, or for a reason to answer without it.
    async fn block(
        &self,
        changed: impl Future<Output = Result<(), Error>>,
        wait: Wait,
        stale: bool,
    ) -> Result<(), Error> {
        tokio::select! {
            biased;
            result = changed => return result,
            () = self.stopping.cancelled() => return Ok(()),
            // A stale watcher returns too, to say that it can no longer see changes.
            error = self.cut_off(stale) => return if stale { Ok(()) } else { Err(error) },
            () = sleep(wait.jittered_limit()) => {}
        }
        // "Nothing has changed" is a claim that only a server with a leader can make.
        if stale || self.replica.view().leader.is_some() { Ok(()) } else { self.catch_up().await }
    }
}
