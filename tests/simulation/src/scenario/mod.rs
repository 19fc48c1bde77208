//! One run: a fleet is started, suffers faults under load, heals, and is checked.

mod agents;
mod backups;
mod downs;
mod ending;
mod faults;
mod fleet;
mod liveness;
mod lockers;
mod log_reader;
mod plan;
mod resolvers;
mod roles;
mod scripts;
mod server;
mod tenants;
mod watchers;
mod workload;

use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use muster_raft::Environment;
use rand::RngExt;
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::machine::{Exit, Scheduler, World};
use crate::timeline::{Report, Timeline};
use fleet::Fleet;
use plan::Plan;
pub(crate) use scripts::Script;

/// A run that has not settled by then is stuck. Its faults end within a minute.
const LONGEST_RUN_MS: u64 = 240_000;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) fn run(
    seed: u64,
    script: Option<Script>,
    timeline: Timeline,
    shows_calls: bool,
) -> Report {
    let plan = script.map_or_else(|| Plan::new(seed), |script| script.plan(seed));
    timeline.note("plan", format_args!("seed {seed}: {plan}"));
    timeline.count(format_args!("Cluster: {}", plan.shape));
    let world = World::new(timeline.clone(), plan.random("world").random());
    let fleet = Rc::new(Fleet::new(world.clone(), plan, shows_calls));
    let operator = fleet.operator.clone();
    let directed = fleet.clone();
    world.start(&operator, move |environment| direct(directed, script, environment));

    let mut scheduler = Scheduler::new(world.clone());
    while !timeline.has_violation() {
        scheduler.step();
        match operator.take_exit() {
            Some(Exit::Failed(violation)) => timeline.violation(violation),
            Some(_) => break,
            None if timeline.now_ms() > LONGEST_RUN_MS => timeline.violation("the run never ended"),
            None => {}
        }
    }
    timeline.note("end", format_args!("all packets hash to {:016x}", world.network.fingerprint()));
    timeline.end();
    if !timeline.has_violation()
        && let Err(violation) = ending::check_histories(&fleet)
    {
        timeline.violation(violation);
    }
    // The process is about to end, and the servers' destructors would only take time.
    std::mem::forget(scheduler);
    timeline.report()
}

/// The program on the operator's host, which no fault stops.
async fn direct(
    fleet: Rc<Fleet>,
    script: Option<Script>,
    environment: Environment,
) -> Result<(), String> {
    fleet.set_operators_platform(environment.platform);
    for server in &fleet.servers {
        spawn_local(server.clone().supervise(fleet.clone()));
        spawn_local(roles::confirm_votes(fleet.clone(), server.clone()));
        spawn_local(downs::follow(fleet.clone(), server.clone()));
        spawn_local(liveness::probe(fleet.clone(), server.clone()));
    }
    for agent in &fleet.agents {
        spawn_local(agent.clone().supervise(fleet.clone()));
        spawn_local(resolvers::keep_asking(fleet.clone(), agent.clone()));
        spawn_local(tenants::keep_calling(fleet.clone(), agent.clone()));
    }
    spawn_local(liveness::monitor(fleet.clone()));
    if let Some(script) = script {
        script.prepare(&fleet).await?;
    }
    workload::start(&fleet);
    until(|| fleet.busy_clients.get() > 0).await;
    for watcher in fleet.watchers.borrow().iter() {
        spawn_local(watchers::keep_changing(fleet.clone(), watcher.clone()));
    }

    if let Some(script) = script {
        script.play(&fleet).await?;
    } else {
        sleep(fleet.plan.calm_start).await;
        join_all((0..fleet.plan.faults_at_once).map(|lane| faults::inject(&fleet, lane))).await;
    }
    fleet.timeline().note("fault", "no more faults");
    ending::settle(&fleet).await
}

/// Resolves once `condition` holds.
async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        sleep(POLL_INTERVAL).await;
    }
}
