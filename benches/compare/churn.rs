//! Full load for a long time at a constant size. It must cause no election, and memory and disk
//! must level off.

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, Instant};

use muster_harness::resident_mib;

use crate::load::{Counter, fill, lasting, rate};
use crate::row::{Row, service_of};
use crate::systems::muster::{Muster, Via};
use crate::systems::muster_caller::Caller;
use crate::systems::{Connection, System};

const WRITERS: usize = 256;
const PERIODS: u32 = 10;
/// Of the second half's peak over the first half's.
const MOST_GROWTH: f64 = 1.1;

/// Returns whether both levelled off.
pub(crate) async fn run(muster: Muster, rows: usize, time: Duration) -> bool {
    fill(&muster, rows).await;
    let leader = muster.leader().await;
    let mut callers = Vec::new();
    let term = async || muster.admin(leader).status().await.unwrap().term;
    let first_term = term().await;
    for at in 0..WRITERS {
        callers.push(muster.connect_via(leader, [Via::Http, Via::Library][at % 2]).await.unwrap());
    }
    // By place, the number of the row that has it. A writer takes a place out while it works on it.
    let places = RefCell::new((0..rows).collect::<std::collections::VecDeque<_>>());
    let replaced = Counter::default();
    let replace = async |caller: &mut Caller, _| {
        let old = places.borrow_mut().pop_front().unwrap();
        let row = |number| Row::new(service_of(number % rows), number);
        assert!(caller.write(&row(old + rows)).await && caller.delete(&row(old)).await);
        places.borrow_mut().push_back(old + rows);
        replaced.next();
    };

    println!("| Minute | Writes/s | Peak resident MiB | Peak MiB on disk |\n|--:|--:|--:|--:|");
    let period = time / PERIODS;
    let began = Instant::now();
    let mut peaks = Vec::new();
    let sample = async {
        for _ in 0..PERIODS {
            let before = replaced.count();
            let end = Instant::now() + period;
            let mut peak = [0.0_f64; 2];
            while Instant::now() < end {
                tokio::time::sleep(period.min(Duration::from_millis(250))).await;
                for server in 0..muster.size() {
                    peak[0] = peak[0].max(resident_mib(muster.pid(server)));
                    peak[1] = peak[1].max(mib_under(&muster.data_dir(server)));
                }
            }
            let writes = 2.0 * (replaced.count() - before) as f64 / period.as_secs_f64();
            println!(
                "| {:.0} | {writes:.0} | {:.0} | {:.0} |",
                began.elapsed().as_secs_f64() / 60.0,
                peak[0],
                peak[1]
            );
            peaks.push(peak);
        }
    };
    futures::future::join(rate(callers, lasting(time), replace), sample).await;
    assert_eq!(term().await, first_term, "the load caused an election");

    let (early, late) = peaks.split_at(peaks.len() / 2);
    let most =
        |peaks: &[[f64; 2]], of: usize| peaks.iter().map(|peak| peak[of]).fold(0.0, f64::max);
    let [memory, disk] = [0, 1].map(|of| most(late, of) / most(early, of));
    println!(
        "\nNo election. The second half's peak over the first's: memory {memory:.2}, disk {disk:.2}."
    );
    memory.max(disk) <= MOST_GROWTH
}

/// A file may be deleted while it is counted.
pub(crate) fn mib_under(path: &Path) -> f64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| mib_under(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0.0, |file| file.len() as f64 / f64::from(1 << 20)),
    }
}
