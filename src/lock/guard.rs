//! The process that ends a locked command if `muster lock` cannot, because it was killed or stopped.
//!
//! The command leads a process group, since programs such as `timeout` would leave any other. The guard
//! joins that group. It keeps asking `muster lock` how long the lock is safe, and kills the group when that
//! time is over or the pipe closes. It counts each answer from its own question, so an answer that was held up
//! grants no extra time.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use muster_client::Lock;
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, getpid, getppid, kill_current_process_group, kill_process_group, setpgid,
    test_kill_process_group,
};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::{Instant, timeout, timeout_at};

use super::signals::{FORWARDED, catch};

const ASKING_INTERVAL: Duration = Duration::from_millis(50);
/// No lock is safe for longer.
const LONGEST_TIME: Duration = Duration::from_secs(60);
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Guard {
    process: Child,
    questions: ChildStdout,
    answers: ChildStdin,
    /// The command's, once it has begun.
    group: Option<Pid>,
}

/// An upgrade may have replaced the file while this process waited for its lock.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// A group whose leader is outside this PID namespace has the id 0, which rustix's calls do not allow for.
fn group_of(process: Pid) -> Option<Pid> {
    let process = nix::unistd::Pid::from_raw(process.as_raw_pid());
    Pid::from_raw(nix::unistd::getpgid(Some(process)).ok()?.as_raw())
}

/// Whether this process's group is the terminal's foreground.
fn has_terminal(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal).is_ok_and(|foreground| group_of(getpid()) == Some(foreground))
}

impl Guard {
    /// Returns once the guard knows its first deadline.
    pub(super) async fn start(lock: &Lock) -> Result<Self> {
        let mut command = Command::new(own_program()?);
        command.arg0("muster").arg("lock-guard").process_group(0);
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = process.context("cannot start the lock's guard")?;
        let pipes = process.stdout.take().zip(process.stdin.take());
        let (questions, answers) = pipes.context("the lock's guard has no pipes")?;
        let mut guard = Self { process, questions, answers, group: None };
        guard.answer(lock).await.context("the lock's guard has ended at once")?;
        Ok(guard)
    }

    /// `command` leads its group, and has not been waited for.
    pub(super) async fn watch_over(&mut self, command: &Child, lock: &Lock) -> Result<()> {
        let id = command.id().context("the command has no id")?.try_into()?;
        self.group = Pid::from_raw(id);
        self.answers.write_i32(id).await.context("the lock's guard has ended")?;
        // The guard asks again once it has joined the group.
        self.answer(lock).await.context("the lock's guard has ended")?;
        // Only the group in the foreground may read the terminal. In a pipeline, another command may need it.
        let is_interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
        if let Some(group) = self.group.filter(|_| is_interactive && has_terminal(io::stdin())) {
            tcsetpgrp(io::stdin(), group)?;
            self.signal(Signal::CONT);
        }
        Ok(())
    }

    /// A command that has been stopped, as by touching the terminal from the background, gets it too.
    pub(super) fn signal(&self, signal: Signal) {
        for signal in [signal, Signal::CONT] {
            let _ = self.group.map(|group| kill_process_group(group, signal));
        }
    }

    /// Answers one question. It is cancel safe, since the pipe always has room for the answer.
    pub(super) async fn answer(&mut self, lock: &Lock) -> io::Result<()> {
        self.questions.read_u8().await?;
        let left = lock.safe_until().saturating_duration_since(Instant::now());
        self.answers.write_u64(left.as_millis() as u64).await
    }

    /// Kills whatever is left of the group. Returns false if some of it belongs to another user, and so goes on.
    pub(super) async fn finish(self, command: Option<Child>) -> bool {
        let Self { mut process, mut questions, answers, group } = self;
        drop(answers);
        // The guard gives the terminal back first. Its output closes when it has ended.
        let _ = timeout(EXIT_PATIENCE, questions.read_to_end(&mut Vec::new())).await;
        let _ = group.map(|group| kill_process_group(group, Signal::KILL));
        let _ = process.kill().await;
        if let Some(mut command) = command {
            let _ = command.kill().await;
        }
        group.is_none_or(|group| test_kill_process_group(group) != Err(Errno::PERM))
    }
}

/// The guard's own program.
pub(crate) async fn run() -> Result<()> {
    let is_by_muster = group_of(getpid()) == Some(getpid()) && !io::stdin().is_terminal();
    anyhow::ensure!(is_by_muster, "only `muster lock` runs this");
    let parents_group = getppid().and_then(group_of);
    // What is sent to the group is meant for the command.
    let _caught = catch(FORWARDED.into_iter().chain([Signal::TTIN, Signal::TTOU]))?;
    let mut suspensions = catch([Signal::TSTP])?;
    // The shell waits for `muster lock`, and so could never resume the command.
    let resuming = async {
        while suspensions.next().await.is_some() {
            let _ = kill_current_process_group(Signal::CONT);
        }
        std::future::pending().await
    };
    tokio::select! {
        _ = outlast_lock() => {}
        () = resuming => {}
    }
    if let Ok(terminal) = std::fs::File::open("/dev/tty")
        && has_terminal(&terminal)
        && let Some(parents_group) = parents_group
    {
        let _ = tcsetpgrp(&terminal, parents_group);
    }
    Ok(kill_current_process_group(Signal::KILL)?)
}

/// Returns when the lock is no longer known to be safe.
async fn outlast_lock() -> io::Result<()> {
    let mut answers = Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let mut questions = Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?;
    let mut deadline = ask(&mut questions, &mut answers).await?;
    let group = Pid::from_raw(answers.read_i32().await?.max(0));
    setpgid(None, group)?;
    loop {
        deadline = timeout_at(deadline, ask(&mut questions, &mut answers)).await??;
        // No answer comes unasked, so this read ends only when the pipe closes.
        let pause = timeout(ASKING_INTERVAL, answers.read_u8());
        if timeout_at(deadline, pause).await?.is_ok() {
            return Ok(());
        }
    }
}

/// Returns until when the lock is safe.
async fn ask(questions: &mut Sender, answers: &mut Receiver) -> io::Result<Instant> {
    let asked_at = Instant::now();
    questions.write_u8(b'?').await?;
    Ok(asked_at + Duration::from_millis(answers.read_u64().await?).min(LONGEST_TIME))
}
