//! A host for a server, and the supervisor that keeps the server running.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use muster_proto::FIRST_VERSION;
use muster_server::Config;
use rand::RngExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::fleet::Fleet;
use super::plan::Plan;
use super::roles::Role;
use super::{backups, until};
use crate::machine::{Exit, Host};

pub(super) const RPC_PORT: u16 = 7647;

pub(super) struct Server {
    pub(super) host: Arc<Host>,
    is_founder: bool,
    /// Its whole cluster was lost, and it founds one that awaits a restore.
    pub(super) founds_replacement: Cell<bool>,
    pub(super) role: Cell<Role>,
    pub(super) is_held_at_0_1: Cell<bool>,
    /// How many faults keep it from being started.
    pub(super) holds: Cell<u32>,
    pub(super) wipes: Cell<u32>,
    /// A bit has flipped since it last opened its data directory, so it may refuse to start.
    pub(super) may_be_damaged: Cell<bool>,
    /// Its log has told of a scheduled backup since its disk was new.
    pub(super) has_saved_backup: Cell<bool>,
    /// Its id among the members, from its log.
    pub(super) id: RefCell<String>,
    /// Stands for SIGTERM.
    pub(super) stop: RefCell<CancellationToken>,
    /// When a write through it was last acknowledged.
    pub(super) wrote_at_ms: Cell<u64>,
}

impl Server {
    pub(super) fn new(host: Arc<Host>, is_founder: bool, plan: &Plan) -> Self {
        Self {
            host,
            is_founder,
            founds_replacement: Cell::new(false),
            role: Cell::new(if is_founder { Role::Joining } else { Role::Spare }),
            is_held_at_0_1: Cell::new(plan.starts_at_0_1),
            holds: Cell::new(0),
            wipes: Cell::new(0),
            may_be_damaged: Cell::new(false),
            has_saved_backup: Cell::new(false),
            id: RefCell::default(),
            stop: RefCell::default(),
            wrote_at_ms: Cell::new(0),
        }
    }

    pub(super) fn is_healthy(&self, span_ms: u64) -> bool {
        self.host.is_healthy(span_ms) && !self.stop.borrow().is_cancelled()
    }

    /// Gives the host an empty disk, and leaves it on.
    pub(super) fn wipe(&self, new_role: Role) {
        self.host.cut_power();
        self.host.wipe();
        self.host.power_on();
        self.wipes.set(self.wipes.get() + 1);
        self.may_be_damaged.set(false);
        self.has_saved_backup.set(false);
        self.role.set(new_role);
    }

    fn config(&self, fleet: &Fleet) -> Config {
        let plan = &fleet.plan;
        let site = self.host.site;
        let founders = plan.shape.founders();
        let mut join = fleet.addresses_of(site);
        // No cluster is founded while a --join address is silent, as a spare's is.
        if self.is_founder && (self.wipes.get() == 0 || self.founds_replacement.get()) {
            join.truncate(founders);
            if plan.uses_shared_names {
                join = vec![fleet.founders_name(site)];
            }
        }
        let others = fleet.regions.iter().enumerate().filter(|(other, _)| *other != site);
        let region_addrs: BTreeMap<String, Vec<String>> =
            others.map(|(other, region)| (region.name.into(), fleet.addresses_of(other))).collect();
        let release = env!("CARGO_PKG_VERSION").parse().unwrap();
        Config {
            name: self.host.name.clone(),
            data_dir: "/data".into(),
            http_addr: format!("{}:7646", self.host.address()),
            rpc_addr: format!("{}:{RPC_PORT}", self.host.address()),
            dns_addr: None,
            consul_addr: None,
            dns: Default::default(),
            advertise_addr: None,
            bootstrap_expect: self.is_founder.then_some(founders as u32),
            join,
            await_restore: self.founds_replacement.get(),
            region: fleet.regions[site].name.into(),
            datacenter: "dc1".into(),
            version: if self.is_held_at_0_1.get() { FIRST_VERSION } else { release },
            election_timeout: plan.election_timeout,
            heartbeat_ttl: plan.heartbeat_ttl,
            hold_mass_expiry_for: Duration::from_secs(30),
            forget_nodes_after: Duration::from_secs(60),
            snapshot_after_bytes: plan.snapshot_after_bytes,
            check_state_every: plan.check_state_every,
            remove_dead_servers_after: plan.remove_dead_servers_after,
            backups: backups::schedule(fleet),
            tls: None,
            tls_verify_client: false,
            acl: plan.has_access_control,
            dns_token_file: None,
            insecure: true,
            primary_region: (site > 0).then(|| fleet.regions[0].name.into()),
            region_addrs,
            replication_token_file: None,
            deny_after: None,
        }
    }

    /// Starts the server whenever it should run and does not, as systemd would.
    pub(super) async fn supervise(self: Rc<Self>, fleet: Rc<Fleet>) {
        let mut random = fleet.plan.random(("restarts", self.host.id));
        loop {
            until(|| self.role.get() != Role::Spare && self.holds.get() == 0).await;
            let wipes = self.wipes.get();
            self.start(&fleet);
            let exit = self.host.exit().await;
            let was_refused_by_disk = self.host.take_disk_refusal();
            if let Exit::Failed(cause) = exit {
                fleet.timeline().note(&self.host.name, format_args!("exits: {cause}"));
                if wipes == self.wipes.get() && !was_refused_by_disk {
                    self.judge_failure(&fleet, &cause);
                }
            }
            sleep(Duration::from_millis(random.random_range(0..1000))).await;
        }
    }

    fn start(self: &Rc<Self>, fleet: &Fleet) {
        backups::check_at_start(fleet, self);
        let config = self.config(fleet);
        let stop = CancellationToken::new();
        self.stop.replace(stop.clone());
        let server = self.clone();
        fleet.world.start(&self.host, async move |environment| {
            let on_open = || server.may_be_damaged.set(false);
            let reload = async || pending().await;
            let running =
                muster_server::run(config, environment, on_open, reload, stop.cancelled());
            running.await.map_err(|error| error.to_string())
        });
    }

    /// Only damage and its own removal may stop a server whose disk has room.
    fn judge_failure(&self, fleet: &Fleet, cause: &str) {
        if self.may_be_damaged.get() {
            fleet
                .timeline()
                .note("operator", format_args!("replaces the disk of {}", self.host.name));
            fleet.timeline().count("Damage: a server stopped, and was replaced");
            self.wipe(Role::Replacing);
        } else if self.role.get() != Role::Leaving || !cause.contains("was removed") {
            fleet.timeline().violation(format!("{} stopped by itself: {cause}", self.host.name));
        }
    }
}
