//! Checks that run a program of the host, without a shell.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use muster_client::CheckStatus;
use muster_proto::limits::OUTPUT_BYTES;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::probe::Finding;

/// For the rest of the output, if a child that has left the process group holds the pipe open.
const LAST_OUTPUT_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct CommandProbe {
    pub(super) program: String,
    pub(super) arguments: Vec<String>,
    /// The absolute path of the directory whose file defines the check.
    pub(super) directory: PathBuf,
}

/// Kills a command's process group when it is dropped, so that a reload leaves no child behind either.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl CommandProbe {
    /// The exit codes are those of Nagios's plugins.
    pub(super) async fn run(&self, limit: Duration) -> Result<Finding, String> {
        let (mut child, mut pipe) =
            self.start().map_err(|error| format!("did not start: {error}"))?;
        let group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let mut output = Vec::new();
        let waiting = async {
            tokio::select! {
                exit = child.wait() => exit,
                () = read_start(&mut pipe, &mut output) => child.wait().await,
            }
        };
        let exit = timeout(limit, waiting).await;
        drop(group);
        let _ = timeout(LAST_OUTPUT_PATIENCE, read_start(&mut pipe, &mut output)).await;
        let detail = String::from_utf8_lossy(&output).into_owned();
        let Ok(exit) = exit else {
            let summary = format!("took longer than {limit:?}");
            // A command's output stands for the whole finding, so it must say this too.
            let detail = format!("it was killed\n{detail}");
            return Ok(Finding { status: CheckStatus::Critical, summary, detail });
        };
        let exit = exit.map_err(|error| error.to_string())?;
        let status = match exit.code() {
            Some(0) => CheckStatus::Passing,
            Some(1) => CheckStatus::Warning,
            _ => CheckStatus::Critical,
        };
        let summary = match exit.code() {
            Some(code) => format!("exited with code {code}"),
            None => format!("was ended by signal {}", exit.signal().unwrap_or_default()),
        };
        Ok(Finding { status, summary, detail })
    }

    /// Standard output and standard error share the one pipe.
    fn start(&self) -> io::Result<(Child, Receiver)> {
        let (reader, writer) = io::pipe()?;
        let reader = Receiver::from_owned_fd(reader.into())?;
        let is_path = self.program.contains('/');
        let program =
            if is_path { self.directory.join(&self.program) } else { (&self.program).into() };
        let child = Command::new(program)
            .args(&self.arguments)
            .current_dir(&self.directory)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        Ok((child, reader))
    }
}

/// Reads to the end, so that the command never blocks on its output, and keeps only the start.
async fn read_start(pipe: &mut Receiver, start: &mut Vec<u8>) {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        let room = OUTPUT_BYTES.saturating_sub(start.len());
        start.extend(&buffer[..length.min(room)]);
    }
}
