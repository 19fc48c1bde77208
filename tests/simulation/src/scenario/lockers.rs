//! Clients that take turns with one lock in each region.
//!
//! A holder counts as one for as long as the client library says that it safely may.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use muster_client::{Client, Lock, LockSpec, Reason, query};
use muster_harness::history::Outcome;
use rand::RngExt;
use tokio::time::{sleep, sleep_until};

use super::ending::failed;
use super::fleet::Fleet;
use super::plan::pick;
use crate::machine::Host;

pub(super) const KEY: &str = "lock";

#[derive(Default)]
pub(super) struct Grants {
    holder: RefCell<Option<String>>,
    last_fence: Cell<u64>,
}

pub(super) async fn keep_locking(fleet: Rc<Fleet>, host: Arc<Host>, client: Client) {
    let mut random = fleet.plan.random(("locker", host.id));
    while !fleet.ending.is_cancelled() {
        fleet.rest(random.random_range(0..2000)).await;
        if !fleet.may_have_keys(host.site) {
            continue;
        }
        let mut spec = LockSpec::new(KEY).ttl(Duration::from_secs(pick(&mut random, [3, 8])));
        if random.random() {
            spec = spec.deleting_key();
        }
        match client.lock_until(spec, fleet.ending.cancelled()).await {
            Ok(lock) => {
                hold(&fleet, &host, host.site, lock, pick(&mut random, [10, 1000, 10_000])).await
            }
            Err(error) if Outcome::of_failure(&error).is_some() => {}
            Err(error) if matches!(error.reason(), Reason::VersionGate | Reason::Conflict) => {}
            Err(error) => fleet.timeline().violation(format!("a lock was refused: {error}")),
        }
    }
}

async fn hold(fleet: &Fleet, host: &Host, site: usize, lock: Lock, span_ms: u64) {
    let grants = &fleet.regions[site].grants;
    let timeline = fleet.timeline();
    let fence = lock.fence();
    timeline.count("Locks: granted");
    fleet.note_call(host, format_args!("holds the lock, with fence {fence}"));
    if let Some(other) = grants.holder.replace(Some(host.name.clone())) {
        timeline.violation(format!("{} was granted the lock that {other} holds", host.name));
    }
    let last = grants.last_fence.replace(fence);
    if fence <= last {
        timeline.violation(format!("the fencing number {fence} follows {last}"));
    }
    tokio::select! {
        biased;
        cause = lock.lost() => {
            timeline.count("Locks: lost");
            fleet.note_call(host, format_args!("{cause}"));
            sleep_until(lock.safe_until()).await;
            grants.holder.take();
            // As if the holder had died, so that only the servers can free the lock.
            sleep(Duration::from_millis(span_ms)).await;
        }
        () = fleet.rest(span_ms) => drop(grants.holder.take()),
    }
    fleet.note_call(host, format_args!("lets go of the lock"));
    let _ = lock.release().await;
}

/// Every session has been destroyed or has run out, and no lock delay is stuck.
pub(super) async fn all_have_let_go(
    fleet: &Fleet,
    site: usize,
    client: &Client,
) -> Result<(), String> {
    if fleet.regions[site].grants.last_fence.get() == 0 {
        return Ok(());
    }
    let sessions = client.read(query::Sessions::all()).await.map_err(failed)?.value;
    if let Some(session) = sessions.iter().find(|session| session.ttl_ms > 0) {
        return Err(format!("a session outlasts its TTL: {session:?}"));
    }
    let lock = client.lock_until(LockSpec::new(KEY), async {}).await.map_err(failed)?;
    hold(fleet, &fleet.operator, site, lock, 0).await;
    Ok(())
}
