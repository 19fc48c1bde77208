//! A runtime for callers' requests, apart from the one that runs Raft.
//!
//! A runtime serves its tasks in turn. With thousands of requests ready, a heartbeat that shared
//! their queue would wait longer than an election timeout.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

/// Dropping it ends every request.
pub(crate) struct Callers {
    pub(crate) handle: Handle,
    runtime: Option<Runtime>,
}

impl Callers {
    pub(crate) fn start() -> io::Result<Self> {
        let runtime = Builder::new_multi_thread().thread_name("callers").enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Callers {
    fn drop(&mut self) {
        // A plain drop would block, which async code may not.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
