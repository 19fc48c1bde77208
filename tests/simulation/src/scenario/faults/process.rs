//! Faults of a process, or of its whole host.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Strike;
use crate::machine::{Conditions, Effect, HostSet, Rule};
use crate::scenario::plan::pick;
use crate::scenario::roles::{Role, can_bear};

const DAY_MS: i64 = 86_400_000;

impl Strike<'_> {
    async fn keep_victim_down(&self) {
        self.last_holding(&[&self.victim.holds], self.victim_name()).await;
    }
}

pub(super) async fn kill(strike: Strike<'_>) {
    strike.victim.host.kill();
    strike.keep_victim_down().await;
}

pub(super) async fn cut_power(strike: Strike<'_>) {
    strike.victim.host.cut_power();
    strike.keep_victim_down().await;
}

pub(super) async fn cut_all_power(strike: Strike<'_>) {
    let mut holds = Vec::new();
    for server in strike.fleet.members_of(strike.site()) {
        server.host.cut_power();
        holds.push(&server.holds);
    }
    let region = strike.fleet.regions[strike.site()].name;
    strike.last_holding(&holds, format_args!("every server of {region}")).await;
}

pub(super) async fn terminate(strike: Strike<'_>) {
    strike.victim.stop.borrow().cancel();
    strike.keep_victim_down().await;
}

pub(super) async fn pause(strike: Strike<'_>) {
    let host = &strike.victim.host;
    host.change(|conditions| conditions.is_paused = true);
    strike.last(&host.name).await;
    host.change(|conditions| conditions.is_paused = false);
}

/// The server returns under its old name, at its old address.
pub(super) async fn wipe(strike: Strike<'_>) {
    if strike.victim.role.get() == Role::Voter && can_bear(strike.fleet, strike.site(), 1, 0) {
        strike.victim.wipe(Role::Replacing);
        strike.keep_victim_down().await;
    }
}

/// The server returns with its data.
pub(super) async fn move_to_new_address(strike: Strike<'_>) {
    strike.victim.host.cut_power();
    strike.victim.host.move_to_new_address();
    strike.keep_victim_down().await;
}

pub(super) async fn jump_clock(mut strike: Strike<'_>) {
    let most_ms = pick(&mut strike.random, [10_000, DAY_MS, 800 * DAY_MS]);
    let offset_ms = strike.random.random_range(-most_ms..most_ms);
    let host = &strike.victim.host;
    host.change(|conditions| conditions.clock_offset_ms += offset_ms);
    strike.last(format_args!("{} is off by {offset_ms} ms", host.name)).await;
    host.change(|conditions| conditions.clock_offset_ms -= offset_ms);
}

pub(super) async fn drift_clock(mut strike: Strike<'_>) {
    let speed = strike.random.random_range(850..1150);
    let host = &strike.victim.host;
    host.change(|conditions| conditions.clock_speed = speed);
    strike.last(format_args!("{} counts {speed} ms a second", host.name)).await;
    host.change(|conditions| conditions.clock_speed = Conditions::default().clock_speed);
}

pub(super) async fn stop_agent(mut strike: Strike<'_>) {
    let agent = strike.fleet.agents.choose(&mut strike.random).unwrap();
    let host = &agent.host;
    match strike.random.random_range(0..4) {
        0 => {
            host.kill();
            strike.last_holding(&[&agent.holds], format_args!("{} is killed", host.name)).await;
        }
        1 => {
            host.cut_power();
            agent.note_reboot();
            strike.last_holding(&[&agent.holds], format_args!("{} is off", host.name)).await;
        }
        2 => {
            host.change(|conditions| conditions.is_paused = true);
            strike.last(format_args!("{} is paused", host.name)).await;
            host.change(|conditions| conditions.is_paused = false);
        }
        _ => {
            let from = HostSet::of(host);
            let rule = Rule { from, to: from.others(), effect: Effect::DropCalls };
            let _in_force = strike.fleet.world.network.impose(rule);
            strike.last(format_args!("{} is cut off", host.name)).await;
        }
    }
}
