//! A read that has its state, and has yet to build its answer.

use std::sync::Arc;

use muster_fsm::Query;
use muster_proto::Error;
use muster_proto::v1::ReadMeta;
use tokio::sync::Semaphore;

use super::access::Sight;
use super::stopping;

/// An answer that visits more rows is built off the async workers, which small requests need.
const INLINE_ROWS: usize = 256;
static LARGE_ANSWERS: Semaphore = Semaphore::const_new(2);

/// A query and the state that is to answer it. The answer itself is built on demand, since a
/// front end may have it already.
pub(crate) struct Reading<Q> {
    pub(crate) meta: ReadMeta,
    pub(super) query: Arc<Q>,
    pub(super) sight: Sight,
}

impl<Q: Query> Reading<Q> {
    /// Callers that have the same one get the same answer at the same index.
    pub(crate) fn audience(&self) -> Option<String> {
        let rights = &self.sight.rights;
        (rights.is_checked() && self.query.is_filtered()).then(|| rights.audience())
    }

    pub(crate) async fn render<T: Send + 'static>(
        self,
        render: impl FnOnce(Q::Answer) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let Self { query, sight: Sight { state, rights }, .. } = self;
        if query.cost(&state).saturating_mul(rights.cost()) <= INLINE_ROWS {
            return Ok(render(query.answer(&state, &rights)));
        }
        let turn = LARGE_ANSWERS.acquire().await;
        let building = tokio::task::spawn_blocking(move || {
            (render(query.answer(&state, &rights)), drop(turn)).0
        });
        building.await.map_err(|_| stopping())
    }
}
