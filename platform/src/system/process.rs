//! The clock, the randomness and the threads of this process.

use std::io;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use tokio::runtime::{Builder, Handle};

use crate::{Clock, Random, Workers};

/// Implements every interface with the operating system's own means.
pub struct System;

impl Clock for System {
    fn unix_time(&self) -> Duration {
        SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}

impl Random for System {
    fn fill(&self, bytes: &mut [u8]) {
        rand::fill(bytes);
    }
}

impl Workers for System {
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn block_in_place(&self, work: &mut dyn FnMut()) {
        tokio::task::block_in_place(work);
    }

    fn spawn_thread(&self, name: &str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        // The thread makes the runtime, since dropping one inside another runtime would panic.
        let (started, outcome) = std::sync::mpsc::channel();
        let run = move || match Builder::new_current_thread().enable_time().build() {
            Ok(runtime) => {
                let _ = started.send(Ok(()));
                runtime.block_on(task);
            }
            Err(error) => drop(started.send(Err(error))),
        };
        std::thread::Builder::new().name(name.to_owned()).spawn(run)?;
        outcome.recv().map_err(io::Error::other)?
    }

    /// The runtime lasts as long as the process. If it were shut down, a task that returned from
    /// blocking work would panic at its next timer.
    fn start_runtime(&self, name: &str) -> io::Result<Handle> {
        let runtime = Builder::new_multi_thread().thread_name(name).enable_all().build()?;
        Ok(Box::leak(Box::new(runtime)).handle().clone())
    }
}
