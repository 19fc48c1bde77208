//! The ways in which load is made and timed.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::figures::ms;
use crate::row::{NODES, Row};
use crate::systems::{Connection, System};

/// Hands out 0, 1, 2 and so on to tasks of one thread.
#[derive(Default)]
pub(crate) struct Counter(Cell<usize>);

impl Counter {
    pub(crate) fn next(&self) -> usize {
        self.0.replace(self.0.get() + 1)
    }

    pub(crate) fn count(&self) -> usize {
        self.0.get()
    }
}

pub(crate) async fn connect<S: System>(system: &S, count: usize) -> Vec<S::Connection> {
    let contact = system.contact().await;
    let mut connections = Vec::new();
    for _ in 0..count {
        connections.push(system.connect(contact).await.unwrap());
    }
    connections
}

/// Has each connection repeat `step` while `goes_on` allows the step's number. Returns steps a second.
pub(crate) async fn rate<C>(
    mut connections: Vec<C>,
    goes_on: impl Fn(usize) -> bool,
    step: impl AsyncFn(&mut C, usize),
) -> f64 {
    let began = Instant::now();
    let steps = Counter::default();
    let repeat = async |connection: &mut C| {
        while goes_on(steps.count()) {
            step(connection, steps.next()).await;
        }
    };
    connections.iter_mut().map(repeat).collect::<FuturesUnordered<_>>().count().await;
    steps.count() as f64 / began.elapsed().as_secs_f64()
}

/// For [`rate`].
pub(crate) fn lasting(time: Duration) -> impl Fn(usize) -> bool {
    let began = Instant::now();
    move |_| began.elapsed() < time
}

/// How many milliseconds `work` took.
pub(crate) async fn timed(work: impl Future) -> f64 {
    let began = Instant::now();
    work.await;
    ms(began.elapsed())
}

/// Times `step`, once and then again until `time` is up.
pub(crate) async fn latencies(time: Duration, mut step: impl AsyncFnMut()) -> Vec<f64> {
    let began = Instant::now();
    let mut taken = Vec::new();
    while taken.is_empty() || began.elapsed() < time {
        taken.push(timed(step()).await);
    }
    taken
}

/// Writes the first `rows` rows, untimed, in batches that each belong to one node.
pub(crate) async fn fill(system: &impl System, rows: usize) {
    const BATCH_ROWS: usize = 100;
    let batches = NODES * rows.div_ceil(NODES * BATCH_ROWS);
    let write = async |connection: &mut _, position| {
        let first = position % NODES + position / NODES * NODES * BATCH_ROWS;
        let numbers = (first..rows).step_by(NODES).take(BATCH_ROWS);
        let batch: Vec<Row> = numbers.map(Row::numbered).collect();
        Connection::write_all(connection, &batch).await;
    };
    rate(connect(system, 16).await, |position| position < batches, write).await;
}
