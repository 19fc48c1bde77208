//! What an operator does to a running cluster.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use muster_client::{
    AssignmentSpec, Instance, ModuleSpec, NodeStatus, PoolSpec, Reason, SessionSpec, query,
};
use muster_harness::history::{Ask, Outcome};
use muster_platform::Open;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use tokio::time::sleep;

use super::Strike;
use crate::scenario::agents::MODULE;
use crate::scenario::ending::download_backup;
use crate::scenario::lockers;
use crate::scenario::roles::{Role, can_bear};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn join(mut strike: Strike<'_>) {
    let fleet = strike.fleet;
    let site = strike.site();
    // A server that does not expect to found the cluster would keep the founders from founding it.
    let is_formed = fleet.servers_of(site).any(|server| server.role.get() == Role::Voter);
    let spares = fleet.servers_of(site).filter(|server| server.role.get() == Role::Spare);
    let Some(spare) = spares.choose(&mut strike.random).filter(|_| is_formed) else { return };
    // The cluster version may rise as soon as the last member that holds it back has gone.
    spare.is_held_at_0_1.set(false);
    spare.role.set(Role::Joining);
    strike.begin(&spare.host.name);
}

pub(super) async fn remove(strike: Strike<'_>) {
    let victim = &strike.victim;
    let is_sound = victim.role.get() == Role::Voter && !victim.may_be_damaged.get();
    if !is_sound || !can_bear(strike.fleet, strike.site(), 0, 1) {
        return;
    }
    victim.role.set(Role::Leaving);
    strike.begin(strike.victim_name());
    let id = victim.id.borrow().clone();
    let client = strike.fleet.client_of_region(strike.site());
    while client.remove_server(&id).await.is_err_and(|error| error.reason() != Reason::NotFound) {
        sleep(RETRY_PAUSE).await;
    }
    // The server is left running for a while, in which it must not disturb the others.
    sleep(strike.duration).await;
    strike.fleet.timeline().note("operator", format_args!("wipes {}", strike.victim_name()));
    victim.wipe(Role::Spare);
}

pub(super) async fn hand_over(mut strike: Strike<'_>) {
    let id = strike.victim.id.borrow().clone();
    let successor = strike.random.random::<bool>().then_some(&*id);
    strike.begin(format_args!("to {}", successor.map_or("any", |_| strike.victim_name())));
    let client = strike.fleet.client_of_region(strike.site()).with_timeout(Duration::ZERO);
    let _ = client.transfer_leadership(successor).await;
}

/// Saves a backup, and later restores it. A region has one restore, since the model of a register
/// remembers one backup.
pub(super) async fn restore(strike: Strike<'_>) {
    let fleet = strike.fleet;
    let region = &fleet.regions[strike.site()];
    let client = fleet.client_of_region(strike.site());
    let began = region.history.now();
    let Ok(backup) = download_backup(&client).await else { return };
    if region.has_been_restored.replace(true) {
        return;
    }
    region.history.record(began, Ask::Save, Outcome::Done);
    let path = PathBuf::from(format!("/{}.backup", region.name));
    let mut file = fleet.operators_platform().disk.open(&path, Open::Create).unwrap();
    file.write_all(&backup).unwrap();
    strike.last(format_args!("{} has saved a backup, and restores it later", region.name)).await;

    for agent in fleet.agents.iter().filter(|agent| agent.host.power_cuts() > 0) {
        agent.may_meet_former_self.set(true);
    }
    let began = region.history.now();
    let outcome = match client.restore_backup(&path, |_| ()).await {
        Ok(_) => Outcome::Done,
        Err(error) => Outcome::of_failure(&error).unwrap_or_else(|| {
            fleet.timeline().violation(format!("a restore was refused: {error}"));
            Outcome::Unknown
        }),
    };
    fleet.timeline().note("operator", format_args!("restored {}: {outcome:?}", region.name));
    region.history.record(began, Ask::Restore, outcome);
}

/// Restarts each server without `--compat-version`, and does not wait for it to be healthy.
pub(super) async fn upgrade(mut strike: Strike<'_>) {
    for server in strike.fleet.members_of(strike.site()) {
        if server.is_held_at_0_1.replace(false) {
            strike.begin(&server.host.name);
            server.stop.borrow().cancel();
            sleep(Duration::from_millis(strike.random.random_range(0..3000))).await;
        }
    }
}

/// The agent must register its node and its services again.
pub(super) async fn delete_node(mut strike: Strike<'_>) {
    let agent = strike.fleet.agents.choose(&mut strike.random).unwrap();
    let id = agent.node_id.borrow().clone();
    strike.begin(&agent.host.name);
    let client = strike.fleet.client_of_region(agent.host.site).with_timeout(Duration::ZERO);
    let _ = client.delete_node(&id).await;
}

