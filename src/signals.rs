use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Resolves on SIGINT or SIGTERM. They are caught from this call on, not from the first poll.
pub(crate) fn stop_requested() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
