//! The work, the same for every system. Each answer is checked, so that errors cannot count as speed.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use muster_harness::{PATIENCE, resident_mib};
use tokio::time::{sleep, timeout};

use crate::figures::{Figure, Figures, ms, percentile};
use crate::load::{Counter, connect, fill, lasting, latencies, rate, timed};
use crate::row::{ROWS_PER_SERVICE, Row, service_of};
use crate::systems::{Connection, System};
use crate::{coordination, snapshots, watchers};

/// A service of ten instances, and one that is rewritten.
pub(crate) const SMALL: &str = "small";
pub(crate) const BUSY: &str = "busy";

#[derive(Clone, Copy)]
pub(crate) struct Scale {
    pub(crate) rows: usize,
    /// Of each piece of work that has no natural end.
    pub(crate) phase: Duration,
    pub(crate) watchers: usize,
}

/// Writes to [`BUSY`], each of which changes one of its rows.
#[derive(Default)]
pub(crate) struct Rewrites(Counter);

impl Rewrites {
    pub(crate) async fn next(&self, connection: &mut impl Connection) {
        let count = self.0.next();
        let row = Row::new(BUSY.into(), count % ROWS_PER_SERVICE)
            .at_port((count / ROWS_PER_SERVICE) as u16);
        assert!(connection.write(&row).await);
    }
}

pub(crate) async fn measure(mut system: impl System, scale: Scale, wanted: &[Figure]) -> Figures {
    use Figure::*;
    let services = (0..scale.rows).step_by(ROWS_PER_SERVICE).map(service_of);
    let services: Vec<String> = services.chain([SMALL.into(), BUSY.into()]).collect();
    system.prepare(&services).await;
    let mut figures = Figures::new();
    let rewrites = Rewrites::default();
    if wanted.contains(&Registrations) {
        let register = async |connection: &mut _, number| {
            assert!(Connection::write(connection, &Row::numbered(number)).await)
        };
        figures.insert(
            Registrations,
            rate(connect(&system, 256).await, |number| number < scale.rows, register).await,
        );
    } else {
        fill(&system, scale.rows).await;
    }
    let mut writer = connect(&system, 1).await.remove(0);
    for number in 0..10 {
        assert!(writer.write(&Row::new(SMALL.into(), number)).await);
    }
    drop(writer);
    check_rows(&system, scale.rows).await;

    // Memory comes before the watchers and the allocations add to it, and the failover last.
    let order = [
        WriteLatency,
        ReadLatency,
        Reads,
        Listing,
        Memory,
        SnapshotTime,
        WakeUp,
        Restart,
        QuietWatchers,
        Allocations,
        Puts,
        Handovers,
        Failover,
    ];
    for figure in order.into_iter().filter(|figure| wanted.contains(figure)) {
        let mut lone = connect(&system, 1).await.remove(0);
        let value = match figure {
            WriteLatency => percentile(
                &latencies(scale.phase, async || rewrites.next(&mut lone).await).await,
                50,
            ),
            ReadLatency => percentile(
                &latencies(scale.phase, async || read_small(&mut lone, 0).await).await,
                50,
            ),
            Reads => rate(connect(&system, 64).await, lasting(scale.phase), read_small).await,
            Listing => listing(&mut lone, &rewrites, services.len()).await,
            Memory => (0..system.size())
                .map(|server| resident_mib(system.pid(server)))
                .fold(0.0, f64::max),
            SnapshotTime => {
                let (time, stall) = snapshots::time_and_stall(&system, &rewrites).await;
                figures.insert(SnapshotStall, stall);
                time
            }
            WakeUp => watchers::wake_up(&system, scale).await,
            QuietWatchers => watchers::cost_of_quiet_ones(&system, scale, &rewrites).await,
            Restart => restart(&mut system, scale.rows).await,
            Allocations => allocations(&system, scale.phase).await,
            Puts => coordination::puts(&system, scale.phase).await,
            Handovers => coordination::handovers(&system, scale.phase).await,
            _ => failover(&mut system).await,
        };
        figures.insert(figure, value);
    }
    figures
}

async fn read_small(connection: &mut impl Connection, _: usize) {
    assert_eq!(connection.read(SMALL).await, Some(10));
}

async fn check_rows(system: &impl System, rows: usize) {
    let mut connection = connect(system, 1).await.remove(0);
    for number in (0..rows).step_by(rows / 10).chain([rows - 1]) {
        assert_eq!(connection.read(&service_of(number)).await, Some(ROWS_PER_SERVICE));
    }
}

/// A write comes before each listing, so that none is answered from a cache.
async fn listing(connection: &mut impl Connection, rewrites: &Rewrites, services: usize) -> f64 {
    let mut taken = Vec::new();
    for _ in 0..15 {
        rewrites.next(connection).await;
        taken.push(timed(async { assert_eq!(connection.list().await, services) }).await);
    }
    percentile(&taken, 50)
}

async fn allocations<S: System>(system: &S, time: Duration) -> f64 {
    let issued = RefCell::new(HashSet::new());
    let allocate = async |connection: &mut S::Connection, count| {
        let number = connection.allocate(&format!("name-{count}")).await;
        assert!(issued.borrow_mut().insert(number), "{number} was issued twice");
    };
    rate(connect(system, 64).await, lasting(time), allocate).await
}

/// From the start of the processes, after a SIGKILL of each, to the first write.
async fn restart(system: &mut impl System, rows: usize) -> f64 {
    assert!(connect(system, 1).await[0].write(&Row::new(SMALL.into(), 10)).await);
    (0..system.size()).for_each(|server| system.kill(server));
    let began = Instant::now();
    (0..system.size()).for_each(|server| system.restart(server));
    first_write(system, 0).await;
    let taken = ms(began.elapsed());
    check_rows(system, rows).await;
    assert_eq!(connect(system, 1).await[0].read(SMALL).await, Some(11), "the last write is lost");
    system.warm_up().await;
    taken
}

async fn failover(system: &mut impl System) -> f64 {
    let leader = system.leader().await;
    let killed = Instant::now();
    system.kill(leader);
    first_write(system, (leader + 1) % system.size()).await;
    ms(killed.elapsed())
}

/// Begins an attempt on a new connection every 20 ms, and lets each go on for a second. So no system
/// is charged for a request that it lost, or for one that was given up too soon.
async fn first_write(system: &impl System, server: usize) {
    let row = Row::new(BUSY.into(), 0).at_port(u16::MAX);
    let began = Instant::now();
    let attempt = async || Some(system.connect(server).await?.write(&row).await);
    let mut attempts = FuturesUnordered::new();
    loop {
        assert!(began.elapsed() < 5 * PATIENCE, "no write succeeded");
        attempts.push(timeout(Duration::from_secs(1), attempt()));
        let success = async {
            if !(&mut attempts).any(async |outcome| outcome == Ok(Some(true))).await {
                sleep(PATIENCE).await;
            }
        };
        if timeout(Duration::from_millis(20), success).await.is_ok() {
            return;
        }
    }
}