/// Whatever befalls the agent, it must not undo the drain. Only the end of the run ends it.
pub(super) async fn drain_instance(mut strike: Strike<'_>) {
    let fleet = strike.fleet;
    let agent = fleet.agents.choose(&mut strike.random).unwrap();
    let client = fleet.client_of_region(agent.host.site).with_timeout(Duration::ZERO);
    let of_node = query::Instances::in_namespace("*").of_node(agent.node_id.borrow().clone());
    let rows =
        async || client.read(of_node.clone().including_critical()).await.map(|all| all.value);
    let Ok(before) = rows().await else { return };
    let owned = before.iter().filter(|row| !row.node_id.is_empty());
    let Some(row) = owned.choose(&mut strike.random) else { return };
    strike.begin(&row.id);
    let Ok(index) = client.drain_instance(&row.namespace, &row.id, "repair").await else { return };
    sleep(strike.duration).await;
    // An instance that was made after the drain has had its node deleted meanwhile.
    let is_undone = |now: &Instance| now.id == row.id && now.create_index <= index && !now.drained;
    if rows().await.is_ok_and(|all| all.iter().any(is_undone))
        && !fleet.regions[agent.host.site].has_been_restored.get()
    {
        fleet.timeline().violation(format!("the drain of {} was undone", row.id));
    }
}

/// Ends the holder's session, or deletes its key. The lock delay must keep the next holder back.
pub(super) async fn break_lock(mut strike: Strike<'_>) {
    let client = strike.fleet.client_of_region(strike.site()).with_timeout(Duration::ZERO);
    let held = client.read(query::Key::named(lockers::KEY)).await.ok().and_then(|own| own.value);
    let Some(entry) = held.filter(|entry| !entry.session.is_empty()) else { return };
    strike.begin(format_args!("that of fence {}", entry.fence));
    let _ = match strike.random.random() {
        true => client.destroy_session(&entry.session).await,
        false => client.delete_key(&entry.key).await,
    };
}

/// Makes a session that depends on a node. Whatever befalls the node, the session must not outlast it.
pub(super) async fn bind_session(mut strike: Strike<'_>) {
    let fleet = strike.fleet;
    let agent = fleet.agents.choose(&mut strike.random).unwrap();
    let client = fleet.client_of_region(agent.host.site).with_timeout(Duration::ZERO);
    let spec = SessionSpec::new("bound").node(&agent.host.name);
    let Ok(session) = client.create_session(spec).await else { return };
    strike.last(&agent.host.name).await;
    let Ok(node) = client.read(query::Node::with_id(&session.node_id)).await else { return };
    if node.value.is_none_or(|node| node.status() == NodeStatus::Down)
        && client.renew_session(&session.id).await.is_ok()
    {
        fleet.timeline().violation(format!("a session has outlasted {}", agent.host.name));
    }
}

/// Takes a module through some of its life on one node. Any step may fail, at version 0.1.0 most do.
/// The end of the run checks that the agent has followed whatever came of it.
pub(super) async fn deploy(mut strike: Strike<'_>) {
    let agent = strike.fleet.agents.choose(&mut strike.random).unwrap();
    let id = agent.node_id.borrow().clone();
    strike.begin(&agent.host.name);
    let client = strike.fleet.client_of_region(agent.host.site).with_timeout(Duration::ZERO);
    let port = strike.random.random_range(8000..9000);
    let manifest = format!(
        r#"{{"resources": [{{"id": "app", "type": "container", "image": "i",
            "services": [{{"name": "{MODULE}", "port": {port}}}]}}]}}"#
    );
    let _ = client.put_module(ModuleSpec::new(MODULE, manifest)).await;
    let _ = client.assign_module(AssignmentSpec::new(&id, MODULE)).await;
    sleep(strike.duration).await;
    let _ = match strike.random.random() {
        true => client.restart_module(&id, MODULE).await,
        false => client.unassign_module(&id, MODULE).await,
    };
}

/// Pools of two names take turns with one range, which a restore and a secondary must bear.
pub(super) async fn make_and_delete_pool(mut strike: Strike<'_>) {
    // A secondary at version 0.1.0 keeps a deleted pool, and reports that as a difference.
    if strike.fleet.plan.starts_at_0_1 && strike.fleet.regions.len() > 1 {
        return;
    }
    let name = *["spare-a", "spare-b"].choose(&mut strike.random).unwrap();
    let client = strike.fleet.client_of_region(strike.site()).with_timeout(Duration::ZERO);
    let _ = client.put_pool(PoolSpec::new(name).range(70_000..=70_099)).await;
    strike.last(name).await;
    let _ = client.delete_pool(name).await;
}
