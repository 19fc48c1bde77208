//! Runs one of the host's programs, from a thread that may block.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::Stdio;
use std::time::Duration;

use muster_proto::format_duration;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;

const OUTPUT_BYTES: u64 = 16 << 20;
const COMPLAINT_BYTES: u64 = 240;

/// Its standard output, if it exits with one of the `good` codes. After `limit` it is killed, with
/// its children.
pub(super) fn run(command: &mut Command, good: &[i32], limit: Duration) -> io::Result<String> {
    // Files and not pipes, which a child that it leaves behind would hold open.
    let output = tempfile::tempfile()?;
    let errors = tempfile::tempfile()?;
    command
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(errors.try_clone()?)
        .process_group(0);
    let program = command.as_std().get_program().display().to_string();
    let failed = |cause: String| io::Error::other(format!("{program} {cause}"));
    let status = tokio::runtime::Handle::current().block_on(async {
        let mut child =
            command.spawn().map_err(|error| failed(format!("did not start: {error}")))?;
        if let Ok(status) = tokio::time::timeout(limit, child.wait()).await {
            return status;
        }
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process_group(group, Signal::KILL)?;
        }
        let cause = format!("{program} took longer than {}", format_duration(limit));
        Err(io::Error::new(io::ErrorKind::TimedOut, cause))
    })?;
    match status.code() {
        Some(code) if good.contains(&code) => end_of(output, OUTPUT_BYTES),
        _ => Err(failed(format!("ended with {status}: {}", end_of(errors, COMPLAINT_BYTES)?))),
    }
}

fn end_of(mut file: File, bytes: u64) -> io::Result<String> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    let mut end = Vec::new();
    file.take(bytes).read_to_end(&mut end)?;
    Ok(String::from_utf8_lossy(&end).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_carries_its_complaint_and_a_hang_ends() {
        let shell = async |line: &'static str, seconds: f64| {
            let running = move || {
                run(Command::new("sh").args(["-c", line]), &[0], Duration::from_secs_f64(seconds))
            };
            tokio::task::spawn_blocking(running).await.unwrap().map_err(|error| error.to_string())
        };
        assert_eq!(shell("echo out; echo aside >&2", 60.0).await.unwrap(), "out\n");
        assert_eq!(
            shell("echo no >&2; exit 3", 60.0).await.unwrap_err(),
            "sh ended with exit status: 3: no\n"
        );
        assert_eq!(shell("sleep 60", 0.05).await.unwrap_err(), "sh took longer than 50ms");
    }
}
