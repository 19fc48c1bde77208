//! The faults with which a bug has once been found.
//!
//! Any change to muster shifts the timing of a seed, which then no longer comes to its bug. A script
//! does, whatever the seed, and is checked as any other run is.

mod fast_clock;
mod lost_primary;

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use muster_client::{NodeSpec, Registration, query};
use tokio::time::{sleep, timeout};

use super::ending::failed;
use super::fleet::{Fleet, address_of, client};
use super::plan::{Plan, Shape};
use super::roles::Role;
use super::server::Server;
use super::until;
use crate::machine::{Effect, HostSet, Rule, RuleInForce};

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
    /// Every round trip between the leader and the other servers takes most of an election timeout
    FarLeader,
    /// The leader refuses new connections for a moment
    BriefRefusal,
    /// A server that has been sent a snapshot returns at a new address, and needs another
    MoveAfterSnapshot,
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
            Self::FirewalledPair | Self::Minority => Shape::FiveServers,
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
            election_timeout: Duration::from_millis(400),
            heartbeat_ttl: Duration::from_secs(8),
            snapshot_after_bytes: 4 << 10,
            remove_dead_servers_after: (self == Self::DeadServer).then_some(LONG / 5),
            longest_rest_ms: 1000,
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
            Self::PowerCutWhileStopping => stage.cut_power_while_stopping().await?,
            Self::FarLeader => {
                let peers = stage.followers.iter().map(|server| &*server.host).collect();
                let _slow = stage.impose(HostSet::of(&leader.host), peers, Effect::DelayMs(400));
                sleep(LONG).await;
            }
            Self::BriefRefusal => stage.refuse_briefly().await,
            Self::MoveAfterSnapshot => stage.move_after_snapshot().await,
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

/// The region on which a script plays, with the roles that its servers had at the start.
struct Stage<'a> {
    fleet: &'a Fleet,
    leader: &'a Server,
    /// In order of name.
    followers: Vec<&'a Server>,
}

impl Stage<'_> {
    fn impose(&self, from: HostSet, to: HostSet, effect: Effect) -> RuleInForce {
        self.fleet.world.network.impose(Rule { from, to, effect })
    }

    async fn firewall(&self, servers: &[&Server]) {
        let inside: HostSet = servers.iter().map(|server| &*server.host).collect();
        let _in_force = self.impose(inside.others(), inside, Effect::DropCalls);
        sleep(LONG).await;
    }

    fn cut_one_link(&self) -> [RuleInForce; 2] {
        let leader = HostSet::of(&self.leader.host);
        let follower = HostSet::of(&self.followers[0].host);
        [(leader, follower), (follower, leader)]
            .map(|(from, to)| self.impose(from, to, Effect::DropPackets))
    }

    async fn refuse_briefly(&self) {
        let leader = HostSet::of(&self.leader.host);
        for _ in 0..5 {
            let in_force = self.impose(leader.others(), leader, Effect::RefuseNewCalls);
            self.fleet.world.network.break_connections(&self.leader.host);
            sleep(Duration::from_millis(150)).await;
            drop(in_force);
            sleep(Duration::from_secs(3)).await;
        }
    }

    async fn move_after_snapshot(&self) {
        kill_for(&self.followers[..1], TWO_SNAPSHOTS).await;
        sleep(Duration::from_secs(2)).await;
        move_away(self.followers[0], LONG).await;
        sleep(LONG).await;
    }

    /// After each answer, a stream waits for the leader's word. The delay makes that outlast the server,
    /// which stops only once a write that it has forwarded is through.
    async fn cut_power_while_stopping(&self) -> Result<(), String> {
        let victim = self.followers[0];
        let addresses = vec![address_of(&victim.host), address_of(&self.leader.host)];
        let watcher = client(self.fleet.operators_platform(), addresses).pinned();
        let mut watch = watcher.watch(query::Service::named("lone"));
        watch.next().await.map_err(failed)?;
        let writer = self.fleet.client_of_server(self.leader);
        let write = async |port| writer.register([Registration::new("lone", "a").port(port)]).await;

        let leader = HostSet::of(&self.leader.host);
        let slow = self.impose(HostSet::of(&victim.host), leader, Effect::DelayMs(200));
        write(1).await.map_err(failed)?;
        watch.next().await.map_err(failed)?;
        let through_victim = self.fleet.client_of_server(victim);
        let mut unfinished = pin!(through_victim.register([Registration::new("unfinished", "b")]));
        let _ = timeout(Duration::from_millis(30), &mut unfinished).await;
        victim.stop.borrow().cancel();
        sleep(Duration::from_millis(60)).await;
        // This call leaves the closing connection to the stream alone.
        watcher.read(query::Service::named("lone")).await.map_err(failed)?;
        victim.host.cut_power();
        drop(slow);
        let next_change = async {
            write(2).await.map_err(failed)?;
            let answer = timeout(LONG / 2, watch.next()).await;
            answer.map_err(|_| "a watcher waits for a dead host")?.map(drop).map_err(failed)
        };
        let victims = [victim];
        tokio::join!(next_change, kill_for(&victims, LONG)).0
    }

    async fn hang_leaders_disk(&self) {
        self.leader.host.change(|conditions| conditions.is_disk_hung = true);
        sleep(LONG).await;
        self.leader.host.change(|conditions| conditions.is_disk_hung = false);
    }

    async fn replace_all(&self) {
        let fleet = self.fleet;
        for spare in fleet.servers.iter().filter(|server| server.role.get() == Role::Spare) {
            spare.role.set(Role::Joining);
            until(|| spare.role.get() == Role::Voter).await;
        }
        let client = fleet.client_of_region(0);
        for founder in self.followers.iter().chain([&self.leader]) {
            founder.role.set(Role::Leaving);
            let id = founder.id.borrow().clone();
            while client.remove_server(&id).await.is_ok() {}
            founder.wipe(Role::Spare);
            founder.host.cut_power();
        }
        sleep(LONG).await;
        fleet.agents.iter().for_each(|agent| agent.host.kill());
        sleep(LONG).await;
    }

    /// The agents restart, and have forgotten all other addresses.
    async fn hang_first_address(&self) {
        let first = &self.fleet.servers[0].host;
        first.change(|conditions| conditions.is_paused = true);
        for agent in &self.fleet.agents {
            agent.host.kill();
            agent.host.remove_file(Path::new("/agent/voters"));
        }
        sleep(LONG).await;
        first.change(|conditions| conditions.is_paused = false);
    }

    /// The end of the run checks that the cluster no longer counts the dead server.
    async fn replace_dead_server(&self) {
        let dead = self.followers[0];
        let spare =
            self.fleet.servers.iter().find(|server| server.role.get() == Role::Spare).unwrap();
        dead.role.set(Role::Leaving);
        kill_for(&[dead], LONG).await;
        dead.wipe(Role::Spare);
        self.fleet.timeline().note("fault", format_args!("{} joins", spare.host.name));
        spare.is_held_at_0_1.set(dead.is_held_at_0_1.get());
        spare.role.set(Role::Joining);
    }
}

async fn kill_for(servers: &[&Server], span: Duration) {
    for server in servers {
        server.host.kill();
        server.holds.set(server.holds.get() + 1);
    }
    sleep(span).await;
    for server in servers {
        server.holds.set(server.holds.get() - 1);
    }
}

async fn move_away(server: &Server, span: Duration) {
    server.host.cut_power();
    server.host.move_to_new_address();
    kill_for(&[server], span).await;
}
