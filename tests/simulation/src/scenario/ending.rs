//! After the last fault: the fleet must settle, and all that it has said must add up.

use std::collections::BTreeSet;
use std::time::Duration;

use muster_client::{Client, Error, Instance, ModuleState, NodeStatus, query};
use muster_harness::history::{Ask, Outcome, checks};
use tokio::time::{Instant, sleep};

use super::agents::{MODULE, SERVICES};
use super::fleet::Fleet;
use super::roles::Role;
use super::workload::perform;
use super::{lockers, resolvers, tenants};

/// How long each step towards a settled fleet may take.
const PATIENCE: Duration = Duration::from_secs(45);

/// Waits for the fleet to settle, and reads all that it then holds.
pub(super) async fn settle(fleet: &Fleet) -> Result<(), String> {
    eventually(async || every_member_runs(fleet)).await?;
    fleet.ending.cancel();
    eventually(async || clients_are_done(fleet)).await?;
    for site in 0..fleet.regions.len() {
        let client = fleet.client_of_region(site);
        eventually(async || every_member_is_healthy(fleet, site).await).await?;
        eventually(async || resolvers::are_current(fleet, site, &client).await).await?;
        eventually(async || {
            end_drains(&client).await.map_err(failed)?;
            agents_are_registered(fleet, site, &client).await
        })
        .await?;
        eventually(async || resolvers::are_current(fleet, site, &client).await).await?;
        eventually(async || tenants::are_current(fleet, site, &client).await).await?;
        eventually(async || lockers::all_have_let_go(fleet, site, &client).await).await?;
        read_every_register(fleet, site, &client).await?;
        eventually(async || digests_are_equal(fleet, site).await).await?;
    }
    let numbers = eventually(async || numbers_of_all_regions(fleet).await).await?;
    fleet.last_numbers.replace(numbers);
    Ok(())
}

/// Call this once the fleet has settled. It may take long in real time.
pub(super) fn check_histories(fleet: &Fleet) -> Result<(), String> {
    let mut all_calls = Vec::new();
    for region in &fleet.regions {
        let calls = region.history.calls();
        checks::registers_are_linearizable(&calls)?;
        checks::an_index_names_one_answer(&calls)?;
        all_calls.extend(calls);
    }
    checks::numbers_are_sound(&all_calls, &fleet.last_numbers.borrow())
}

/// Fails with the last reason that `condition` gave.
pub(super) async fn eventually<T>(
    mut condition: impl AsyncFnMut() -> Result<T, String>,
) -> Result<T, String> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match condition().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(200)).await,
            result => return result.map_err(|cause| format!("long after the last fault, {cause}")),
        }
    }
}

pub(super) fn failed(error: Error) -> String {
    format!("a call fails: {error}")
}

fn every_member_runs(fleet: &Fleet) -> Result<(), String> {
    for server in &fleet.servers {
        match server.role.get() {
            Role::Spare => {}
            Role::Voter if server.is_healthy(0) && !server.may_be_damaged.get() => {}
            role => return Err(format!("{} is no healthy voter, but {role:?}", server.host.name)),
        }
    }
    Ok(())
}

/// A healthy server says that it votes, and that the cluster has its present address on record.
async fn every_member_is_healthy(fleet: &Fleet, site: usize) -> Result<(), String> {
    for server in fleet.members_of(site) {
        let name = &server.host.name;
        let client = fleet.client_of_server(server).with_timeout(Duration::ZERO);
        let health = client.check_health().await;
        let members =
            health.map_err(|error| format!("{name} is not healthy: {error}"))?.rpc_addresses;
        if members.len() != fleet.members_of(site).count() {
            return Err(format!("{name} counts the members {members:?}"));
        }
    }
    Ok(())
}

fn clients_are_done(fleet: &Fleet) -> Result<(), String> {
    if let Some(watcher) = fleet.watchers.borrow().iter().find(|watcher| !watcher.is_settled()) {
        return Err(format!("a watcher has not seen the last change of {}", watcher.service));
    }
    if fleet.busy_clients.get() > 0 {
        return Err("a client's call has not returned".into());
    }
    Ok(())
}

async fn end_drains(client: &Client) -> Result<(), Error> {
    let all = client.read(query::Instances::in_namespace("*").including_critical()).await?.value;
    for row in all.into_iter().filter(|row| row.drained) {
        client.end_instance_drain(&row.namespace, &row.id).await?;
    }
    Ok(())
}

