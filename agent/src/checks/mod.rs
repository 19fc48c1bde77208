//! Health checks: what they probe, and how their results become a verdict.

mod command;
mod definition;
mod grpc;
mod http;
mod probe;
#[cfg(test)]
mod tests;
mod verdict;

use std::convert::Infallible;
use std::time::Duration;

use muster_client::CheckStatus;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

pub(crate) use definition::{Files, Mistake};
pub(crate) use probe::Probe;
pub(crate) use verdict::{CheckState, Verdict};

use verdict::Streak;

const FIRST_WARM_UP_PAUSE: Duration = Duration::from_millis(100);

/// Equal checks run once, and keep their verdict through a reload.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Check {
    Probed(Probed),
    /// It keeps what it was last told, and fails once it has been told nothing for `ttl`.
    Ttl {
        id: String,
        ttl: Duration,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Probed {
    pub(crate) probe: Probe,
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
    /// How many in a row it takes to fail, and to serve again.
    pub(crate) failures: u8,
    pub(crate) successes: u8,
    /// Its target has just been started. So the first probes follow each other quickly, and their
    /// failures do not count.
    pub(crate) warms_up: bool,
}

impl Check {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Probed(probed) => probed.probe.kind(),
            Self::Ttl { .. } => "ttl",
        }
    }
}

impl Probed {
    /// Calls `report` with each result that bears out the verdict or changes it. `open_files` bounds
    /// what all probes together hold open.
    pub(crate) async fn keep_running(
        &self,
        open_files: &Semaphore,
        report: impl Fn(CheckState),
    ) -> Infallible {
        let mut streak = Streak::default();
        let mut warm_up = Some(FIRST_WARM_UP_PAUSE).filter(|_| self.warms_up);
        loop {
            let permit = open_files.acquire_many(self.probe.open_files()).await;
            let started = Instant::now();
            let finding = self.probe.once(self.timeout).await;
            drop(permit);
            warm_up.take_if(|pause| *pause >= self.interval || finding.serves());
            if warm_up.is_none() {
                let before = streak.verdict.status();
                if let Some(state) = streak.count(finding, self.successes, self.failures) {
                    if state.verdict.status() != before {
                        self.log(&state.verdict);
                    }
                    report(state);
                }
            }
            // The jitter moves a host's checks apart.
            let usual = self.interval.mul_f64(rand::random_range(0.9..=1.0));
            sleep_until(started + warm_up.unwrap_or(usual)).await;
            warm_up = warm_up.map(|pause| pause.mul_f64(1.25));
        }
    }

    fn log(&self, verdict: &Verdict) {
        match verdict.status() {
            Some(CheckStatus::Critical) => tracing::warn!("a check fails: {}", verdict.cause()),
            Some(CheckStatus::Warning) => tracing::warn!("a check warns: {}", verdict.cause()),
            _ => tracing::info!("a check passes: {}", self.probe.target()),
        }
    }
}
