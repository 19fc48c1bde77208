//! Tests that need root or Docker. `tests/system/run` runs them, and none skips for lack of either.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod compose;
mod disks;
mod folders;
mod machine;
mod modules;
mod packaging;

use std::process::Command;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// What a command that must succeed prints.
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
