//! The hosts of one run, and what the operator knows about them.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt::Arguments;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use muster_client::Client;
use muster_harness::history::History;
use muster_platform::Platform;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::agents::Agent;
use super::downs::Downs;
use super::lockers::Grants;
use super::plan::Plan;
use super::roles::Role;
use super::server::{RPC_PORT, Server};
use super::watchers::Watcher;
use crate::machine::{Host, World};
use crate::timeline::Timeline;

/// The first is the primary.
const REGION_NAMES: [&str; 2] = ["east", "west"];
const AGENTS_PER_REGION: usize = 2;
const CALLERS_PER_REGION: usize = 2;
/// Of the management token, in a run with access control.
pub(super) const OPERATORS_SECRET: &str = "5f0c1d9e-7a42-4b63-9e18-2c6d84a7b3f1";

pub(super) struct Region {
    pub(super) name: &'static str,
    /// The hosts on which clients run.
    pub(super) callers: Vec<Arc<Host>>,
    pub(super) history: History,
    pub(super) grants: Grants,
    /// The server that last said it leads.
    pub(super) leader: RefCell<String>,
    pub(super) has_been_restored: Cell<bool>,
}

pub(super) struct Fleet {
    pub(super) world: World,
    pub(super) plan: Plan,
    shows_calls: bool,
    pub(super) operator: Arc<Host>,
    operators_platform: OnceCell<Platform>,
    /// A region's position here is the site of its hosts.
    pub(super) regions: Vec<Region>,
    pub(super) servers: Vec<Rc<Server>>,
    pub(super) agents: Vec<Rc<Agent>>,
    pub(super) watchers: RefCell<Vec<Rc<Watcher>>>,
    pub(super) downs: Downs,
    /// Every name and its number, once the fleet has settled.
    pub(super) last_numbers: RefCell<Vec<(String, u32)>>,
    /// A script has taken from the primary what the secondary still has.
    pub(super) regions_may_differ: Cell<bool>,
    /// Tells the clients to finish.
    pub(super) ending: CancellationToken,
    pub(super) busy_clients: Cell<usize>,
}

impl Fleet {
    pub(super) fn new(world: World, plan: Plan, shows_calls: bool) -> Self {
        let operator = world.add_host("operator".into(), 0);
        let mut regions = Vec::new();
        let mut servers = Vec::new();
        let mut agents = Vec::new();
        for (site, name) in REGION_NAMES.into_iter().enumerate().take(plan.shape.regions()) {
            let add = |kind, number| world.add_host(format!("{name}-{kind}{number}"), site);
            let founders = plan.shape.founders();
            for number in 0..founders + plan.shape.spares() {
                let host = add('s', number);
                host.set_alias(format!(
                    "{name}-{}",
                    if number < founders { "founders" } else { "spares" }
                ));
                servers.push(Rc::new(Server::new(host, number < founders, &plan)));
            }
            agents
                .extend((0..AGENTS_PER_REGION).map(|number| Rc::new(Agent::new(add('a', number)))));
            let timeline = world.timeline.clone();
            regions.push(Region {
                name,
                callers: (0..CALLERS_PER_REGION).map(|number| add('c', number)).collect(),
                history: History::with_clock(move || timeline.instant()),
                grants: Grants::default(),
                leader: RefCell::default(),
                has_been_restored: Cell::new(false),
            });
        }
        Self {
            world,
            plan,
            shows_calls,
            operator,
            operators_platform: OnceCell::new(),
            regions,
            servers,
            agents,
            watchers: RefCell::default(),
            downs: Downs::default(),
            last_numbers: RefCell::default(),
            regions_may_differ: Cell::new(false),
            ending: CancellationToken::new(),
            busy_clients: Cell::new(0),
        }
    }

    pub(super) fn timeline(&self) -> &Timeline {
        &self.world.timeline
    }

    pub(super) fn now_ms(&self) -> u64 {
        self.timeline().now_ms()
    }

    /// Adds a line to the timeline, but only with `--trace`.
    pub(super) fn note_call(&self, caller: &Host, text: Arguments) {
        if self.shows_calls {
            self.timeline().note(&caller.name, text);
        }
    }

    /// Sleeps, but not past the start of the ending.
    pub(super) async fn rest(&self, span_ms: u64) {
        self.ending.run_until_cancelled(sleep(Duration::from_millis(span_ms))).await;
    }

    /// Spares too.
    pub(super) fn servers_of(&self, site: usize) -> impl Iterator<Item = &Rc<Server>> {
        self.servers.iter().filter(move |server| server.host.site == site)
    }

    /// The servers that the cluster may count as its members.
    pub(super) fn members_of(&self, site: usize) -> impl Iterator<Item = &Rc<Server>> {
        self.servers_of(site).filter(|server| server.role.get() != Role::Spare)
    }

    /// Whether a member of the region is meant to hold the cluster version back.
    pub(super) fn is_held_at_0_1(&self, site: usize) -> bool {
        self.members_of(site).any(|server| server.is_held_at_0_1.get())
    }

    pub(super) fn may_have_keys(&self, site: usize) -> bool {
        self.plan.has_keys && !self.is_held_at_0_1(site)
    }

    /// The rpc addresses of a region's hosts, by name, so that they last when a host moves.
    pub(super) fn addresses_of(&self, site: usize) -> Vec<String> {
        self.servers_of(site).map(|server| address_of(&server.host)).collect()
    }

    /// One address for all the servers that found a region.
    pub(super) fn founders_name(&self, site: usize) -> String {
        format!("{}-founders:{RPC_PORT}", self.regions[site].name)
    }

    pub(super) fn set_operators_platform(&self, platform: Platform) {
        self.operators_platform.get_or_init(|| platform);
    }

    pub(super) fn operators_platform(&self) -> &Platform {
        self.operators_platform.get().expect("the operator has not started")
    }

    /// A client on the operator's host that may use any server of a region.
    pub(super) fn client_of_region(&self, site: usize) -> Client {
        self.operators_client(self.addresses_of(site))
    }

    /// A client on the operator's host that uses one server.
    pub(super) fn client_of_server(&self, server: &Server) -> Client {
        self.operators_client(vec![address_of(&server.host)])
    }

    fn operators_client(&self, addresses: Vec<String>) -> Client {
        let secret = if self.plan.has_access_control { OPERATORS_SECRET } else { "" };
        client(self.operators_platform(), addresses).pinned().with_token(secret)
    }
}

pub(super) fn address_of(host: &Host) -> String {
    format!("{}:{RPC_PORT}", host.name)
}

pub(super) fn client(platform: &Platform, addresses: Vec<String>) -> Client {
    Client::on_platform(platform.clone(), addresses, None).unwrap()
}
