//! A process beside the servers: an agent, or another project's program.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use crate::{Signal, eventually, require, signal};

/// Killed when it is dropped.
pub struct Program {
    process: Child,
    log: PathBuf,
}

impl Program {
    /// All that it prints goes to `log`, which starts empty.
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let output = File::create(&log).unwrap();
        command.stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output);
        Self {
            process: command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")),
            log,
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    /// SIGTERM, which must end it cleanly.
    pub async fn stop(mut self) {
        self.signal(Signal::TERM);
        assert!(self.exit().await.success());
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the program exit", async || {
            self.process.try_wait().unwrap().ok_or("it still runs")
        })
        .await
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Waits until its log holds `words` at least this many times.
    pub async fn says(&self, times: usize, words: &str) {
        eventually(words, async || {
            require(self.log().matches(words).count(), |&count| count >= times)
        })
        .await;
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        show_if_panicking(&self.log);
    }
}

pub(crate) fn show_if_panicking(log: &Path) {
    if std::thread::panicking() {
        let text = fs::read_to_string(log).unwrap_or_default();
        let lines: Vec<&str> = text.lines().collect();
        eprintln!("--- {}\n{}", log.display(), lines[lines.len().saturating_sub(25)..].join("\n"));
    }
}
