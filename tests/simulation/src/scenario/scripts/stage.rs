//! The steps from which scripts are made.

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use muster_client::{Registration, query};
use tokio::time::{sleep, timeout};

use super::{LONG, TWO_SNAPSHOTS};
use crate::machine::{Effect, HostSet, Rule, RuleInForce};
use crate::scenario::ending::failed;
use crate::scenario::fleet::{Fleet, address_of, client};
use crate::scenario::roles::Role;
use crate::scenario::server::Server;
use crate::scenario::until;

/// The region on which a script plays, with the roles that its servers had at the start.
pub(super) struct Stage<'a> {
    pub(super) fleet: &'a Fleet,
    pub(super) leader: &'a Server,
    /// In order of name.
    pub(super) followers: Vec<&'a Server>,
}

impl Stage<'_> {
    pub(super) fn impose(&self, from: HostSet, to: HostSet, effect: Effect) -> RuleInForce {
        self.fleet.world.network.impose(Rule { from, to, effect })
    }

    pub(super) async fn firewall(&self, servers: &[&Server]) {
        let inside: HostSet = servers.iter().map(|server| &*server.host).collect();
        let _in_force = self.impose(inside.others(), inside, Effect::DropCalls);
        sleep(LONG).await;
    }

    pub(super) fn cut_one_link(&self) -> [RuleInForce; 2] {
        let leader = HostSet::of(&self.leader.host);
        let follower = HostSet::of(&self.followers[0].host);
        [(leader, follower), (follower, leader)]
            .map(|(from, to)| self.impose(from, to, Effect::DropPackets))
    }

    /// The successor's reads have opened the connection on which it asks for the leader's vote.
    pub(super) async fn hand_over_behind_firewall(&self) {
        let successor = HostSet::of(&self.followers[0].host);
        let _in_force = self.impose(successor, successor.others(), Effect::RefuseNewCalls);
        let id = self.followers[0].id.borrow().clone();
        let _ = self.fleet.client_of_server(self.leader).transfer_leadership(Some(&id)).await;
        sleep(LONG).await;
    }

    pub(super) async fn refuse_briefly(&self) {
        let leader = HostSet::of(&self.leader.host);
        for _ in 0..5 {
            let in_force = self.impose(leader.others(), leader, Effect::RefuseNewCalls);
            self.fleet.world.network.break_connections(&self.leader.host);
            sleep(Duration::from_millis(150)).await;
            drop(in_force);
            sleep(Duration::from_secs(3)).await;
        }
    }

    pub(super) async fn move_after_snapshot(&self) {
        kill_for(&self.followers[..1], TWO_SNAPSHOTS).await;
        sleep(Duration::from_secs(2)).await;
        move_away(self.followers[0], LONG).await;
        sleep(LONG).await;
    }

    /// With its disk hung, the follower takes connections at its start and answers nothing.
    pub(super) async fn cut_power_during_snapshot(&self) {
        let follower = &self.followers[0].host;
        kill_for(&self.followers[..1], 2 * TWO_SNAPSHOTS).await;
        follower.change(|conditions| conditions.is_disk_hung = true);
        sleep(Duration::from_secs(5)).await;
        follower.cut_power();
        self.fleet.timeline().note("fault", format_args!("{} loses power", follower.name));
        follower.change(|conditions| conditions.is_disk_hung = false);
        sleep(LONG).await;
    }

    /// The first follower is away while the second moves, and returns when it cannot call the leader.
    pub(super) async fn move_both_behind_firewall(&self) {
        let second_moves = async {
            sleep(Duration::from_secs(1)).await;
            move_away(self.followers[1], Duration::from_millis(100)).await;
            sleep(Duration::from_secs(4)).await;
            // That move has cost the majority, so there may have been an election.
            let leader = self.fleet.regions[0].leader.borrow().clone();
            if leader != self.leader.host.name {
                let id = self.leader.id.borrow().clone();
                let _ =
                    self.fleet.client_of_server(self.leader).transfer_leadership(Some(&id)).await;
            }
            self.firewall(&[self.leader]).await;
        };
        tokio::join!(move_away(self.followers[0], Duration::from_secs(7)), second_moves);
    }

    /// After each answer, a stream waits for the leader's word. The delay makes that outlast the server,
    /// which stops only once a write that it has forwarded is through.
    pub(super) async fn cut_power_while_stopping(&self) -> Result<(), String> {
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

    pub(super) async fn hang_leaders_disk(&self) {
        self.leader.host.change(|conditions| conditions.is_disk_hung = true);
        sleep(LONG).await;
        self.leader.host.change(|conditions| conditions.is_disk_hung = false);
    }

    pub(super) async fn replace_all(&self) {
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
    pub(super) async fn hang_first_address(&self) {
        let first = &self.fleet.servers[0].host;
        first.change(|conditions| conditions.is_paused = true);
        for agent in &self.fleet.agents {
            agent.host.kill();
            agent.host.remove_file(Path::new("/agent/voters"));
        }
        sleep(LONG).await;
        first.change(|conditions| conditions.is_paused = false);
    }

    /// Heartbeats need no disk, so they get through while the repair does not.
    pub(super) async fn stall_repair(&self) {
        let agent = &self.fleet.agents[0];
        let client = self.fleet.client_of_region(0);
        let of_node = query::Instances::in_namespace("*").of_node(agent.node_id.borrow().clone());
        let rows = client.read(of_node).await.unwrap().value;
        let row = rows.iter().find(|row| row.service_name == "web").unwrap();
        agent.holds.set(1);
        agent.host.kill();
        client.deregister(&row.namespace, &row.id).await.unwrap();
        let hang_disks = |is_hung| {
            for server in self.followers.iter().chain([&self.leader]) {
                server.host.change(|conditions| conditions.is_disk_hung = is_hung);
            }
        };
        hang_disks(true);
        agent.holds.set(0);
        sleep(LONG).await;
        hang_disks(false);
        sleep(LONG / 5).await;
    }

    /// The end of the run checks that the cluster no longer counts the dead server.
    pub(super) async fn replace_dead_server(&self) {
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

pub(super) async fn kill_for(servers: &[&Server], span: Duration) {
    for server in servers {
        server.host.kill();
        server.holds.set(server.holds.get() + 1);
    }
    sleep(span).await;
    for server in servers {
        server.holds.set(server.holds.get() - 1);
    }
}

pub(super) async fn move_away(server: &Server, span: Duration) {
    server.host.cut_power();
    server.host.move_to_new_address();
    kill_for(&[server], span).await;
}
