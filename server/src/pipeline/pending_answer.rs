//! A read that has its state, and has yet to build its answer.

use std::sync::Arc;

use muster_fsm::{Fingerprint, Query, Rights};
use muster_proto::Error;
use muster_proto::v1::ReadMeta;

use super::authorizer::CallerState;
use crate::capacity::Capacity;

/// An answer that visits more rows is built off the async workers, which small requests need.
pub(super) const INLINE_ROWS: usize = 256;
/// A filter's cost allows for the worst patterns. A queue that did so too would refuse ordinary watchers.
const WORST_TO_USUAL: usize = 128;

/// A query and the state that is to answer it. The answer itself is built on demand, since a
/// front end may have it already.
pub(crate) struct PendingAnswer<Q> {
    pub(crate) meta: ReadMeta,
    pub(super) query: Arc<Q>,
    pub(super) caller: CallerState,
    pub(super) capacity: Arc<Capacity>,
    pub(super) is_for_dns: bool,
}

impl<Q: Query> PendingAnswer<Q> {
    /// Callers of one audience get the same answer at the same index. `None` means that all do.
    pub(crate) fn audience(&self) -> Option<String> {
        let rights = &self.caller.rights;
        (rights.is_checked() && self.query.is_filtered()).then(|| rights.audience())
    }

    pub(crate) fn rights(&self) -> &Rights {
        &self.caller.rights
    }

    pub(super) fn fingerprint(&self) -> Option<Fingerprint> {
        self.query.fingerprint(&self.caller.state, &self.caller.rights)
    }

    /// Builds the answer, and has `render` turn it into what the front end sends.
    pub(crate) async fn render<T: Send + 'static>(
        self,
        render: impl FnOnce(Q::Answer) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let Self { query, caller: CallerState { state, rights }, capacity, is_for_dns, .. } = self;
        let rows = query.cost(&state).saturating_mul(rights.cost());
        if rows <= INLINE_ROWS {
            return Ok(render(query.answer(&state, &rights)));
        }
        let (lane, rows) = if is_for_dns {
            (&capacity.lanes.dns, rows)
        } else if query.is_costly() {
            (&capacity.lanes.costly_reads, rows / WORST_TO_USUAL)
        } else {
            (&capacity.lanes.reads, rows)
        };
        lane.run(rows, move |may_go_on| render(query.answer_while(&state, &rights, may_go_on)))
            .await
    }
}
