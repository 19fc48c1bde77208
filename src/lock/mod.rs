//! `muster lock`

mod guard;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use muster_client::{Lock, LockSpec, Reason};
use muster_proto::limits::{LONGEST_LOCK_DELAY, TTL};
use muster_proto::{one_line, parse_duration};
use rustix::process::Signal;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout, timeout_at};

use crate::exit::Code;
use crate::output::remark;
use crate::remote::Remote;
use crate::values::within;
use guard::Guard;
pub(crate) use guard::run as run_guard;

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

type Signals = stream::SelectAll<stream::BoxStream<'static, Signal>>;

/// The signals that would end this process. They are caught from this call on.
fn catch_signals() -> io::Result<Signals> {
    let catch = |number: Signal| {
        let mut caught = signal(SignalKind::from_raw(number.as_raw()))?;
        Ok(stream::poll_fn(move |context| caught.poll_recv(context)).map(move |()| number).boxed())
    };
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT].into_iter().map(catch).collect()
}

pub(crate) async fn run(args: Args, remote: Remote) -> Result<()> {
    if remote.is_json() || remote.has_request_id() {
        return Err(Reason::Invalid.because("lock takes neither --json nor --request-id").into());
    }
    let mut signals = catch_signals()?;
    let mut interruption = None;
    let give_up = async {
        tokio::select! {
            () = sleep(args.wait.unwrap_or(Duration::MAX)) => {}
            signal = signals.next() => interruption = signal,
        }
    };
    let lock = remote.client.lock_until(spec(&args), give_up).await;
    if let Some(signal) = interruption {
        return Err(Code::of_signal(signal.as_raw()).into());
    }
    let lock = lock?;

    match run_holding(&lock, &args, &mut signals).await {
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

/// When this returns, the command and its whole process group have been ended.
async fn run_holding(lock: &Lock, args: &Args, signals: &mut Signals) -> Result<ExitStatus> {
    let mut guard = Guard::start(lock).await?;
    let result = match start(lock, args, &guard) {
        Ok(mut child) => {
            let result = supervise(&mut child, lock, &mut guard, signals).await;
            // The command may have left its group.
            let _ = child.kill().await;
            result
        }
        Err(error) => Err(error),
    };
    guard.finish().await;
    result
}

fn start(lock: &Lock, args: &Args, guard: &Guard) -> Result<Child> {
    let mut words = args.command.iter();
    let program = words.next().cloned().unwrap_or_default();
    let mut command = Command::new(&program);
    command.args(words).process_group(guard.group());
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
    let cause = loop {
        tokio::select! {
            biased;
            cause = lock.lost() => break cause,
            status = child.wait() => return Ok(status?),
            Some(signal) = signals.next() => guard.signal(signal),
            Err(_) = guard.answer(lock) => break Reason::Conflict.because("the lock's guard has ended"),
        }
    };
    guard.signal(Signal::TERM);
    let _ = timeout_at(lock.safe_until(), child.wait()).await;
    Err(Reason::Conflict.because(format!("{cause}; the command was stopped")).into())
}
