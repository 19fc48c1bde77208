//! The processes of another project's cluster.

use std::path::{Path, PathBuf};
use std::process::Command;

use muster_harness::Program;
use tempfile::TempDir;

pub(super) struct Processes {
    servers: Vec<(Command, Option<Program>)>,
    dir: TempDir,
}

impl Processes {
    /// `command` is given each server's position and an empty directory.
    pub(super) fn start(size: usize, command: impl Fn(usize, &Path) -> Command) -> Self {
        let mut all = Self { servers: Vec::new(), dir: TempDir::with_prefix("peer-").unwrap() };
        for server in 0..size {
            std::fs::create_dir(all.dir(server)).unwrap();
            all.servers.push((command(server, &all.dir(server)), None));
            all.restart(server);
        }
        all
    }

    pub(super) fn len(&self) -> usize {
        self.servers.len()
    }

    pub(super) fn dir(&self, server: usize) -> PathBuf {
        self.dir.path().join(server.to_string())
    }

    pub(super) fn pid(&self, server: usize) -> u32 {
        self.servers[server].1.as_ref().unwrap().pid()
    }

    pub(super) fn kill(&mut self, server: usize) {
        self.servers[server].1 = None;
    }

    pub(super) fn restart(&mut self, server: usize) {
        let log = self.dir(server).with_extension("log");
        let (command, program) = &mut self.servers[server];
        *program = Some(Program::start(command, log));
    }
}

/// The methods of [`super::System`] that its field `processes` answers.
macro_rules! by_processes {
    () => {
        fn size(&self) -> usize {
            self.processes.len()
        }

        fn pid(&self, server: usize) -> u32 {
            self.processes.pid(server)
        }

        fn data_dir(&self, server: usize) -> std::path::PathBuf {
            self.processes.dir(server)
        }

        fn kill(&mut self, server: usize) {
            self.processes.kill(server);
        }

        fn restart(&mut self, server: usize) {
            self.processes.restart(server);
        }
    };
}

pub(super) use by_processes;

/// The first word that looks like a version in what `command` prints. `None` if it cannot run.
pub(super) fn version_from(command: &mut Command) -> Option<String> {
    let printed = String::from_utf8(command.output().ok()?.stdout).ok()?;
    let mut words = printed.split([' ', '\n', '-']).map(|word| word.trim_start_matches('v'));
    words.find(|word| word.starts_with(|c: char| c.is_ascii_digit())).map(str::to_owned)
}
