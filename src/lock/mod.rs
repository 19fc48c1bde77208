//! `muster lock`

mod guard;
mod signals;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use muster_client::{Lock, LockSpec, Reason};
use muster_proto::limits::{LONGEST_LOCK_DELAY, TTL};
use muster_proto::{one_line, parse_duration};
use rustix::process::Signal;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::exit::Code;
use crate::output::remark;
use crate::remote::Remote;
use crate::values::within;
use guard::Guard;
pub(crate) use guard::run as run_guard;
use signals::{FORWARDED, Signals, catch};

/// A lock that is lost is not worth a long wait for the servers.
const RELEASE_AFTER_LOSS: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(
    after_help = "The command finds its fencing number in MUSTER_LOCK_FENCE, and its session in
MUSTER_LOCK_SESSION. The exit code is the command's, or 4 if the lock was not free or was lost.

Example: muster lock jobs/backup -- ./backup.sh --full"
)]
pub(crate) struct Args {
    /// The key to lock
    name: String,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    /// Give up if the lock is not free within this time; 0s tries once [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// The command is stopped once no server has answered for half of this, and a dead holder's lock
    /// passes on after twice this
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = within(*TTL.start()..=LONGEST_LOCK_DELAY))]
    ttl: Duration,
    /// Delete the key afterwards
    #[arg(long)]
    delete_key: bool,
}

pub(crate) async fn run(args: Args, remote: Remote) -> Result<()> {
    if remote.is_json() || remote.has_request_id() {
        return Err(Reason::Invalid.because("lock takes neither --json nor --request-id").into());
    }
    let mut signals = catch(FORWARDED)?;
    let mut interruption = None;
    let give_up = async {
        tokio::select! {
            () = sleep(args.wait.unwrap_or(Duration::MAX)) => {}
            Some(signal) = signals.next() => interruption = Some(signal),
        }
    };
    let lock = remote.client.lock_until(spec(&args), give_up).await;
    if let Some(signal) = interruption {
        return Err(Code::of_signal(signal.as_raw()).into());
    }
    let lock = lock?;

    // If this process were suspended, the guard would kill the command without a warning.
    let _suspensions = catch([Signal::TSTP])?;
    let mut guard = Guard::start(&lock).await?;
    let mut command = None;
    let result = match start(&lock, &args) {
        Ok(child) => supervise(command.insert(child), &lock, &mut guard, &mut signals).await,
        Err(error) => Err(error),
    };
    if !guard.finish(command).await
        && let Err(error) = &result
    {
        // It passes on only after its TTL and its delay, which is all the time that can be given.
        std::mem::forget(lock);
        anyhow::bail!("{error}\nthe command runs as another user, so it could not be stopped");
    }
    match result {
        Ok(status) => {
            if let Err(error) = lock.release().await {
                remark(&format!("warning: the lock passes on only by its TTL: {error}"));
            }
            match (status.code(), status.signal()) {
                (Some(0), _) => Ok(()),
                (Some(code), _) => Err(Code(code as u8).into()),
                (None, signal) => Err(Code::of_signal(signal.unwrap_or_default()).into()),
            }
        }
        Err(error) => {
            let _ = timeout(RELEASE_AFTER_LOSS, lock.release()).await;
            Err(error)
        }
    }
}

fn spec(args: &Args) -> LockSpec {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let holder = one_line(format_args!("{host}, process {}", std::process::id()), 256);
    let spec = LockSpec::new(&args.name).ttl(args.ttl).holder(holder);
    if args.delete_key { spec.deleting_key() } else { spec }
}

fn start(lock: &Lock, args: &Args) -> Result<Child> {
    if Instant::now() >= lock.safe_until() {
        return Err(Reason::Conflict
            .because("the lock was lost before the command could begin")
            .into());
    }
    let mut words = args.command.iter();
    let program = words.next().cloned().unwrap_or_default();
    let mut command = Command::new(&program);
    command.args(words).process_group(0);
    command.env("MUSTER_LOCK_FENCE", lock.fence().to_string());
    command.env("MUSTER_LOCK_SESSION", lock.session());
    let refusal =
        |error| Reason::Invalid.because(format!("cannot run {program:?}: {error}")).into();
    command.spawn().map_err(refusal)
}

async fn supervise(
    child: &mut Child,
    lock: &Lock,
    guard: &mut Guard,
    signals: &mut Signals,
) -> Result<ExitStatus> {
    guard.watch_over(child, lock).await?;
    let cause = loop {
        tokio::select! {
            biased;
            cause = lock.lost() => break cause,
            status = child.wait() => return Ok(status?),
            Some(signal) = signals.next() => guard.signal(signal),
            answered = guard.answer(lock) => if answered.is_err() {
                break Reason::Conflict.because("the lock's guard has ended");
            },
        }
    };
    guard.signal(Signal::TERM);
    let _ = timeout_at(lock.safe_until(), child.wait()).await;
    Err(Reason::Conflict.because(cause.message()).into())
}
