//! Tests that need root, Docker or a released binary. `tests/system/run` runs them, and none skips for lack of one.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod compose;
mod consent;
mod containers;
mod disk;
mod disks;
mod folders;
mod image;
mod machine;
mod modules;
mod packaging;
mod power_cuts;
mod resolver;
mod stack;
mod status;
mod upgrade;

use std::path::PathBuf;
use std::process::Command;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// The binary of that release, which `tests/system/run` builds.
fn release_0_1_0() -> PathBuf {
    std::env::var_os("MUSTER_RELEASE_0_1_0").expect("run this with tests/system/run").into()
}

/// A program from conda-forge, which `tests/system/run` installs.
fn from_conda(program: &str) -> String {
    let bin = std::env::var("MUSTER_CONDA_BIN").expect("run this with tests/system/run");
    format!("{bin}/{program}")
}

/// What a command that must succeed prints.
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
