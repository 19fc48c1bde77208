//! Reading a stopped server's data directory, with no cluster.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::storage::{DataDir, Log, Snapshots};
use crate::types::{Payload, entries_through};
use crate::{Environment, Error, Machine, Metrics};

pub struct Salvage {
    pub cluster_id: u64,
    /// The commands that this server had logged without learning that they were committed. The
    /// cluster may have committed them, or others in their place.
    pub unconfirmed: Vec<Bytes>,
}

/// Replays into `machine` what the server in `data_dir` knew to be committed. Blocks.
pub fn salvage(data_dir: &Path, machine: &dyn Machine) -> Result<Salvage, Error> {
    let no_cluster = || Error::Refused(format!("{} holds no cluster's data", data_dir.display()));
    let environment = Environment::system();
    if !DataDir::exists(data_dir, &environment)? {
        return Err(no_cluster());
    }
    let dir = Arc::new(DataDir::open(data_dir, environment, Metrics::discarded())?);
    let cluster_id = dir.read_server()?.cluster_id.ok_or_else(no_cluster)?;
    if dir.has_diverged() {
        return Err(Error::Refused(format!(
            "the state in {} differed from the majority's; use another server's directory, or \
             delete the file `diverged` in this one if there is no other",
            data_dir.display()
        )));
    }
    let snapshots = Snapshots::new(dir.clone());
    let restored = snapshots.load_into(machine)?.and_then(|meta| meta.last_log_id);
    snapshots.check_covers_purged()?;
    let log = Log::open(dir, restored)?;

    let mut unconfirmed = Vec::new();
    let replayed = log.replay(entries_through(restored), |payload, is_committed| {
        match payload {
            Payload::Normal(batch) if is_committed => {
                machine.apply(&batch.0)?;
            }
            Payload::Normal(batch) => unconfirmed.extend_from_slice(&batch.0),
            Payload::Blank | Payload::Membership(_) => {}
        }
        Ok(())
    });
    replayed.map_err(Error::reading(data_dir))?;
    Ok(Salvage { cluster_id, unconfirmed })
}
