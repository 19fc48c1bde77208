//! A runtime for callers' requests, apart from the one that runs Raft.
//!
//! A runtime serves its tasks in turn. With thousands of requests ready, a heartbeat that shared
//! their queue would wait longer than an election timeout.

use std::io;

use tokio::runtime::{Builder, Handle};

/// It lasts as long as the process. If it were shut down, a request that returned from blocking
/// work would panic at its next timer.
pub(crate) fn start() -> io::Result<Handle> {
    let runtime = Builder::new_multi_thread().thread_name("callers").enable_all().build()?;
    Ok(Box::leak(Box::new(runtime)).handle().clone())
}
