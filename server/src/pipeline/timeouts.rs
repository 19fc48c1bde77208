//! The timeouts of initializers, on the leader.
//!
//! Deadlines are in the state, on the log's clock, and `apply` judges them. The leader only sees to
//! it that the clock gets there.

use std::convert::Infallible;

use muster_fsm::log::Command;

use super::Pipeline;
use super::leases::TICK;

const TIMEOUTS_AT_ONCE: u32 = 256;
/// The next leader knows only the time that is in the log. It may lack this much, or an eighth of
/// the time that was left.
const UNNOTED_MS: u64 = 500;

impl Pipeline {
    pub(super) async fn keep_timing_out(&self) -> Infallible {
        loop {
            match self.due_timeouts() {
                Some(command)
                    if self
                        .log(&command)
                        .await
                        .is_some_and(|outcome| outcome.into_result().is_ok()) => {}
                _ => tokio::time::sleep(TICK).await,
            }
        }
    }

    fn due_timeouts(&self) -> Option<Command> {
        let state = self.store.state();
        let deadline_ms = state.next_timeout_ms().filter(|_| self.replica.view().is_leader())?;
        let (noted_ms, now_ms) = (state.clock_ms(), self.clock_ms());
        let next_note_ms =
            noted_ms.saturating_add(UNNOTED_MS.max(deadline_ms.saturating_sub(noted_ms) / 8));
        (now_ms >= deadline_ms.min(next_note_ms))
            .then(|| Command::timeouts(TIMEOUTS_AT_ONCE, now_ms))
    }
}