async fn agents_are_registered(fleet: &Fleet, site: usize, client: &Client) -> Result<(), String> {
    for agent in fleet.agents.iter().filter(|agent| agent.host.site == site) {
        let id = agent.node_id.borrow().clone();
        let node = client.read(query::Node::with_id(&id)).await.map_err(failed)?.value;
        let passing = query::Instances::in_namespace("*").of_node(&id);
        let passing = client.read(passing).await.map_err(failed)?.value;
        let (of_module, passing): (Vec<_>, Vec<_>) =
            passing.into_iter().partition(|row| row.service_name == MODULE);
        let passing = passing.iter().filter(|row| row.service_name != tenants::SERVICE).count();
        let status = node.map(|node| node.status());
        if status != Some(NodeStatus::Ready) || passing != SERVICES {
            return Err(format!("{} is {status:?}, with {passing} instances", agent.host.name));
        }
        let followed = module_is_followed(client, &id, &of_module).await;
        followed.map_err(|cause| format!("on {}, {cause}", agent.host.name))?;
    }
    Ok(())
}

/// The node has the instance of the module's newest revision and has reported that, if it is assigned.
async fn module_is_followed(
    client: &Client,
    node_id: &str,
    rows: &[Instance],
) -> Result<(), String> {
    let assignment = client.read(query::Assignments::all().of_node(node_id)).await;
    let Some(assignment) = assignment.map_err(failed)?.value.pop() else {
        return rows.is_empty().then_some(()).ok_or("an instance outlasts its module".into());
    };
    let module = client.read(query::Module::named(MODULE)).await.map_err(failed)?.value;
    let module = module.ok_or("the module is gone")?;
    let status = assignment.status.unwrap_or_default();
    if status.revision != module.revision || status.state() == ModuleState::Starting {
        return Err(format!("revision {} of the module has {status:?}", module.revision));
    }
    match rows {
        [row] if module.manifest.contains(&format!("\"port\":{}", row.port)) => Ok(()),
        _ => Err(format!("the module has the instances {rows:?}")),
    }
}

/// A write that was acknowledged and then lost shows only if something reads after it.
async fn read_every_register(fleet: &Fleet, site: usize, client: &Client) -> Result<(), String> {
    let calls = fleet.regions[site].history.calls();
    let registers: BTreeSet<u64> = calls.iter().filter_map(|call| call.ask.register()).collect();
    for register in registers {
        let outcome = perform(fleet, &fleet.operator, site, client, Ask::Get { register }).await;
        if !matches!(outcome, Outcome::Read { .. }) {
            return Err(format!("register {register} cannot be read after the last fault"));
        }
    }
    Ok(())
}

/// Succeeds once all members have been seen at one index. A difference there is a violation at once.
async fn digests_are_equal(fleet: &Fleet, site: usize) -> Result<(), String> {
    let release = env!("CARGO_PKG_VERSION").parse().unwrap();
    let clients: Vec<Client> =
        fleet.members_of(site).map(|server| fleet.client_of_server(server).stale()).collect();
    let mut states = BTreeSet::new();
    for backup in futures::future::join_all(clients.iter().map(download_backup)).await {
        let summary = muster_server::backup::inspect(&backup.map_err(failed)?[..], &release);
        let summary = summary.map_err(|error| format!("a backup is unreadable: {error}"))?;
        states.insert((summary.index, summary.digest));
    }
    let indexes: BTreeSet<u64> = states.iter().map(|(index, _)| *index).collect();
    if states.len() > indexes.len() {
        fleet.timeline().violation("two servers have different digests at one index");
    }
    if indexes.len() > 1 {
        return Err(format!("the servers stand at the indexes {indexes:?}"));
    }
    Ok(())
}

pub(super) async fn download_backup(client: &Client) -> Result<Vec<u8>, Error> {
    let mut download = client.save_backup().await?;
    let mut file = Vec::new();
    while let Some(piece) = download.next().await? {
        file.extend(piece);
    }
    Ok(file)
}

/// Every name and its number, by number.
async fn numbers_of_all_regions(fleet: &Fleet) -> Result<Vec<(String, u32)>, String> {
    let mut lists = BTreeSet::new();
    for site in 0..fleet.regions.len() {
        let answer = fleet.client_of_region(site).read(query::Identities::all()).await;
        let identities = answer.map_err(failed)?.value.into_iter();
        lists.insert(identities.map(|identity| (identity.name, identity.uid)).collect());
    }
    lists
        .pop_first()
        .filter(|_| lists.is_empty())
        .ok_or("the regions have different numbers".into())
}
