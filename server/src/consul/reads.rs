//! A read of the replicated state, whose answer is encoded once for all who ask.

use std::sync::Arc;
use std::time::Duration;

use muster_consul::{Listing, Request};
use muster_fsm::Query;
use muster_proto::Error;
use muster_proto::v1::RelayResponse;
use tokio::time::{Instant, sleep};

use super::Consul;
use crate::answer_cache::{Cached, Key};
use crate::call::Call;
use crate::pipeline::Wait;

/// Follows a change that was no news to a watcher, so that a busy catalog does not keep it spinning.
const PAUSE_AFTER_NO_NEWS: Duration = Duration::from_millis(20);

impl Cached for Listing {
    fn bytes(&self) -> usize {
        self.reply.body.len()
    }
}

impl Consul {
    /// A query's index covers more than one request keeps of it. So a watcher whose last answer is still
    /// in the cache waits on while the new answer is the same.
    pub(super) async fn read<Q: Query>(
        &self,
        call: &Call,
        request: &Request,
        query: Q,
        render: impl FnOnce(Q::Answer) -> Listing + Clone + Send + 'static,
    ) -> Result<RelayResponse, Error> {
        let query = Arc::new(query);
        let deadline = Instant::now() + request.wait;
        let mut wait =
            Wait { index: request.index, limit: request.wait, stale: request.accepts_old_answer() };
        let mut seen = None;
        loop {
            let pending = self.pipeline.reads.read(call, wait, query.clone()).await?;
            let meta = pending.meta;
            let mut key = Key {
                path: request.path.clone(),
                params: request.shaping_params(),
                index: request.index,
                audience: pending.audience(),
            };
            if request.index > 0 && seen.is_none() {
                seen = self.answers.get(&key).map(|listing| listing.digest);
            }
            key.index = meta.index;
            let encoding = async {
                let mut listing = pending.render(render.clone()).await?;
                listing.reply.body = self.pipeline.capacity.count_answer(listing.reply.body)?;
                Ok(listing)
            };
            let listing = self.answers.get_or(key, encoding).await?;
            let is_no_news = meta.index > wait.index && seen == Some(listing.digest);
            if !is_no_news || Instant::now() >= deadline {
                return Ok(RelayResponse { meta: Some(meta), ..listing.reply });
            }
            drop(listing); // A waiter must keep no answer alive.
            sleep(PAUSE_AFTER_NO_NEWS).await;
            wait.index = meta.index;
            // A limit of zero would mean the longest.
            wait.limit = deadline.duration_since(Instant::now()).max(Duration::from_millis(1));
        }
    }
}
