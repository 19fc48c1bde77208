//! The signals that `muster lock` takes in place of its command.

use std::io;

use futures::{StreamExt, stream};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

pub(super) const FORWARDED: [Signal; 6] =
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];

pub(super) type Signals = stream::SelectAll<stream::BoxStream<'static, Signal>>;

/// Catches them from this call on. One that is ignored, as under `nohup`, stays so, for the command too.
pub(super) fn catch(numbers: impl IntoIterator<Item = Signal>) -> io::Result<Signals> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    let catch_one = |number: Signal| {
        let mut caught = signal(SignalKind::from_raw(number.as_raw()))?;
        Ok(stream::poll_fn(move |context| caught.poll_recv(context)).map(move |()| number).boxed())
    };
    numbers
        .into_iter()
        .filter(|number| ignored >> (number.as_raw() - 1) & 1 == 0)
        .map(catch_one)
        .collect()
}
