//! The faults with which a seed has once found a bug.
//!
//! Any change to muster shifts the timing of a seed, which then no longer comes to its bug. A script
//! does, whatever the seed, and is checked as any other run is.

use std::time::Duration;

use tokio::time::sleep;

use super::fleet::Fleet;
use super::plan::{Plan, Shape};
use super::roles::Role;
use super::server::Server;
use super::until;
use crate::machine::{Effect, HostSet, Rule};

/// Longer than any promise of progress takes to be broken.
const LONG: Duration = Duration::from_secs(15);
/// A server that is away for this long needs a snapshot.
const TWO_SNAPSHOTS: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Script {
    /// A firewall drops every call to the leader
    FirewalledLeader,
    /// A server that has been sent a snapshot returns at a new address, and needs another
    MoveAfterSnapshot,
    /// A secondary region's leader stops when nobody can take over
    SecondaryStopsAlone,
    /// The leader's disk hangs, and the follower that it needs for a majority lacks a snapshot
    HungLeader,
}

impl Script {
    pub(super) fn plan(self, seed: u64) -> Plan {
        let shape = match self {
            Self::SecondaryStopsAlone => Shape::TwoRegions,
            _ => Shape::ThreeServers,
        };
        Plan {
            shape,
            election_timeout: Duration::from_millis(400),
            heartbeat_ttl: Duration::from_secs(8),
            snapshot_after_bytes: 4 << 10,
            longest_rest_ms: 1000,
            has_bulk_writes: false,
            faults: Vec::new(),
            faults_at_once: 0,
            ..Plan::new(seed)
        }
    }

    pub(super) async fn play(self, fleet: &Fleet) {
        let site = fleet.regions.len() - 1;
        until(|| fleet.members_of(site).all(|server| server.role.get() == Role::Voter)).await;
        sleep(Duration::from_secs(2)).await;
        let leader_name = fleet.regions[site].leader.borrow().clone();
        let mut servers: Vec<&Server> = fleet.members_of(site).map(|server| &**server).collect();
        servers.sort_by_key(|server| server.host.name != leader_name);
        let [leader, follower, other] = servers[..] else { panic!("a region has three servers") };
        let cast = format!("{leader_name} leads, and {} follows", follower.host.name);
        fleet.timeline().note("fault", format_args!("{self:?}: {cast}"));
        match self {
            Self::FirewalledLeader => {
                let to = HostSet::of(&leader.host);
                let rule = Rule { from: to.others(), to, effect: Effect::DropCalls };
                let _in_force = fleet.world.network.impose(rule);
                sleep(LONG).await;
            }
            Self::MoveAfterSnapshot => {
                follower.host.kill();
                keep_down(follower, TWO_SNAPSHOTS).await;
                sleep(Duration::from_secs(2)).await;
                follower.host.cut_power();
                follower.host.move_to_new_address();
                keep_down(follower, LONG).await;
                sleep(LONG).await;
            }
            Self::SecondaryStopsAlone => {
                follower.host.kill();
                other.host.kill();
                leader.stop.borrow().cancel();
                tokio::join!(keep_down(follower, TWO_SNAPSHOTS), keep_down(other, TWO_SNAPSHOTS));
            }
            Self::HungLeader => {
                follower.host.kill();
                let hanging = async {
                    sleep(TWO_SNAPSHOTS).await;
                    leader.host.change(|conditions| conditions.is_disk_hung = true);
                };
                tokio::join!(hanging, keep_down(follower, TWO_SNAPSHOTS));
                sleep(LONG).await;
                leader.host.change(|conditions| conditions.is_disk_hung = false);
            }
        }
    }
}

async fn keep_down(server: &Server, span: Duration) {
    server.holds.set(server.holds.get() + 1);
    sleep(span).await;
    server.holds.set(server.holds.get() - 1);
}
