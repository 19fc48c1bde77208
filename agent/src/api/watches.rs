//! Blocking reads. Callers with the same rights who wait for the same change share one call to a server.
//!
//! A call lasts as long as somebody waits for it, so the limit on connections bounds their number.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};
use muster_client::{Error, Relayed};
use muster_consul::Request;
use muster_proto::limits::LONGEST_WAIT;
use muster_proto::v1::RelayResponse;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::upstream::{Caller, Upstream};

const FEWEST_TO_SWEEP: usize = 64;

type Call = BoxFuture<'static, Result<RelayResponse, Error>>;

/// Who asks what.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Query {
    caller: Caller,
    /// It has a `?`, and says nothing about waiting.
    target: Arc<str>,
}

pub(super) struct Watches {
    upstream: Upstream,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    /// By the index that the answer is to pass.
    open: BTreeMap<(Query, u64), WeakShared<Call>>,
    /// At this many entries, those of the calls that have ended are removed.
    sweep_at: usize,
}

impl Query {
    pub(super) fn new(caller: Caller, request: &Request, is_stale: bool) -> Self {
        let terms: &[_] = if is_stale { &[("stale", "")] } else { &[] };
        Self { caller, target: request.target_with(terms).into() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.caller.token.len() + self.target.len()
    }
}

pub(super) fn index_of(reply: &RelayResponse) -> Option<u64> {
    reply.meta.map(|meta| meta.index)
}

impl Watches {
    pub(super) fn new(upstream: Upstream) -> Self {
        Self { upstream, calls: Mutex::default() }
    }

    pub(super) async fn answer(
        &self,
        caller: Caller,
        request: &Request,
    ) -> Result<RelayResponse, Error> {
        let query = Query::new(caller, request, request.accepts_old_answer());
        match timeout(request.wait, self.next(&query, request.index)).await {
            Ok(answer) => answer,
            // The shared call may have only just begun, so its silence proves nothing.
            Err(_) => self.now(&query, request.index).await,
        }
    }

    /// Asks a server, without waiting for a change.
    pub(super) async fn now(&self, query: &Query, index: u64) -> Result<RelayResponse, Error> {
        let request =
            query.caller.request("GET", format!("{}&index={index}&wait=1ms", query.target));
        self.upstream.relay(&query.caller, request, Relayed::Read).await
    }

    /// Resolves with the first answer after `index`, or at once for an index of 0.
    pub(super) fn next(&self, query: &Query, index: u64) -> Shared<Call> {
        let key = (query.clone(), index);
        let mut calls = self.calls.lock();
        let is_open = |call: &Shared<Call>| call.peek().is_none();
        if let Some(call) = calls.open.get(&key).and_then(WeakShared::upgrade).filter(is_open) {
            return call;
        }
        if calls.open.len() >= calls.sweep_at {
            calls.open.retain(|_, call| call.upgrade().is_some());
            calls.sweep_at = FEWEST_TO_SWEEP.max(2 * calls.open.len());
        }
        let call = wait_upstream(self.upstream.clone(), query.clone(), index).boxed().shared();
        calls.open.extend(call.downgrade().map(|weak| (key, weak)));
        call
    }
}

async fn wait_upstream(
    upstream: Upstream,
    query: Query,
    index: u64,
) -> Result<RelayResponse, Error> {
    /// An unchanged answer after this long is the end of the server's wait. That must not wake a caller
    /// who has joined since.
    const TIMED_OUT: Duration = LONGEST_WAIT.checked_div(2).unwrap();
    let request = query.caller.request("GET", format!("{}&index={index}", query.target));
    loop {
        let began = Instant::now();
        let kind = if index == 0 { Relayed::Read } else { Relayed::BlockingRead };
        let reply = upstream.relay(&query.caller, request.clone(), kind).await?;
        if index_of(&reply) != Some(index) || began.elapsed() < TIMED_OUT {
            return Ok(reply);
        }
    }
}
