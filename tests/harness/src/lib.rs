//! Clusters of real muster processes on loopback, for tests and benchmarks.
//!
//! Anything unexpected panics. Dropping a cluster kills its servers, and prints the ends of their
//! logs if the thread is panicking.

mod agent;
mod allocators;
mod backend;
mod cluster;
mod consul;
pub mod history;
mod http;
mod network;
mod ports;
mod program;
mod regions;
mod server;

use std::fmt::Debug;
use std::time::Duration;

pub use agent::Host;
pub use allocators::{Allocators, check_gapless, numbers, widen_default_pool};
pub use backend::Backend;
pub use cluster::{Builder, Cluster};
pub use consul::ConsulApi;
pub use http::{Connection, Lines, Reply, Request};
pub use network::{Link, Network};
pub use ports::Ports;
pub use program::Program;
pub use regions::Regions;
pub use rustix::process::Signal;
pub use server::{Server, signal};

/// Far longer than anything should take, even while other tests load the machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `condition` until it gives `Ok`. Panics with its last `Err` after [`PATIENCE`].
pub async fn eventually<T, E: Debug>(
    what: &str,
    mut condition: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        match condition().await {
            Ok(value) => return value,
            Err(last) if tokio::time::Instant::now() > deadline => {
                panic!("never saw {what}: {last:?}")
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

/// For [`eventually`]: `seen` if it passes `test`, and otherwise the reason to go on waiting.
pub fn require<T>(seen: T, test: impl FnOnce(&T) -> bool) -> Result<T, T> {
    if test(&seen) { Ok(seen) } else { Err(seen) }
}

/// A process's resident memory. Reads Linux's `/proc`.
pub fn resident_mib(pid: u32) -> f64 {
    status_mib(pid, "VmRSS:")
}

/// The most resident memory that a process has had.
pub fn peak_mib(pid: u32) -> f64 {
    status_mib(pid, "VmHWM:")
}

fn status_mib(pid: u32, key: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(key)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// The user and system time of a process. Reads Linux's `/proc`, which counts in hundredths.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
    after_name.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}
