//! Backup files, and making one from a stopped server's data directory.

mod file;
mod recover;

pub(crate) use file::{Header, open, pieces};
pub use file::{Summary, inspect};
pub use recover::{Recovered, recover};
