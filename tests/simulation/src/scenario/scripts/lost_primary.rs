//! A primary region is lost twice, and each time replaced from one old backup.
//!
//! This loses acknowledged writes, as it must, so it plays before the clients start. The numbers that it
//! takes are part of the history all the same.

use std::io::Write;
use std::path::Path;

use muster_client::{Client, Import, NamespaceSpec, Reason, query};
use muster_harness::history::{Ask, Outcome};
use muster_platform::Open;

use super::all_vote;
use crate::scenario::ending::{download_backup, eventually, failed};
use crate::scenario::fleet::Fleet;
use crate::scenario::log_reader;
use crate::scenario::roles::Role;
use crate::scenario::workload::perform;

const EAST: usize = 0;
const WEST: usize = 1;
const BACKUP: &str = "/old.backup";

pub(super) async fn play(fleet: &Fleet) -> Result<(), String> {
    all_vote(fleet, EAST).await;
    all_vote(fleet, WEST).await;
    let (east, west) = (fleet.client_of_region(EAST), fleet.client_of_region(WEST));
    take_number(fleet, &west, "retired").await?;
    let backup = download_backup(&east).await.map_err(failed)?;
    let mut file = fleet.operators_platform().disk.open(Path::new(BACKUP), Open::Create).unwrap();
    file.write_all(&backup).unwrap();
    let late_uid = take_number(fleet, &west, "late").await?;
    west.retire_identity("retired").await.map_err(failed)?;

    fleet.regions_may_differ.set(true);
    for replacement in ["first", "second"] {
        replace_primary(fleet, &east).await?;
        east.put_namespace(NamespaceSpec::new(replacement)).await.map_err(failed)?;
        eventually(async || has_namespace(&west, replacement).await).await?;
        eventually(async || reports(&west, "\"retired\" is retired here").await).await?;
        eventually(async || awaits(&east, late_uid).await).await?;
    }

    // An operator who resumes before the import still cannot give the late number away.
    east.resume_pool("default", late_uid).await.map_err(failed)?;
    match east.ensure_identity("early").await {
        Err(error) if error.reason() == Reason::PoolFenced => {}
        answer => return Err(format!("a pool that awaits a number answers {answer:?}")),
    }
    let passwd = format!("mesh-late:x:{late_uid}:{late_uid}::/:/bin/false");
    let import = Import::from_passwd([("west", passwd)]).map_err(failed)?;
    east.import_identities(import).await.map_err(failed)?;
    east.retire_identity("retired").await.map_err(failed)?;
    eventually(async || reports(&west, "").await).await?;
    log_reader::read_new_lines(fleet);
    fleet.regions_may_differ.set(false);
    Ok(())
}

async fn take_number(fleet: &Fleet, west: &Client, name: &str) -> Result<u32, String> {
    match perform(fleet, &fleet.operator, WEST, west, Ask::Ensure { name: name.into() }).await {
        Outcome::Number { uid, .. } => Ok(uid),
        outcome => Err(format!("{name} has got no number: {outcome:?}")),
    }
}

async fn replace_primary(fleet: &Fleet, east: &Client) -> Result<(), String> {
    fleet.timeline().note("fault", "the primary is lost, and a new cluster awaits its backup");
    for server in fleet.members_of(EAST) {
        server.wipe(Role::Joining);
        server.founds_replacement.set(true);
    }
    east.restore_backup(Path::new(BACKUP), |_| ()).await.map_err(failed)?;
    all_vote(fleet, EAST).await;
    Ok(())
}

async fn has_namespace(west: &Client, name: &str) -> Result<(), String> {
    let namespace = west.read(query::Namespace::named(name)).await.map_err(failed)?.value;
    namespace.map(drop).ok_or(format!("the secondary does not follow the {name} replacement"))
}

/// Without `words`, the secondary must report nothing.
async fn reports(west: &Client, words: &str) -> Result<(), String> {
    let report = west.status().await.map_err(failed)?.regions.remove(WEST).last_error;
    if report.contains(words) && words.is_empty() == report.is_empty() {
        return Ok(());
    }
    Err(format!("the secondary reports {report:?}, and not {words:?}"))
}

async fn awaits(east: &Client, uid: u32) -> Result<(), String> {
    let pools = east.read(query::Pools::all()).await.map_err(failed)?.value;
    if pools.iter().any(|pool| pool.awaited_uids == [uid]) {
        return Ok(());
    }
    Err(format!("no pool of the primary awaits {uid}"))
}
