//! The promises of progress, which hold only while the faults leave enough standing.
//!
//! A core is a majority of a region's servers that are all healthy voters, with no fault of the
//! network between any two. Whatever has befallen the other servers:
//!
//! - while one core lasts, a write through one of its servers succeeds within [`BOUND_MS`];
//! - a healthy host that has reached all of one core for a TTL and [`MARGIN_MS`] is not marked down;
//! - while every server is healthy, a watcher sees a change within [`BOUND_MS`].

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use muster_client::Registration;
use tokio::time::sleep;

use super::downs::Down;
use super::fleet::Fleet;
use super::log_reader;
use super::roles::Role;
use super::server::Server;
use crate::machine::Host;

const BOUND_MS: u64 = 10_000;
/// This leaves the probe of a server several attempts within the bound.
const QUIET_MS: u64 = 4000;
/// For TCP to resume after a fault.
const MARGIN_MS: u64 = 3000;
/// No fault is shorter than two samples, so none goes unseen.
const SAMPLE_MS: u64 = 100;

/// Writes through one server whenever no client has done so for a while.
pub(super) async fn probe(fleet: Rc<Fleet>, server: Rc<Server>) {
    let client = fleet.client_of_server(&server).with_timeout(Duration::ZERO);
    let client = client.with_attempt_timeout(Duration::from_secs(2));
    for port in 1.. {
        let is_due = server.wrote_at_ms.get() + QUIET_MS <= fleet.now_ms();
        if is_due && server.role.get() == Role::Voter {
            let row = Registration::new("probe", &server.host.name).port(port);
            if client.register([row]).await.is_ok() {
                server.wrote_at_ms.set(fleet.now_ms());
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
}

pub(super) async fn monitor(fleet: Rc<Fleet>) {
    let mut past = Past::default();
    loop {
        sleep(Duration::from_millis(SAMPLE_MS)).await;
        past.sample(&fleet);
        log_reader::read_new_lines(&fleet);
        for down in fleet.downs.take_unjudged() {
            past.judge_down(&fleet, &down);
        }
        for site in 0..fleet.regions.len() {
            past.check_writes(&fleet, site);
        }
        past.check_watchers(&fleet);
    }
}

/// Since when each good condition has held without a break.
#[derive(Default)]
struct Past {
    /// By the ids of two hosts: both are healthy, and no fault stands between them. A server must
    /// also be a voter.
    in_touch_since_ms: BTreeMap<(usize, usize), u64>,
    /// By site and size: that many servers are a majority of all that may have a vote.
    majority_since_ms: BTreeMap<(usize, usize), u64>,
}

fn note<K: Ord>(since_ms: &mut BTreeMap<K, u64>, key: K, holds: bool, now_ms: u64) {
    if holds {
        since_ms.entry(key).or_insert(now_ms);
    } else {
        since_ms.remove(&key);
    }
}

impl Past {
    fn sample(&mut self, fleet: &Fleet) {
        let now_ms = fleet.now_ms();
        let hosts = fleet.world.network.hosts();
        let mut is_fit: Vec<bool> = hosts.iter().map(|host| host.is_healthy(SAMPLE_MS)).collect();
        for server in &fleet.servers {
            is_fit[server.host.id] =
                server.is_healthy(SAMPLE_MS) && server.role.get() == Role::Voter;
        }
        for server in fleet.servers.iter().map(|server| &server.host) {
            for host in hosts.iter().filter(|host| host.site == server.site || host.id == 0) {
                let is_in_touch = is_fit[host.id]
                    && is_fit[server.id]
                    && fleet.world.network.is_clear(host, server);
                note(&mut self.in_touch_since_ms, (host.id, server.id), is_in_touch, now_ms);
            }
        }
        for site in 0..fleet.regions.len() {
            let members = fleet.members_of(site).count();
            for size in 1..=fleet.servers_of(site).count() {
                note(&mut self.majority_since_ms, (site, size), 2 * size > members, now_ms);
            }
        }
    }

    fn is_in_touch(&self, host: &Host, server: &Server, since_ms: u64) -> bool {
        self.in_touch_since_ms.get(&(host.id, server.host.id)).is_some_and(|&ms| ms <= since_ms)
    }

    /// The cores at `site` that have lasted for `span_ms`, with `caller` in touch with all of each.
    fn cores<'a>(
        &self,
        fleet: &'a Fleet,
        site: usize,
        caller: &Host,
        span_ms: u64,
    ) -> Vec<Vec<&'a Server>> {
        let Some(since_ms) = fleet.now_ms().checked_sub(span_ms) else { return Vec::new() };
        let mut groups: Vec<Vec<&Server>> = vec![Vec::new()];
        for server in fleet.servers_of(site).filter(|s| self.is_in_touch(caller, s, since_ms)) {
            let may_join = |group: &&Vec<&Server>| {
                group.iter().all(|other| self.is_in_touch(&other.host, server, since_ms))
            };
            let with_server = |group: &Vec<&'a Server>| [group, &[&**server][..]].concat();
            let larger: Vec<_> = groups.iter().filter(may_join).map(with_server).collect();
            groups.extend(larger);
        }
        let was_majority =
            |size| self.majority_since_ms.get(&(site, size)).is_some_and(|&ms| ms <= since_ms);
        groups.retain(|group| was_majority(group.len()));
        groups
    }

    fn check_writes(&self, fleet: &Fleet, site: usize) {
        let has_written = |server: &&Server| server.wrote_at_ms.get() + BOUND_MS >= fleet.now_ms();
        for core in self.cores(fleet, site, &fleet.operator, BOUND_MS) {
            if !core.iter().any(has_written) {
                fleet.timeline().violation(format!(
                    "no write has succeeded for {BOUND_MS} ms, though {} are a healthy majority",
                    names(&core)
                ));
            }
        }
    }

    /// Only a server of the core, which the operator has been in touch with, is a prompt witness.
    fn judge_down(&self, fleet: &Fleet, Down { agent, witness }: &Down) {
        let span_ms = fleet.plan.heartbeat_ttl.as_millis() as u64 + MARGIN_MS;
        let since_ms = fleet.now_ms().saturating_sub(span_ms);
        if agent.has_waited_for_down_since(fleet.now_ms().saturating_sub(MARGIN_MS))
            || !self.is_in_touch(&fleet.operator, witness, since_ms)
        {
            return;
        }
        let cores = self.cores(fleet, agent.host.site, &agent.host, span_ms);
        let has_witness = |core: &&Vec<&Server>| core.iter().any(|s| s.host.id == witness.host.id);
        if let Some(core) = cores.iter().rfind(has_witness) {
            fleet.timeline().violation(format!(
                "{} was marked down, though it has been healthy and in touch with {} for {span_ms} ms",
                agent.host.name,
                names(core)
            ));
        }
    }

    fn check_watchers(&self, fleet: &Fleet) {
        for watcher in fleet.watchers.borrow().iter() {
            let is_overdue = |written_ms| written_ms + BOUND_MS < fleet.now_ms();
            let site = watcher.host.site;
            let is_whole = |core: &Vec<&Server>| core.len() == fleet.members_of(site).count();
            if watcher.behind_since_ms().is_some_and(is_overdue)
                && self.cores(fleet, site, &watcher.host, BOUND_MS).iter().any(is_whole)
            {
                let service = &watcher.service;
                fleet
                    .timeline()
                    .violation(format!("a watcher has slept through a change of {service}"));
            }
        }
    }
}

fn names(servers: &[&Server]) -> String {
    servers.iter().map(|server| &*server.host.name).collect::<Vec<_>>().join(", ")
}
