//! Reads, blocking reads and streams. Every server answers them from its own state.
//!
//! A read learns from the leader how far the log is committed, and waits until this server has
//! applied that much. It then takes the published state, which never changes under it. A blocking
//! read also waits until the query's index in that state exceeds the caller's.
//!
//! # Invariants
//!
//! - Unless it asks to be stale, a read sees every write that was acknowledged before it began.
//! - A stale read never goes behind the index that its caller names, and a server that has never
//!   caught up serves none.
//! - The answer, its index and the caller's rights all come from one state.
//! - A waiter subscribes before it looks, so it cannot sleep through a change.
//! - A waiter whose rights have ended gets a denial, and nothing of the newer state.
//! - Only a server that has a leader says that nothing has changed, except to a stale read, whose
//!   answer shows that no leader is known.
//! - A server whose state has diverged answers nothing.
//!
//! Reads keep nothing on disk. After a crash, the caller asks another server with its last index.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use muster_fsm::{Fingerprint, Query, Rights, State, Subject, Topic, Verb};
use muster_platform::Random;
use muster_proto::Error;
use muster_proto::limits::LONGEST_WAIT;
use muster_proto::v1::ReadMeta;
use muster_raft::{Metrics, View};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

use super::authorizer::{Authorizer, CallerState, Rule};
use super::freshness::{Wait, prepare_read};
use super::pending_answer::PendingAnswer;
use crate::call::Call;
use crate::capacity::Capacity;
use crate::cluster::{Cluster, stopping};
use crate::metrics::count_request;

pub(crate) struct Reads {
    pub(super) cluster: Arc<Cluster>,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) capacity: Arc<Capacity>,
    pub(super) random: Arc<dyn Random>,
    pub(super) metrics: Metrics,
}

impl Reads {
    /// Serves a read, which blocks if `wait` names an index that the query has not passed.
    pub(crate) async fn read<Q: Query>(
        &self,
        call: &Call,
        wait: Wait,
        query: Arc<Q>,
    ) -> Result<PendingAnswer<Q>, Error> {
        let began = (wait.index == 0).then(Instant::now);
        let reading = async {
            self.authorizer.admit(call)?;
            let is_stale = prepare_read(&self.cluster, call, wait).await?;
            self.read_past(call, wait, query, None, is_stale).await
        };
        let result = reading.await;
        count_request(&self.metrics, Q::operation(), began, &result);
        result
    }

    /// Reads from a state that is fresh enough. It also blocks while the query has the fingerprint `seen`.
    async fn read_past<Q: Query>(
        &self,
        call: &Call,
        wait: Wait,
        query: Arc<Q>,
        seen: Option<Fingerprint>,
        is_stale: bool,
    ) -> Result<PendingAnswer<Q>, Error> {
        let check = |state: &State, rights: &Rights| query.authorize(state, rights);
        let rule = Rule { operation: Q::operation(), check: &check };
        let has_changed = |CallerState { state, rights }: &CallerState| {
            let is_as_seen = || {
                seen.is_some()
                    && state.rights_index() <= wait.index
                    && query.fingerprint(state, rights) == seen
            };
            query.index_for(state, rights) > wait.index && !is_as_seen()
        };

        let caller = self.authorizer.authorize(call, &rule, is_stale).await?;
        if has_changed(&caller) {
            return Ok(self.answer(query, caller, is_stale));
        }
        drop(caller); // A waiter must keep no old state alive.
        let changed = Box::pin(self.authorizer.wait_until(call, &rule, query.topic(), has_changed));
        Box::pin(self.block(changed, wait.limit, is_stale)).await?;
        let caller = self.authorizer.authorize_locally(call, &rule)?;
        Ok(self.answer(query, caller, is_stale))
    }

    pub(super) fn answer<Q: Query>(
        &self,
        query: Arc<Q>,
        caller: CallerState,
        is_stale: bool,
    ) -> PendingAnswer<Q> {
        let index = query.index_for(&caller.state, &caller.rights);
        let meta = self.cluster.read_meta(index, is_stale);
        PendingAnswer { meta, query, caller, capacity: self.capacity.clone(), is_for_dns: false }
    }

    /// Waits for `changed`, or for a reason to answer without it.
    async fn block(
        &self,
        changed: impl Future<Output = Result<(), Error>>,
        limit: Duration,
        is_stale: bool,
    ) -> Result<(), Error> {
        let limit = if limit.is_zero() { LONGEST_WAIT } else { limit.min(LONGEST_WAIT) };
        // Jitter keeps watchers that began together from returning together.
        let jitter = self.random.up_to(limit / 16);
        tokio::select! {
            biased;
            result = changed => return result,
            () = self.cluster.shutdown_begun() => return Ok(()),
            // A stale watcher returns too, to say that it can no longer see changes. One that began
            // without a leader goes on waiting, or it would return in a loop.
            error = self.cluster.cut_off(is_stale) => return if is_stale { Ok(()) } else { Err(error) },
            () = sleep(limit + jitter) => {}
        }
        // "Nothing has changed" is a claim that only a server with a leader can make.
        if !is_stale && self.cluster.view().leader.is_none() {
            self.cluster.catch_up().await?;
        }
        Ok(())
    }

