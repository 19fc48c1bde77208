//! The timeouts of initializers, on the leader.
//!
//! Deadlines are in the state, on the log's clock, and `apply` enforces them. The leader only sees to
//! it that the clock gets there.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_fsm::log::Command;

use super::command_log::CommandLog;
use crate::cluster::Cluster;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const TIMEOUTS_AT_ONCE: u32 = 256;
/// The next leader knows only the time that is in the log. It may lack this much, or an eighth of
/// the time that was left.
const UNLOGGED_MS: u64 = 500;

pub(super) struct Timeouts {
    pub(super) cluster: Arc<Cluster>,
    pub(super) log: Arc<CommandLog>,
}

impl Timeouts {
    pub(super) async fn run(self) -> Infallible {
        loop {
            while let Some(command) = self.due_command()
                && self.log.commit_own(&command).await
            {}
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn due_command(&self) -> Option<Command> {
        let state = self.cluster.state();
        let deadline_ms = state.next_timeout_ms().filter(|_| self.cluster.view().is_leader())?;
        let logged_ms = state.clock_ms();
        let now_ms = self.log.clock_ms();
        let left_ms = deadline_ms.saturating_sub(logged_ms);
        let due_ms = deadline_ms.min(logged_ms.saturating_add(UNLOGGED_MS.max(left_ms / 8)));
        (now_ms >= due_ms).then(|| Command::timeouts(TIMEOUTS_AT_ONCE, now_ms))
    }
}
