//! Faults of the network.

use std::sync::Arc;

use rand::RngExt;
use rand::seq::IteratorRandom;

use super::Strike;
use crate::machine::{Effect, Host, HostSet, Rule};
use crate::scenario::plan::pick;

impl Strike<'_> {
    async fn impose(&self, rules: &[Rule], what: String) {
        let network = &self.fleet.world.network;
        let _in_force: Vec<_> = rules.iter().map(|&rule| network.impose(rule)).collect();
        self.last(what).await;
    }

    /// Chooses whom the victim is parted from: everyone, the other servers, or one of those.
    fn choose_others(&mut self) -> (HostSet, String) {
        let victim = &self.victim.host;
        let peers = self.fleet.members_of(victim.site).map(|server| &*server.host);
        let peers: Vec<&Host> = peers.filter(|host| host.id != victim.id).collect();
        match (self.random.random_range(0..5), peers.iter().choose(&mut self.random)) {
            (0, Some(peer)) => (HostSet::of(peer), peer.name.clone()),
            (1, _) => (peers.into_iter().collect(), "the other servers".into()),
            _ => (HostSet::of(victim).others(), "everyone".into()),
        }
    }

    async fn impose_both_ways(mut self, effect: Effect) {
        let (others, names) = self.choose_others();
        let rule = Rule { from: HostSet::of(&self.victim.host), to: others, effect };
        let what = format!("{effect:?} between {} and {names}", self.victim_name());
        self.impose(&[rule, rule.reversed()], what).await;
    }

    async fn impose_one_way(mut self, effect: Effect) {
        let (others, names) = self.choose_others();
        let inward = Rule { from: others, to: HostSet::of(&self.victim.host), effect };
        let (rule, what) = if self.random.random_bool(0.6) {
            (inward, format!("{effect:?} from {names} to {}", self.victim_name()))
        } else {
            (inward.reversed(), format!("{effect:?} from {} to {names}", self.victim_name()))
        };
        self.impose(&[rule], what).await;
    }

    /// Drops every packet between two sets of hosts.
    async fn part(&self, one: HostSet, other: HostSet, what: String) {
        let rule = Rule { from: one, to: other, effect: Effect::DropPackets };
        self.impose(&[rule, rule.reversed()], what).await;
    }
}

pub(super) async fn lose_packets(mut strike: Strike<'_>) {
    let share = pick(&mut strike.random, [0.02, 0.1, 0.3]);
    strike.impose_both_ways(Effect::LosePackets(share)).await;
}

pub(super) async fn delay_packets(mut strike: Strike<'_>) {
    let most_ms = pick(&mut strike.random, [20, 60, 200, 600]);
    strike.impose_both_ways(Effect::DelayMs(most_ms)).await;
}

pub(super) async fn break_connections(strike: Strike<'_>) {
    strike.begin(format_args!("some of those of {}", strike.victim_name()));
    strike.fleet.world.network.break_connections(&strike.victim.host);
}

/// Any host may end up on the victim's side. Only the operator reaches both.
pub(super) async fn partition(mut strike: Strike<'_>) {
    let mut hosts = strike.fleet.world.network.hosts();
    hosts.retain(|host| host.id != strike.fleet.operator.id);
    let share = pick(&mut strike.random, [0.0, 0.3, 0.3]);
    let is_inside = |host: &Arc<Host>| {
        let is_ally = strike.random.random_bool(share) && host.site == strike.victim.host.site;
        is_ally || host.id == strike.victim.host.id
    };
    let (inside, outside): (Vec<_>, Vec<_>) = hosts.into_iter().partition(is_inside);
    let names: Vec<&str> = inside.iter().map(|host| &*host.name).collect();
    let set = |hosts: &[Arc<Host>]| hosts.iter().map(|host| &**host).collect();
    strike.part(set(&inside), set(&outside), format!("{} from the rest", names.join(", "))).await;
}

/// The two servers still reach each other's peers.
pub(super) async fn cut_one_link(mut strike: Strike<'_>) {
    let victim = &strike.victim.host;
    let peers = strike.fleet.members_of(victim.site).filter(|peer| peer.host.id != victim.id);
    let Some(peer) = peers.choose(&mut strike.random) else { return };
    let what = format!("{} from {}", victim.name, peer.host.name);
    strike.part(HostSet::of(victim), HostSet::of(&peer.host), what).await;
}

pub(super) async fn cut_one_way(strike: Strike<'_>) {
    strike.impose_one_way(Effect::DropPackets).await;
}

/// A second server may stand behind the same firewall.
pub(super) async fn drop_calls(mut strike: Strike<'_>) {
    let victim = strike.victim.clone();
    let neighbour = strike.fleet.members_of(strike.site()).choose(&mut strike.random);
    let Some(neighbour) = neighbour.filter(|_| strike.random.random_bool(0.3)) else {
        return strike.impose_one_way(Effect::DropCalls).await;
    };
    let to = HostSet::from_iter([&*victim.host, &*neighbour.host]);
    let rule = Rule { from: to.others(), to, effect: Effect::DropCalls };
    let what =
        format!("DropCalls from the rest to {} and {}", victim.host.name, neighbour.host.name);
    strike.impose(&[rule], what).await;
}

pub(super) async fn refuse_new_calls(mut strike: Strike<'_>) {
    let effect = pick(&mut strike.random, [Effect::RefuseNewCalls, Effect::DropNewCalls]);
    // Without a break, the connections that exist would carry everything.
    if strike.random.random() {
        strike.fleet.world.network.break_connections(&strike.victim.host);
    }
    strike.impose_one_way(effect).await;
}

pub(super) async fn cut_region_off(strike: Strike<'_>) {
    if strike.fleet.regions.len() > 1 {
        let set = |site| strike.fleet.servers_of(site).map(|server| &*server.host).collect();
        strike.part(set(0), set(1), "the regions from each other".into()).await;
    }
}
