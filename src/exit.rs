//! Exit codes.

use std::io::{self, Write};
use std::process::ExitCode;

use muster_client::{Error, Reason};

pub(crate) const HELP: &str = "\
Exit codes:
  0 done          3 not found    6 not applied; safe to run again
  1 other error   4 conflict     7 outcome unknown
  2 invalid       5 denied";

pub(crate) fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen enough.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    for line in format!("{error:#}").lines() {
        let _ = writeln!(io::stderr(), "error: {line}");
    }
    ExitCode::from(match error.downcast_ref::<Error>().map(Error::reason) {
        Some(Reason::Invalid | Reason::TooLarge | Reason::UnknownRegion) => 2,
        Some(Reason::NotFound) => 3,
        Some(
            Reason::Conflict | Reason::VersionGate | Reason::PoolExhausted | Reason::PoolFenced,
        ) => 4,
        Some(Reason::Denied) => 5,
        Some(Reason::NotApplied | Reason::OverLimit) => 6,
        Some(Reason::OutcomeUnknown) => 7,
        _ => 1,
    })
}
