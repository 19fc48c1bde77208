//! The faults with which a bug has once been found.
//!
//! Any change to muster shifts the timing of a seed, which then no longer comes to its bug. A script
//! does, whatever the seed, and is checked as any other run is.

mod fast_clock;
mod lost_primary;
mod stage;

use std::time::Duration;

use muster_client::NodeSpec;
use tokio::time::sleep;

use super::fleet::Fleet;
use super::plan::{Plan, Shape};
use super::roles::Role;
use super::server::Server;
use super::until;
use crate::machine::{Effect, HostSet};
use stage::{Stage, kill_for, move_away};

/// Longer than any promise of progress takes to be broken.
const LONG: Duration = Duration::from_secs(15);
/// A server that is away for this long needs a snapshot.
const TWO_SNAPSHOTS: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Script {
    /// A firewall drops every call to the leader
    FirewalledLeader,
    /// The same, while the leader is cut off from one follower
    FirewalledBridge,
    /// A firewall drops the calls of three servers to the leader and to a fifth
    FirewalledPair,
    /// A firewall drops every call to the leader, and then one follower falls silent to it
    FirewalledAndDeaf,
    /// A firewall drops every call to the leader, and each follower has moved unknown to the other
    FirewalledAndMoved,
    /// Every round trip between the leader and the other servers takes most of an election timeout
    FarLeader,
    /// The leader of five servers loses 30% of its packets
    LossyLeader,
    /// The leader's process is killed
    KilledLeader,
    /// A server that can open no new connection is made the leader, and has none yet for its log
    LeaderCannotConnect,
    /// The leader refuses new connections for a moment
    BriefRefusal,
    /// A server that has been sent a snapshot returns at a new address, and needs another
    MoveAfterSnapshot,
    /// A server loses power while a snapshot and a ping wait for its answer
    PowerCutDuringSnapshot,
    /// A cluster's only server returns at a new address
    LoneServerMoves,
    /// A server loses power while it is stopping, and still has a watcher's stream
    PowerCutWhileStopping,
    /// A secondary region's leader stops when nobody can take over
    SecondaryStopsAlone,
    /// The leader's disk hangs, and the follower that it needs for a majority lacks a snapshot
    HungLeader,
    /// The leader's disk hangs, while the leader is cut off from one follower
    HungBridge,
    /// Three followers of five servers die
    Minority,
    /// A follower dies for good, and a spare joins much later
    DeadServer,
    /// Three new servers take the places of the founders, and then the agents restart
    AllReplaced,
    /// The first address of the agents' one name belongs to a server that hangs
    HungFirstAddress,
    /// An agent restarts with an instance to repair, while no server can write
    StalledRepair,
    /// Thirty nodes register, and none sends a heartbeat
    MassSilence,
    /// The leader's clock is two years ahead, and later a follower's is three days ahead
    FastClock,
    /// A primary region is replaced twice from one backup, which lacks a number and a retirement
    LostPrimary,
}

impl Script {
    pub(super) fn plan(self, seed: u64) -> Plan {
        let shape = match self {
            Self::LoneServerMoves => Shape::OneServer,
            Self::FirewalledPair | Self::LossyLeader | Self::Minority => Shape::FiveServers,
            Self::AllReplaced => Shape::ThreeAndThreeSpares,
            Self::SecondaryStopsAlone | Self::LostPrimary => Shape::TwoRegions,
            _ => Shape::ThreeServers,
        };
        let plan = Plan::new(seed);
        Plan {
            shape,
            starts_at_0_1: plan.starts_at_0_1 && self != Self::LostPrimary,
            has_access_control: self == Self::FastClock,
            uses_shared_names: matches!(self, Self::AllReplaced | Self::HungFirstAddress),
            election_timeout: if self == Self::LossyLeader {
                plan.election_timeout
            } else {
                Duration::from_millis(400)
            },
            heartbeat_ttl: Duration::from_secs(8),
            snapshot_after_bytes: 4 << 10,
            remove_dead_servers_after: (self == Self::DeadServer).then_some(LONG / 5),
            longest_rest_ms: 1000,
            has_keys: plan.has_keys && !matches!(self, Self::LostPrimary | Self::FastClock),
            has_bulk_writes: false,
            faults: Vec::new(),
            faults_at_once: 0,
            ..plan
        }
    }

