//! The five interfaces through which the server and the client library reach the machine.
//!
//! Code that keeps to them can run on a simulated machine, several servers to a process.
//! `clippy.toml` bans the direct calls. Timers, monotonic time and async tasks are not here: they
//! are tokio's, and a simulator controls them by owning the runtime.

mod clock;
mod disk;
mod named_channel;
mod network;
mod random;
mod sockets;
mod system;
mod workers;

use std::sync::Arc;

pub use clock::Clock;
pub use disk::{AsyncFile, Disk, File, Open, OpenFile};
pub use named_channel::{NamedChannel, Turn};
pub use network::{Network, channel, with_pings};
pub use random::Random;
pub use sockets::{ByteStream, Connection, DatagramSocket, Listener, Route};
pub use system::System;
pub use workers::Workers;

/// One machine. Clones share it.
#[derive(Clone)]
pub struct Platform {
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
    pub network: Arc<dyn Network>,
    pub disk: Arc<dyn Disk>,
    pub workers: Arc<dyn Workers>,
}

impl Platform {
    /// The machine that this process runs on.
    pub fn system() -> Self {
        Self {
            clock: Arc::new(System),
            random: Arc::new(System),
            network: Arc::new(System),
            disk: Arc::new(System),
            workers: Arc::new(System),
        }
    }
}
