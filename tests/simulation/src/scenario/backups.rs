//! The backups that servers save by themselves.

use std::path::Path;

use muster_server::backup::{Schedule, inspect};

use super::fleet::Fleet;
use super::server::Server;
use crate::machine::BACKUP_DIR;

const KEPT: usize = 2;

pub(super) fn schedule(fleet: &Fleet) -> Option<Schedule> {
    fleet.plan.backup_every.map(|every| Schedule { dir: BACKUP_DIR.into(), every, keep: KEPT })
}

/// However the server's last run has ended, every file that is named as a backup is whole, and the
/// server has kept one if it had saved one.
pub(super) fn check_at_start(fleet: &Fleet, server: &Server) {
    let name = &server.host.name;
    let mut files = server.host.read_files(Path::new(BACKUP_DIR));
    files.retain(|(path, _)| path.extension().is_some_and(|ending| ending == "backup"));
    if files.is_empty() && server.has_saved_backup.get() {
        fleet.timeline().violation(format!("{name} has lost all of its backups"));
    }
    for (path, bytes) in files {
        if let Err(error) = inspect(&bytes[..], &env!("CARGO_PKG_VERSION").parse().unwrap()) {
            fleet.timeline().violation(format!("on {name}, {}: {error}", path.display()));
        }
    }
}