    /// Plays the part that comes before the clients start.
    pub(super) async fn prepare(self, fleet: &Fleet) -> Result<(), String> {
        match self {
            Self::FastClock => fast_clock::admit_everyone(fleet).await,
            Self::LostPrimary => lost_primary::play(fleet).await,
            _ => Ok(()),
        }
    }

    pub(super) async fn play(self, fleet: &Fleet) -> Result<(), String> {
        let site = fleet.regions.len() - 1;
        all_vote(fleet, site).await;
        sleep(Duration::from_secs(2)).await;
        let leader_name = fleet.regions[site].leader.borrow().clone();
        let mut followers: Vec<&Server> = fleet.members_of(site).map(|server| &**server).collect();
        followers.sort_by_key(|server| server.host.name == leader_name);
        let leader = followers.pop().unwrap();
        fleet.timeline().note("fault", format_args!("{self:?}: {leader_name} leads"));
        let stage = Stage { fleet, leader, followers };
        match self {
            Self::FirewalledLeader => stage.firewall(&[leader]).await,
            Self::FirewalledBridge => {
                let _cut = stage.cut_one_link();
                stage.firewall(&[leader]).await;
            }
            // Of followers that are equally far along, the last by name is the first choice.
            Self::FirewalledPair => stage.firewall(&[leader, stage.followers[3]]).await,
            Self::FirewalledAndDeaf => {
                let deafness = async {
                    sleep(Duration::from_secs(1)).await;
                    let follower = HostSet::of(&stage.followers[0].host);
                    let _deaf =
                        stage.impose(follower, HostSet::of(&leader.host), Effect::DropPackets);
                    sleep(LONG).await;
                };
                let only_leader = [leader];
                tokio::join!(stage.firewall(&only_leader), deafness);
            }
            Self::FirewalledAndMoved => stage.move_both_behind_firewall().await,
            Self::PowerCutWhileStopping => stage.cut_power_while_stopping().await?,
            Self::FarLeader => {
                let peers = stage.followers.iter().map(|server| &*server.host).collect();
                let _slow = stage.impose(HostSet::of(&leader.host), peers, Effect::DelayMs(400));
                sleep(LONG).await;
            }
            Self::LossyLeader => {
                let lossy = HostSet::of(&leader.host);
                let _in_force = [(lossy, lossy.others()), (lossy.others(), lossy)]
                    .map(|(from, to)| stage.impose(from, to, Effect::LosePackets(0.3)));
                sleep(2 * LONG).await;
            }
            Self::KilledLeader => kill_for(&[leader], TWO_SNAPSHOTS).await,
            Self::LeaderCannotConnect => stage.hand_over_behind_firewall().await,
            Self::BriefRefusal => stage.refuse_briefly().await,
            Self::MoveAfterSnapshot => stage.move_after_snapshot().await,
            Self::PowerCutDuringSnapshot => stage.cut_power_during_snapshot().await,
            Self::LoneServerMoves => move_away(leader, Duration::from_secs(1)).await,
            Self::SecondaryStopsAlone => {
                leader.stop.borrow().cancel();
                kill_for(&stage.followers, TWO_SNAPSHOTS).await;
            }
            Self::HungLeader => {
                kill_for(&stage.followers[..1], TWO_SNAPSHOTS).await;
                stage.hang_leaders_disk().await;
            }
            Self::HungBridge => {
                let _cut = stage.cut_one_link();
                stage.hang_leaders_disk().await;
            }
            Self::Minority => kill_for(&stage.followers[..3], LONG).await,
            Self::AllReplaced => stage.replace_all().await,
            Self::HungFirstAddress => stage.hang_first_address().await,
            Self::StalledRepair => stage.stall_repair().await,
            Self::MassSilence => {
                let client = fleet.client_of_region(site);
                for number in 0..30 {
                    client.register_node(NodeSpec::new(format!("silent-{number}"))).await.unwrap();
                }
                sleep(3 * LONG).await;
            }
            Self::DeadServer => stage.replace_dead_server().await,
            Self::FastClock => fast_clock::play(&stage).await?,
            Self::LostPrimary => sleep(LONG).await,
        }
        Ok(())
    }
}

async fn all_vote(fleet: &Fleet, site: usize) {
    until(|| fleet.members_of(site).all(|server| server.role.get() == Role::Voter)).await;
}
