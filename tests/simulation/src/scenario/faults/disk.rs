//! Faults of a server's disk.

use std::time::Duration;

use rand::RngExt;
use tokio::time::timeout;

use super::Strike;
use crate::machine::Trap;
use crate::scenario::plan::pick;
use crate::scenario::roles::{Role, can_bear};
use crate::scenario::until;

/// Most operations are appends, so a trap that waits for a rarer one reaches more of the code.
const TRIGGERS: [&str; 12] = [
    "", "wal", "wal", "vote", "draft", "snapshot", "journal", "log/db", "create", "rename",
    "remove", "truncate",
];

pub(super) async fn crash_at_write(mut strike: Strike<'_>) {
    let host = &strike.victim.host;
    if host.has_trap() {
        return;
    }
    let random = &mut strike.random;
    let trigger = pick(random, TRIGGERS);
    let cuts_power = random.random_bool(0.75);
    host.set_trap(Some(Trap { trigger, operations_left: random.random_range(0..8), cuts_power }));
    // The trap then lies in the way of the recovery.
    let is_killed_first = random.random_bool(0.25);
    if is_killed_first {
        host.kill();
    }
    let first = if is_killed_first { "is killed, and " } else { "" };
    strike.begin(format_args!("{} {first}will crash soon after {trigger:?}", host.name));
    let _ = timeout(Duration::from_secs(4), until(|| !host.has_trap())).await;
    host.set_trap(None);
}

/// The server runs on for a while, and is then restarted, which shows whether it can heal.
pub(super) async fn flip_bit(strike: Strike<'_>) {
    let victim = &strike.victim;
    let is_sound = victim.role.get() == Role::Voter && !victim.may_be_damaged.get();
    // A server that is still opening its directory would clear the mark without having read the bit.
    if !is_sound || !victim.is_healthy(1000) || !can_bear(strike.fleet, strike.site(), 1, 0) {
        return;
    }
    let Some(place) = victim.host.flip_bit() else { return };
    victim.may_be_damaged.set(true);
    strike.last(format_args!("{} {place}", victim.host.name)).await;
    victim.host.kill();
}

pub(super) async fn slow_down(mut strike: Strike<'_>) {
    let most_ms = pick(&mut strike.random, [30, 200, 1000]);
    let host = &strike.victim.host;
    host.change(|conditions| conditions.slow_disk_ms = Some(most_ms / 2..=most_ms));
    strike.last(format_args!("{} takes up to {most_ms} ms", host.name)).await;
    host.change(|conditions| conditions.slow_disk_ms = None);
}

pub(super) async fn hang(strike: Strike<'_>) {
    let host = &strike.victim.host;
    host.change(|conditions| conditions.is_disk_hung = true);
    strike.last(&host.name).await;
    host.change(|conditions| conditions.is_disk_hung = false);
}

pub(super) async fn fill(strike: Strike<'_>) {
    let host = &strike.victim.host;
    host.change(|conditions| conditions.is_disk_full = true);
    strike.last(&host.name).await;
    host.change(|conditions| conditions.is_disk_full = false);
}
