//! Work on large answers, which runs off the async workers.
//!
//! Each kind of work has a lane of its own, so none starves another. A lane runs a few jobs at once,
//! and refuses a job while those that wait add up to seconds of work. A job whose caller has left is
//! not begun, or is told to stop.

use std::sync::Arc;
use std::time::Duration;

use muster_fsm::MayGoOn;
use muster_platform::Workers;
use muster_proto::Error;
use muster_proto::v1::Reason;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::cluster::stopping;

/// A job counts by the rows that it visits, and no job fills a lane by itself.
const QUEUED_ROWS: usize = 16 << 20;
const MOST_ROWS_OF_A_JOB: usize = QUEUED_ROWS / 8;
/// How long a filter may run.
const BUDGET: Duration = Duration::from_secs(2);

pub(crate) struct Lanes {
    pub(crate) reads: Lane,
    /// For reads whose filter has patterns, or is long.
    pub(crate) costly_reads: Lane,
    pub(crate) dns: Lane,
    pub(crate) events: Lane,
}

impl Lanes {
    pub(crate) fn new(workers: &Arc<dyn Workers>) -> Self {
        let lane = |at_once, jobs| Lane {
            workers: workers.clone(),
            running: Arc::new(Semaphore::new(at_once)),
            queued_rows: Semaphore::new(QUEUED_ROWS),
            jobs,
        };
        Self {
            reads: lane(2, "large reads"),
            costly_reads: lane(1, "reads with costly filters"),
            dns: lane(1, "large DNS answers"),
            events: lane(1, "large batches of events"),
        }
    }
}

pub(crate) struct Lane {
    workers: Arc<dyn Workers>,
    running: Arc<Semaphore>,
    queued_rows: Semaphore,
    /// What its jobs are, for an error.
    jobs: &'static str,
}

impl Lane {
    /// Runs `job`, which visits about `rows`. It fails if `job` asks whether it may go on after its budget.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        rows: usize,
        job: impl FnOnce(MayGoOn) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let _queued = self
            .queued_rows
            .try_acquire_many(rows.min(MOST_ROWS_OF_A_JOB) as u32)
            .map_err(|_| {
                Reason::OverLimit.because(format!(
                    "too many {} wait on this server; try again shortly",
                    self.jobs
                ))
            })?;
        let permit = self.running.clone().acquire_owned().await;
        let stop = CancellationToken::new();
        let _stop_when_caller_leaves = stop.clone().drop_guard();
        let work = move || {
            let deadline = Instant::now() + BUDGET;
            let result = job(&|| {
                if Instant::now() >= deadline {
                    stop.cancel();
                }
                !stop.is_cancelled()
            });
            drop(permit); // Held until here, even if the caller has left.
            (!stop.is_cancelled()).then_some(result)
        };
        self.workers.run(work).await.map_err(|_| stopping())?.ok_or_else(|| {
            Reason::Invalid.because(format!(
                "filter: takes over {} s on these rows; use fewer or simpler patterns",
                BUDGET.as_secs()
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use muster_platform::Platform;

    use super::*;

    #[tokio::test]
    async fn a_job_stops_with_its_caller_and_a_full_lane_refuses_at_once() {
        let lanes = Lanes::new(&Platform::system().workers);
        let endless = || Box::pin(lanes.dns.run(usize::MAX, |may_go_on| while may_go_on() {}));
        let mut jobs: Vec<_> = (0..8).map(|_| endless()).collect();
        assert!(jobs.iter_mut().all(|job| job.now_or_never().is_none()));
        assert_eq!(endless().await.unwrap_err().reason(), Reason::OverLimit);
        assert_eq!(lanes.reads.run(1, |_| 7).await, Ok(7));
        drop(jobs);
        assert_eq!(lanes.dns.run(1, |may_go_on| may_go_on()).await, Ok(true));
    }
}
