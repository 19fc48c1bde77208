//! What the registration loop takes from the machine that it runs on, and a simulator replaces.

use std::ffi::CStr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;
use std::{fs, io};

use muster_platform::Platform;

pub trait Machine {
    fn platform(&self) -> Platform;

    /// Names this run of the machine with this data directory, of which `lock_file` is a part. It is
    /// the same after a restart of the agent, and differs in a copy of the directory or the machine.
    fn session(&self, lock_file: &Path) -> io::Result<String>;

    fn names(&self) -> SystemNames;
}

/// What `uname` says.
pub struct SystemNames {
    pub host: String,
    pub kernel: String,
    pub release: String,
}

pub(crate) struct ThisMachine;

impl Machine for ThisMachine {
    fn platform(&self) -> Platform {
        Platform::system()
    }

    /// A copied file has another inode or birth time, and a cloned machine another boot id.
    fn session(&self, lock_file: &Path) -> io::Result<String> {
        let file = fs::metadata(lock_file)?;
        let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Ok(format!("{}.{:x}.{:x}", boot.trim(), file.ino(), born.unwrap_or_default().as_nanos()))
    }

    fn names(&self) -> SystemNames {
        let system = rustix::system::uname();
        let text = |name: &CStr| name.to_string_lossy().into_owned();
        SystemNames {
            host: text(system.nodename()),
            kernel: text(system.sysname()),
            release: text(system.release()),
        }
    }
}
