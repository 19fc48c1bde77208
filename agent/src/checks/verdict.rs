//! From the results of a check to its verdict, and from those to an instance's.

use muster_client::CheckStatus;
use muster_proto::limits::{FAILURE_BYTES, OUTPUT_BYTES};
use muster_proto::{few_lines, one_line};

/// A verdict keeps its first cause, so that a changing message causes no writes.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Verdict {
    /// No threshold has been reached yet.
    #[default]
    Unknown,
    Passing,
    Warning(String),
    Failing(String),
}

impl Verdict {
    /// The first of the gravest. Only a failure outweighs a verdict that is still unknown.
    pub(crate) fn of_all<'a>(verdicts: impl Iterator<Item = &'a Self>) -> Self {
        let gravest = verdicts.min_by_key(|verdict| match verdict {
            Self::Failing(_) => 0,
            Self::Unknown => 1,
            Self::Warning(_) => 2,
            Self::Passing => 3,
        });
        gravest.cloned().unwrap_or(Self::Passing)
    }

    pub(crate) fn status(&self) -> Option<CheckStatus> {
        match self {
            Self::Unknown => None,
            Self::Passing => Some(CheckStatus::Passing),
            Self::Warning(_) => Some(CheckStatus::Warning),
            Self::Failing(_) => Some(CheckStatus::Critical),
        }
    }

    pub(crate) fn cause(&self) -> &str {
        match self {
            Self::Unknown | Self::Passing => "",
            Self::Warning(cause) | Self::Failing(cause) => cause,
        }
    }
}

/// Its texts are fit to be sent to the cluster.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct CheckState {
    pub(crate) verdict: Verdict,
    pub(crate) output: String,
}

impl CheckState {
    /// `cause` sums up `output`, and is never empty.
    pub(crate) fn new(status: CheckStatus, cause: &str, output: &str) -> Self {
        let cause = one_line(cause, FAILURE_BYTES);
        let verdict = match status {
            CheckStatus::Passing => Verdict::Passing,
            CheckStatus::Warning => Verdict::Warning(cause),
            _ => Verdict::Failing(cause),
        };
        Self { verdict, output: few_lines(output, OUTPUT_BYTES) }
    }

    pub(crate) fn saying(status: CheckStatus, text: &str) -> Self {
        Self::new(status, text, text)
    }

    /// For a check that has had no result yet.
    pub(crate) fn assumed(id: &str, status: CheckStatus) -> Self {
        Self::new(status, &format!("check {id:?} has had no result yet"), "")
    }

    /// For a TTL check.
    pub(crate) fn told(id: &str, status: CheckStatus, output: &str) -> Self {
        let note = output.lines().find(|line| !line.trim().is_empty());
        let note = note.map(|line| format!(": {line}")).unwrap_or_default();
        Self::new(status, &format!("check {id:?} is {}{note}", status.name()), output)
    }

    pub(super) fn serves(&self) -> bool {
        matches!(self.verdict, Verdict::Passing | Verdict::Warning(_))
    }
}

#[derive(Default)]
pub(super) struct Streak {
    pub(super) verdict: Verdict,
    last_served: bool,
    in_a_row: u8,
}

impl Streak {
    /// Returns the check's state, unless `result` goes against the verdict and is not yet enough to
    /// change it. The thresholds guard the step between serving and failing, and not a warning.
    pub(super) fn count(
        &mut self,
        result: CheckState,
        successes: u8,
        failures: u8,
    ) -> Option<CheckState> {
        let serves = result.serves();
        self.in_a_row =
            if self.last_served == serves { self.in_a_row.saturating_add(1) } else { 1 };
        self.last_served = serves;
        let is_on_that_side = match self.verdict {
            Verdict::Unknown => false,
            Verdict::Failing(_) => !serves,
            Verdict::Passing | Verdict::Warning(_) => serves,
        };
        if !is_on_that_side && self.in_a_row < if serves { successes } else { failures } {
            return None;
        }
        if self.verdict.status() != result.verdict.status() {
            self.verdict = result.verdict;
        }
        Some(CheckState { verdict: self.verdict.clone(), output: result.output })
    }
}