    /// Answers the query now, and again after each change. It fails at once if this server cannot
    /// answer, so that a caller can tell a quiet stream from one that never began.
    pub(crate) async fn stream<Q: Query>(
        self: Arc<Self>,
        call: Call,
        wait: Wait,
        query: Arc<Q>,
    ) -> Result<impl Stream<Item = Result<PendingAnswer<Q>, Error>>, Error> {
        let check = |state: &State, rights: &Rights| query.authorize(state, rights);
        let rule = Rule { operation: Q::operation(), check: &check };
        self.authorizer.admit(&call)?;
        let is_stale = prepare_read(&self.cluster, &call, wait).await?;
        let caller = self.authorizer.authorize(&call, &rule, is_stale).await?;
        let first = self.answer(query.clone(), caller, is_stale);

        let seen = ReadMeta { index: wait.index.max(first.meta.index), ..first.meta };
        let is_news = first.meta.index > wait.index;
        let fingerprint = first.fingerprint().filter(|_| is_news);
        let first = is_news.then_some(Ok(first));
        let _permit = self.capacity.begin_stream()?;
        let accepts_stale = wait.stale;
        let watcher =
            Watcher { reads: self, call, query, accepts_stale, seen, fingerprint, _permit };
        let rest = stream::try_unfold(watcher, |mut watcher| async move {
            let answer = watcher.next().await?;
            Ok(Some((answer, watcher)))
        });
        Ok(stream::iter(first).chain(rest))
    }

    /// Reads the members, which Raft keeps outside the state. Their index is a position in the log.
    pub(crate) async fn read_members(
        &self,
        call: &Call,
        wait: Wait,
    ) -> Result<(Arc<View>, ReadMeta), Error> {
        let rule = Rule {
            operation: "ListMembers",
            check: &|_, rights| rights.require(rights.may(Verb::Read, Subject::Operator)),
        };
        self.authorizer.admit(call)?;
        let is_stale = prepare_read(&self.cluster, call, Wait { index: 0, ..wait }).await?;
        self.authorizer.authorize(call, &rule, is_stale).await?;
        if wait.index > 0 {
            let mut views = self.cluster.watch_view();
            let changed = async {
                tokio::select! {
                    _ = views.wait_for(|view| view.membership_index > wait.index) => Ok(()),
                    revoked = self.authorizer.wait_until(call, &rule, Topic::Rights, |_| false) => revoked,
                }
            };
            self.block(changed, wait.limit, is_stale).await?;
            self.authorizer.authorize_locally(call, &rule)?;
        }
        let view = self.cluster.view();
        let meta = self.cluster.read_meta(view.membership_index, is_stale);
        Ok((view, meta))
    }
}

/// A stream between two of its answers.
struct Watcher<Q> {
    reads: Arc<Reads>,
    call: Call,
    query: Arc<Q>,
    accepts_stale: bool,
    /// What the caller was last told.
    seen: ReadMeta,
    fingerprint: Option<Fingerprint>,
    _permit: OwnedSemaphorePermit,
}

impl<Q: Query> Watcher<Q> {
    /// Repeats a blocking read until it has news for the caller.
    async fn next(&mut self) -> Result<PendingAnswer<Q>, Error> {
        let wait = Wait { index: self.seen.index, limit: LONGEST_WAIT, stale: self.accepts_stale };
        while !self.reads.cluster.is_stopping() {
            let answer = self.read_again(wait).await;
            count_request(&self.reads.metrics, Q::operation(), None, &answer);
            let answer = answer?;
            let meta = answer.meta;
            let has_lost_leader =
                self.accepts_stale && self.seen.known_leader && !meta.known_leader;
            if meta.index > self.seen.index || (meta.index == self.seen.index && has_lost_leader) {
                self.seen = meta;
                self.fingerprint = answer.fingerprint();
                return Ok(answer);
            }
        }
        Err(stopping())
    }

    /// The stream's first answer saw every earlier write, and this server's state only moves on. So the
    /// leader need not be asked again.
    async fn read_again(&self, wait: Wait) -> Result<PendingAnswer<Q>, Error> {
        let Self { reads, call, .. } = self;
        reads.authorizer.admit(call)?;
        reads.cluster.check_not_diverged()?;
        let is_stale = wait.stale && prepare_read(&reads.cluster, call, wait).await?;
        reads.read_past(call, wait, self.query.clone(), self.fingerprint, is_stale).await
    }
}
