//! A disk that keeps only the promises of POSIX, and a stand-in for sled that keeps fewer.

mod contents;
mod directory;
mod faults;
mod file_system;
mod interface;
mod store;

pub(super) use file_system::FileSystem;
pub(crate) use file_system::Trap;
pub(super) use interface::HostDisk;
pub(super) use store::open_store;

/// No bit flips here, and a server must go on if it cannot write here.
pub(crate) const BACKUP_DIR: &str = "/backups";
