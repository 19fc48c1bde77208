//! A host's clock, randomness and threads, as muster's platform asks for them.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use muster_platform::{Clock, Platform, Random, Workers};
use muster_raft::Environment;
use rand::RngExt;
use tokio::runtime::Handle;

use super::disk::{HostDisk, open_store};
use super::host::Host;
use super::network::{HostNetwork, Network};

pub(super) fn environment(host: &Arc<Host>, network: &Network) -> Environment {
    let platform = Platform {
        clock: host.clone(),
        random: host.clone(),
        network: Arc::new(HostNetwork { network: network.clone(), host: host.clone() }),
        disk: Arc::new(HostDisk(host.clone())),
        workers: Arc::new(Threads(host.clone())),
    };
    let disk = HostDisk(host.clone());
    Environment { platform, open_store: Arc::new(move |path| open_store(&disk, path)) }
}

impl Clock for Host {
    fn unix_time(&self) -> Duration {
        Host::unix_time(self)
    }
}

impl Random for Host {
    fn fill(&self, bytes: &mut [u8]) {
        self.random.lock().fill(bytes);
    }
}

/// A thread is a task that waits for the disk, and then works up to its next `await` in no time.
struct Threads(Arc<Host>);

impl Workers for Threads {
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let host = self.0.clone();
        tokio::spawn(async move {
            host.wait_for_disk().await;
            work();
        });
    }

    fn block_in_place(&self, work: &mut dyn FnMut()) {
        work();
    }

    fn spawn_thread(&self, _name: &str, mut task: BoxFuture<'static, ()>) -> io::Result<()> {
        let host = self.0.clone();
        tokio::spawn(async move {
            loop {
                host.wait_for_disk().await;
                if futures::poll!(&mut task).is_ready() {
                    return;
                }
                woken().await;
            }
        });
        Ok(())
    }

    fn start_runtime(&self, _name: &str) -> io::Result<Handle> {
        Ok(Handle::current())
    }
}

/// Resolves when the task is next woken, by whatever it has polled before.
async fn woken() {
    let mut has_slept = false;
    poll_fn(
        |_| {
            if std::mem::replace(&mut has_slept, true) { Poll::Ready(()) } else { Poll::Pending }
        },
    )
    .await;
}
