//! Keys and locks.

use std::cell::Cell;
use std::time::Duration;

use crate::load::{Counter, connect, lasting, rate};
use crate::row::Row;
use crate::systems::{Connection, System};

/// The puts rewrite this many keys, so that the state does not grow.
const KEYS: usize = 10_000;
const CONTENDERS: usize = 8;

pub(crate) async fn puts<S: System>(system: &S, time: Duration) -> f64 {
    let put = async |connection: &mut S::Connection, number| {
        connection.put(&format!("keys/{}", number % KEYS), Row::numbered(number).json()).await;
    };
    let leader = system.leader().await;
    let mut connections = Vec::new();
    for _ in 0..256 {
        connections.push(system.connect_for_keys(leader).await.unwrap());
    }
    rate(connections, lasting(time), put).await
}

/// Each contender keeps one session, and lets go of the lock as soon as it has it. A grant to the last
/// holder does not count.
pub(crate) async fn handovers<S: System>(system: &S, time: Duration) -> f64 {
    let mut contenders = Vec::new();
    for (id, mut connection) in connect(system, CONTENDERS).await.into_iter().enumerate() {
        contenders.push((id, connection.open_session().await, connection));
    }
    let last_holder = Cell::new(usize::MAX);
    let grants = Counter::default();
    let changes = Counter::default();
    let take_turn = async |(id, session, connection): &mut (usize, String, S::Connection), _| {
        let held = connection.lock("lock", session).await;
        grants.next();
        if last_holder.replace(*id) != *id {
            changes.next();
        }
        connection.unlock(&held, session).await;
    };
    rate(contenders, lasting(time), take_turn).await * changes.count() as f64
        / grants.count() as f64
}
