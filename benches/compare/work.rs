//! The work, the same for every system. Each answer is checked, so that errors cannot count as speed.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::future::join_all;
use muster_harness::resident_mib;
use tokio::time::{sleep, timeout};

pub(crate) const FIGURES: [&str; 6] = [
    "Writes/s, 1 writer",
    "Write latency, 1 writer, p50 ms",
    "Writes/s, 256 writers",
    "Reads/s of 10 instances, 64 readers",
    "Resident MiB of the largest server",
    "SIGKILL of the leader to the next write, ms",
];

const ROWS_PER_SERVICE: usize = 100;
const SMALL_SERVICE: &str = "small";

#[derive(Clone, Copy)]
pub(crate) struct Scale {
    pub(crate) rows: usize,
    phase: Duration,
}

impl Scale {
    pub(crate) const FULL: Self = Self { rows: 100_000, phase: Duration::from_secs(3) };
    pub(crate) const SMOKE: Self = Self { rows: 1000, phase: Duration::from_millis(300) };
}

/// A cluster of three.
pub(crate) trait System {
    type Connection: Connection;

    async fn leader(&self) -> usize;
    async fn connect(&self, server: usize) -> Self::Connection;
    fn pid(&self, server: usize) -> u32;
    fn kill(&mut self, server: usize);
}

pub(crate) trait Connection {
    /// Returns whether the write was acknowledged.
    async fn write(&mut self, row: &Row) -> bool;
    /// A linearizable read. Returns how many instances it gave.
    async fn read(&mut self, service: &str) -> usize;
}

pub(crate) struct Row {
    pub(crate) service: String,
    pub(crate) id: String,
    /// About 300 bytes.
    pub(crate) json: String,
}

impl Row {
    fn numbered(number: usize) -> Self {
        Self::new(format!("service-{}", number / ROWS_PER_SERVICE), number)
    }

    fn new(service: String, number: usize) -> Self {
        let alloc = format!(
            "{:08x}-0000-4000-8000-{number:012x}",
            (number as u32).wrapping_mul(0x9e37_79b9)
        );
        let id = format!("_nomad-task-{alloc}-{service}-http");
        let address = format!("10.{}.{}.{}", number >> 16 & 255, number >> 8 & 255, number & 255);
        let json = format!(
            r#"{{"ID":"{id}","ServiceName":"{service}","Namespace":"default","Datacenter":"dc1","JobID":"{service}","AllocID":"{alloc}","Tags":["http","v1","traefik.enable=true"],"Address":"{address}","Port":8080}}"#
        );
        Self { service, id, json }
    }
}

/// Runs `step` on `count` connections to the leader until it returns false. Returns steps a second.
async fn rate<S: System>(
    system: &S,
    count: usize,
    step: impl AsyncFn(&mut S::Connection) -> bool,
) -> f64 {
    let (leader, mut connections) = (system.leader().await, Vec::new());
    for _ in 0..count {
        connections.push(system.connect(leader).await);
    }
    let (started, steps) = (Instant::now(), Cell::new(0));
    let run = async |connection: &mut S::Connection| {
        while step(connection).await {
            steps.set(steps.get() + 1);
        }
    };
    join_all(connections.iter_mut().map(run)).await;
    f64::from(steps.get()) / started.elapsed().as_secs_f64()
}

pub(crate) async fn measure<S: System>(mut system: S, scale: Scale) -> [f64; FIGURES.len()] {
    let mut probe = system.connect(system.leader().await).await;
    for number in 0..10 {
        assert!(probe.write(&Row::new(SMALL_SERVICE.into(), number)).await);
    }
    let written = Cell::new(0);
    let write_next = async |connection: &mut S::Connection| {
        let number = written.replace(written.get() + 1);
        assert!(
            number >= scale.rows || connection.write(&Row::numbered(number)).await,
            "a write failed"
        );
        number < scale.rows
    };

    let (began, latencies) = (Instant::now(), std::cell::RefCell::new(Vec::new()));
    let lone = rate(&system, 1, async |connection| {
        let sent = Instant::now();
        let goes_on = began.elapsed() < scale.phase
            && written.get() < scale.rows / 10
            && write_next(connection).await;
        latencies.borrow_mut().extend(goes_on.then(|| sent.elapsed()));
        goes_on
    })
    .await;
    let mut latencies = latencies.into_inner();
    latencies.sort();
    let many = rate(&system, 256, write_next).await;
    for number in [0, scale.rows / 2, scale.rows - 1] {
        assert_eq!(probe.read(&Row::numbered(number).service).await, ROWS_PER_SERVICE);
    }

    let began = Instant::now();
    let reads = rate(&system, 64, async |connection| {
        assert_eq!(connection.read(SMALL_SERVICE).await, 10);
        began.elapsed() < scale.phase
    })
    .await;
    let memory = (0..3).map(|server| resident_mib(system.pid(server))).fold(0.0, f64::max);
    let ms = |duration: Duration| duration.as_secs_f64() * 1000.0;
    [lone, ms(latencies[latencies.len() / 2]), many, reads, memory, ms(failover(&mut system).await)]
}

/// Short attempts on new connections, so that no system is charged for a request that it lost.
async fn failover(system: &mut impl System) -> Duration {
    let leader = system.leader().await;
    let (row, killed) = (Row::new("failover".into(), 0), Instant::now());
    system.kill(leader);
    loop {
        let attempt = async { system.connect((leader + 1) % 3).await.write(&row).await };
        if timeout(Duration::from_millis(100), attempt).await == Ok(true) {
            return killed.elapsed();
        }
        assert!(killed.elapsed() < muster_harness::PATIENCE, "no write after the failover");
        sleep(Duration::from_millis(2)).await;
    }
}
