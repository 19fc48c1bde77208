//! The state machine that the application supplies.

use std::io::{self, BufRead, Write};

use bytes::Bytes;

/// A state fixed at one moment, which writes itself out while newer commands are applied.
pub type Frozen = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + Send + Sync>;

/// A state fixed at one moment, which hashes itself while newer commands are applied.
pub type Digester = Box<dyn FnOnce() -> Vec<u8> + Send>;

/// A deterministic state machine. Its methods are never called concurrently.
///
/// Any error stops the replica. One of kind `Unsupported` says that the input is sound but too
/// new, and is reported as it stands and not as damage.
pub trait Machine: Send + Sync + 'static {
    /// Applies committed commands in order and returns one outcome for each.
    fn apply(&self, commands: &[Bytes]) -> io::Result<Vec<Bytes>>;

    /// Must be quick: writes wait for it.
    fn freeze(&self) -> Frozen;

    /// Must be quick too. Servers that have applied the same entries must get the same digest,
    /// whatever their releases.
    fn digester(&self) -> Digester;

    /// Replaces the state with what a [`Frozen`] wrote. It must read to the end before it shows
    /// anything, since damage surfaces as a read error.
    fn restore(&self, snapshot: &mut dyn BufRead) -> io::Result<()>;

    /// The newest format of the data directory that the state allows. Must be quick.
    fn format(&self) -> Format {
        Format::V1
    }
}

/// The layout of a data directory. Every directory starts with the first, because its server
/// may be joining a cluster that can still go back to an earlier release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// sled and the journal are durable, beside the write-ahead log.
    V1 = 1,
    /// Only the write-ahead log is durable.
    V2 = 2,
}
