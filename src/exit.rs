//! Exit codes.

use std::io::{self, Write};
use std::process::ExitCode;

use muster_client::{Error, Reason};

pub(crate) const HELP: &str = "\
Exit codes:
  0 done          3 not found    6 not applied; safe to run again
  1 other error   4 conflict     7 outcome unknown
  2 invalid       5 denied";

/// A failure that the command has already reported.
#[derive(Debug)]
pub(crate) struct Quietly(pub(crate) Reason);

impl std::fmt::Display for Quietly {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.name())
    }
}

impl std::error::Error for Quietly {}

/// The exit code of a command that muster has run for the user.
#[derive(Debug)]
pub(crate) struct Code(pub(crate) u8);

impl Code {
    /// As a shell reports a command that this signal has ended.
    pub(crate) fn of_signal(number: i32) -> Self {
        Self(128_u8.saturating_add(number as u8))
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exit code {}", self.0)
    }
}

impl std::error::Error for Code {}

pub(crate) fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen enough.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if let Some(&Code(code)) = error.downcast_ref() {
        return code.into();
    }
    if let Some(&Quietly(reason)) = error.downcast_ref() {
        return code(Some(reason));
    }
    for line in format!("{error:#}").lines() {
        let _ = writeln!(io::stderr(), "error: {line}");
    }
    let reason = error.downcast_ref::<Error>().map(Error::reason);
    if reason == Some(Reason::Denied) {
        let _ = writeln!(
            io::stderr(),
            "a secret goes in --token or MUSTER_TOKEN, and `muster acl explain` says what it may do\n\
             a new cluster's first comes from `muster acl bootstrap`"
        );
    }
    code(reason)
}

fn code(reason: Option<Reason>) -> ExitCode {
    ExitCode::from(match reason {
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
