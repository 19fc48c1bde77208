//! The process that ends a locked command if `muster lock` cannot, because it was killed or stopped.
//!
//! The guard leads the command's process group. It keeps asking `muster lock` how long the lock is safe,
//! and kills the group when that time is over or the pipe closes. It counts each answer from its own
//! question, so an answer that was held up grants no extra time.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_client::Lock;
use rustix::process::{
    Pid, Signal, getpgid, getpgrp, getpid, getppid, kill_current_process_group, kill_process_group,
};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, timeout, timeout_at};

const ASKING_INTERVAL: Duration = Duration::from_millis(50);
/// `muster lock` starts no command before its first answer.
const FIRST_PATIENCE: Duration = Duration::from_secs(60);
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Guard {
    process: Child,
    group: Pid,
    questions: ChildStdout,
    answers: ChildStdin,
}

impl Guard {
    /// Returns once the guard knows its first deadline.
    pub(super) async fn start(lock: &Lock) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("lock-guard").stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut process = command.spawn().context("cannot start the lock's guard")?;
        let group = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let (Some(group), Some(questions), Some(answers)) =
            (group, process.stdout.take(), process.stdin.take())
        else {
            anyhow::bail!("the lock's guard has ended at once");
        };
        let mut guard = Self { process, group, questions, answers };
        guard.answer(lock).await.context("the lock's guard has ended at once")?;
        // Only the group in the foreground may read the terminal. In a pipeline, another command may need it.
        let is_interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
        if is_interactive && tcgetpgrp(io::stdin()) == Ok(getpgrp()) {
            tcsetpgrp(io::stdin(), group)?;
        }
        Ok(guard)
    }

    pub(super) fn group(&self) -> i32 {
        self.group.as_raw_nonzero().get()
    }

    pub(super) fn signal(&self, signal: Signal) {
        // The group lasts at least until its leader is waited for.
        let _ = kill_process_group(self.group, signal);
    }

    /// Answers one question. It is cancel safe, since the pipe always has room for the answer.
    pub(super) async fn answer(&mut self, lock: &Lock) -> io::Result<()> {
        self.questions.read_u8().await?;
        let left = lock.safe_until().saturating_duration_since(Instant::now());
        self.answers.write_u64(left.as_millis() as u64).await
    }

    /// Kills whatever is left of the group.
    pub(super) async fn finish(self) {
        let Self { mut process, group, mut questions, answers } = self;
        drop(answers);
        // The guard gives the terminal back first. Its output closes when it has ended.
        let _ = timeout(EXIT_PATIENCE, questions.read_to_end(&mut Vec::new())).await;
        let _ = kill_process_group(group, Signal::KILL);
        let _ = process.wait().await;
    }
}

/// The guard's own program.
pub(crate) async fn run() -> Result<()> {
    anyhow::ensure!(
        getpgrp() == getpid() && !io::stdin().is_terminal(),
        "only `muster lock` runs this"
    );
    let parents_group = getpgid(getppid())?;
    let catch = |number: Signal| signal(SignalKind::from_raw(number.as_raw()));
    // What is sent to the group is meant for the command.
    let others = [
        Signal::INT,
        Signal::TERM,
        Signal::HUP,
        Signal::QUIT,
        Signal::USR1,
        Signal::USR2,
        Signal::TTIN,
        Signal::TTOU,
    ];
    let _caught = others.map(catch);
    let mut suspensions = catch(Signal::TSTP)?;
    // The shell waits for `muster lock`, and so could never resume the command.
    let resuming = async {
        while suspensions.recv().await.is_some() {
            let _ = kill_current_process_group(Signal::CONT);
        }
    };
    tokio::select! {
        _ = outlast_lock() => {}
        () = resuming => {}
    }
    if let Ok(terminal) = std::fs::File::open("/dev/tty")
        && tcgetpgrp(&terminal) == Ok(getpgrp())
    {
        let _ = tcsetpgrp(&terminal, parents_group);
    }
    Ok(kill_current_process_group(Signal::KILL)?)
}

/// Returns when the lock is no longer known to be safe.
async fn outlast_lock() -> io::Result<()> {
    let mut answers = Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let mut questions = Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?;
    let mut deadline = Instant::now() + FIRST_PATIENCE;
    loop {
        let asked_at = Instant::now();
        questions.write_u8(b'?').await?;
        let left_ms = timeout_at(deadline, answers.read_u64()).await??;
        deadline = asked_at + Duration::from_millis(left_ms).min(FIRST_PATIENCE);
        // No answer comes unasked, so this read ends only when the pipe closes.
        let pause = timeout(ASKING_INTERVAL, answers.read_u8());
        if timeout_at(deadline, pause).await?.is_ok() {
            return Ok(());
        }
    }
}
