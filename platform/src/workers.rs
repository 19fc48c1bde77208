use std::io;

use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// Places for work that would hold up the async tasks around it.
pub trait Workers: Send + Sync {
    /// Runs `work` to its end on a thread that may block.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);

    /// Calls `work` once, on this thread, while the other tasks of this thread go on elsewhere.
    fn block_in_place(&self, work: &mut dyn FnMut());

    /// Runs `task` to its end on a thread of its own. It may block and use timers, but no sockets.
    fn spawn_thread(&self, name: &str, task: BoxFuture<'static, ()>) -> io::Result<()>;

    /// Starts a runtime whose tasks never wait behind those of the current runtime.
    fn start_runtime(&self, name: &str) -> io::Result<Handle>;
}

impl dyn Workers {
    /// Runs `work` on a thread that may block. The work goes on even if the caller stops waiting.
    /// This fails only if the work panics or the runtime is shutting down.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.spawn_blocking(Box::new(move || {
            let _ = sender.send(work());
        }));
        receiver.await.map_err(|_| io::Error::other("a background task has ended early"))
    }

    /// As [`Self::run`], for work that can itself fail with an I/O error.
    pub async fn run_io<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.run(work).await?
    }

    /// As [`Workers::block_in_place`], for work that has a result.
    pub fn run_in_place<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut work = Some(work);
        let mut result = None;
        self.block_in_place(&mut || result = work.take().map(|work| work()));
        result.unwrap_or_else(|| unreachable!("block_in_place calls its work exactly once"))
    }
}
