//! Backup files, the directory of scheduled ones, and making one from a stopped server's data directory.

mod directory;
mod file;
mod recover;

pub(crate) use directory::Directory;
pub use directory::Schedule;
pub(crate) use file::{Header, open, pieces};
pub use file::{Summary, inspect};
pub use recover::{Recovered, recover};
