//! The work that has watchers.

use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::join;
use futures::stream::{FuturesUnordered, select_all};
use tokio::time::sleep;

use crate::figures::{ms, percentile};
use crate::load::{connect, latencies};
use crate::row::{Row, service_of};
use crate::systems::{Connection, System, Watcher};
use crate::work::{Rewrites, SMALL, Scale};

/// Long enough for every blocking read to have been sent again and to be waiting.
const SETTLE: Duration = Duration::from_millis(300);

/// The p99 of the time until a watcher shows a write, over all watchers and several writes together.
pub(crate) async fn wake_up(system: &impl System, scale: Scale) -> f64 {
    let mut writer = connect(system, 1).await.remove(0);
    let mut watchers = Vec::new();
    let mut connections = connect(system, scale.watchers).await;
    for connection in &mut connections {
        watchers.push(connection.watch(SMALL).await);
    }
    let mut delays = Vec::new();
    let began = Instant::now();
    let mut port = 9000;
    while delays.is_empty() || began.elapsed() < 2 * scale.phase {
        port += 1;
        let woken = async |watcher: &mut Watcher| {
            assert_eq!(watcher.next().await, Some(port));
            Instant::now()
        };
        let write = async {
            sleep(SETTLE).await;
            let sent = Instant::now();
            assert!(writer.write(&Row::new(SMALL.into(), 0).at_port(port)).await);
            sent
        };
        let all = watchers.iter_mut().map(woken).collect::<FuturesUnordered<_>>();
        let (moments, sent) = join(all.collect::<Vec<_>>(), write).await;
        delays.extend(moments.iter().map(|at| ms(*at - sent)));
    }
    percentile(&delays, 99)
}

/// A lone writer's p99 while ten times [`Scale::watchers`] watch other services, over its p99
/// before and after. Fails if any of them wakes.
pub(crate) async fn cost_of_quiet_ones(
    system: &impl System,
    scale: Scale,
    rewrites: &Rewrites,
) -> f64 {
    let mut writer = connect(system, 1).await.remove(0);
    let mut churn = async |time| {
        sleep(3 * SETTLE).await;
        latencies(time, async || rewrites.next(&mut writer).await).await
    };
    let before = churn(scale.phase).await;
    let mut connections = connect(system, 10).await;
    let mut watchers = Vec::new();
    for number in 0..10 * scale.watchers {
        watchers.push(connections[number % 10].watch(&service_of(number * 100 % scale.rows)).await);
    }
    let mut any = select_all(watchers);
    let watched = tokio::select! {
        watched = churn(2 * scale.phase) => watched,
        _ = any.next() => panic!("a watcher of a quiet service woke"),
    };
    drop((any, connections));
    percentile(&watched, 99) / percentile(&[before, churn(scale.phase).await].concat(), 99)
}
