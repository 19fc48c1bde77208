//! A backup from the data directory of one stopped server, for when the majority is lost.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use muster_fsm::log::Command;
use muster_fsm::{Backup, Effects, GetIdentity, ListIdentities, Query, Rights, State};
use muster_platform::{Clock, System};
use muster_proto::Version;
use muster_proto::v1::Identity;
use muster_raft::{Error, Metrics, salvage};

use super::file::{self, Header};
use crate::store::Store;

/// What one server knew.
pub struct Recovered {
    /// Allocations at the end of its log that it did not know to be committed. They are not in the
    /// backup: the cluster may have given those numbers to other names.
    pub unconfirmed: Vec<Identity>,
    cluster_id: u64,
    state: State,
}

pub fn recover(data_dir: &Path, supported: &Version) -> Result<Recovered, Error> {
    let store = Store::new(supported.clone(), Arc::new(System), Metrics::discarded());
    let salvaged = salvage(data_dir, &store)?;
    let state = store.state();
    let mut supposed = State::clone(&state);
    for command in &salvaged.unconfirmed {
        Command::read(command)
            .and_then(|command| supposed.apply(command, supported, &mut Effects::default()))
            .map_err(|e| Error::Refused(e.to_string()))?;
    }
    let mut unconfirmed = ListIdentities.answer(&supposed, &Rights::UNCHECKED);
    unconfirmed.retain(|identity| {
        GetIdentity { name: identity.name.clone() }.answer(&state, &Rights::UNCHECKED).is_none()
    });
    Ok(Recovered {
        unconfirmed,
        cluster_id: salvaged.cluster_id,
        state: Backup.answer(&state, &Rights::UNCHECKED),
    })
}

impl Recovered {
    pub fn write_backup(&self, output: impl Write) -> io::Result<()> {
        let made_unix_seconds = System.unix_time().as_secs();
        let header = Header { cluster_id: self.cluster_id, made_unix_seconds, is_recovered: true };
        file::write(output, &header, &self.state)
    }
}
