//! The clients, whose calls make the history.

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use muster_client::{Client, Registration};
use muster_harness::history::{Ask, Outcome};
use muster_platform::Platform;
use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::fleet::{Fleet, client};
use super::plan::pick;
use super::roles::Role;
use super::server::Server;
use super::{lockers, watchers};
use crate::machine::Host;

/// Registers are replaced this often. Many calls end unknown, and each doubles the orders to check.
const CALLS_PER_GENERATION: u32 = 100;
const ROAMING_CLIENTS_PER_HOST: usize = 2;
const BULK_WRITES: u32 = 100;
const BULK_ROWS: u32 = 200;

pub(super) fn start(fleet: &Rc<Fleet>) {
    // The count is shared, so that no two calls write one value, and the regions ask for the same names.
    let calls = Rc::new(Cell::new(0));
    for region in &fleet.regions {
        for (position, host) in region.callers.iter().enumerate() {
            let caller =
                Caller { fleet: fleet.clone(), host: host.clone(), position, calls: calls.clone() };
            fleet.world.start(host, async move |environment| {
                caller.start_clients(&environment.platform);
                pending().await
            });
        }
    }
}

/// One of the hosts on which a region's clients run.
#[derive(Clone)]
struct Caller {
    fleet: Rc<Fleet>,
    host: Arc<Host>,
    position: usize,
    calls: Rc<Cell<u32>>,
}

impl Caller {
    fn start_clients(&self, platform: &Platform) {
        let fleet = &self.fleet;
        let site = self.host.site;
        let mut random = fleet.plan.random(("clients", self.host.id));
        let mut addresses = fleet.addresses_of(site);
        let mut clients = Vec::new();
        // A client that stays with one server, and tries once, sees what a cut-off server says.
        let hosts = fleet.regions[site].callers.len();
        for server in fleet.servers_of(site).skip(self.position).step_by(hosts) {
            let pinned = client(platform, vec![super::fleet::address_of(&server.host)]).pinned();
            watchers::start(fleet, &self.host, Some(server), pinned.stale());
            clients.push((pinned.with_timeout(Duration::ZERO), Some(server.clone())));
        }
        for _ in 0..ROAMING_CLIENTS_PER_HOST {
            addresses.rotate_left(random.random_range(0..fleet.plan.shape.founders()));
            // One that gives up on an attempt early has several attempts of one write on their way.
            let patience = Duration::from_millis(pick(&mut random, [300, 2000, 12_000]));
            clients
                .push((client(platform, addresses.clone()).with_attempt_timeout(patience), None));
        }
        let roaming = client(platform, addresses);
        let watching = if self.position == 0 { roaming.clone() } else { roaming.stale() };
        watchers::start(fleet, &self.host, None, watching);
        for (number, (client, server)) in clients.into_iter().enumerate() {
            let random = fleet.plan.random(("calls", self.host.id, number));
            spawn_local(self.clone().keep_calling(client, server, random));
        }
        spawn_local(lockers::keep_locking(fleet.clone(), self.host.clone(), roaming.clone()));
        if fleet.plan.has_bulk_writes && site == 0 && self.position == 0 {
            spawn_local(write_in_bulk(roaming));
        }
    }

    /// `server` is the one that the client stays with, if it does.
    async fn keep_calling(self, client: Client, server: Option<Rc<Server>>, mut random: SmallRng) {
        let fleet = &self.fleet;
        fleet.busy_clients.set(fleet.busy_clients.get() + 1);
        while !fleet.ending.is_cancelled() {
            if server.as_ref().is_some_and(|server| server.role.get() == Role::Spare) {
                sleep(Duration::from_millis(500)).await;
                continue;
            }
            let number = self.calls.replace(self.calls.get() + 1);
            let mut ask = Ask::random(number, CALLS_PER_GENERATION, &mut random);
            if fleet.may_have_keys(self.host.site) && random.random() {
                ask = fleet.regions[self.host.site].history.on_keys(ask, &mut random);
            }
            let outcome = perform(fleet, &self.host, self.host.site, &client, ask).await;
            if let (Outcome::Done, Some(server)) = (outcome, &server) {
                server.wrote_at_ms.set(fleet.now_ms());
            }
            // Calls come in bursts, so that some closely follow others although there are few in all.
            let longest_ms = match outcome {
                Outcome::NotApplied | Outcome::Unknown => 2000,
                _ => pick(&mut random, [1, 50, fleet.plan.longest_rest_ms]),
            };
            fleet.rest(random.random_range(0..longest_ms)).await;
        }
        fleet.busy_clients.set(fleet.busy_clients.get() - 1);
    }
}

/// Makes one call, and adds it to the history of the region at `site`.
pub(super) async fn perform(
    fleet: &Fleet,
    caller: &Host,
    site: usize,
    client: &Client,
    ask: Ask,
) -> Outcome {
    let began_ms = fleet.now_ms();
    let result = fleet.regions[site].history.perform(client, ask.clone()).await;
    let outcome = result.unwrap_or_else(|error| {
        fleet.timeline().violation(format!("{ask:?} was refused: {error}"));
        Outcome::Unknown
    });
    fleet.timeline().count(match outcome {
        Outcome::NotApplied => "Calls: not applied",
        Outcome::Unknown => "Calls: of unknown outcome",
        _ => "Calls: answered",
    });
    let took_ms = fleet.now_ms() - began_ms;
    fleet.note_call(caller, format_args!("{ask:?}: {outcome:?} after {took_ms} ms"));
    outcome
}

/// Rewrites the same rows, about 100 kB at a time, so that the log grows and the state does not.
async fn write_in_bulk(client: Client) {
    for round in 0..BULK_WRITES {
        let row = |number| {
            Registration::new("bulk", format!("bulk-{number}"))
                .meta("fill", format!("{round:0500}"))
        };
        let _ = client.register((0..BULK_ROWS).map(row)).await;
        sleep(Duration::from_millis(200)).await;
    }
}
