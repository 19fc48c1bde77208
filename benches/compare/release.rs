//! This build beside an earlier release. The two differ by less than the machine's speed drifts
//! in a minute, so both clusters run at once and take short turns.

use std::path::Path;
use std::time::Duration;

use crate::figures::{Figure, percentile};
use crate::load::{connect, lasting, latencies, rate};
use crate::report::rounded;
use crate::row::Row;
use crate::systems::Connection;
use crate::systems::muster::{Muster, Options, version};
use crate::work::Rewrites;

const TURN: Duration = Duration::from_millis(250);
/// Lets one cluster finish its background work before the other is timed.
const PAUSE: Duration = Duration::from_millis(50);

struct Contender {
    muster: Muster,
    rewrites: Rewrites,
    rows: usize,
}

impl Contender {
    async fn take_turn(&self, figure: Figure, round: usize) -> f64 {
        tokio::time::sleep(PAUSE).await;
        if figure == Figure::WriteLatency {
            let mut lone = connect(&self.muster, 1).await.remove(0);
            let taken = latencies(TURN, async || self.rewrites.next(&mut lone).await).await;
            return percentile(&taken, 50);
        }
        let register = async |connection: &mut _, number| {
            let row = Row::numbered((round * 7919 + number) % self.rows).at_port(round as u16);
            assert!(Connection::write(connection, &row).await);
        };
        rate(connect(&self.muster, 256).await, lasting(TURN), register).await
    }
}

const FIGURES: [Figure; 2] = [Figure::Registrations, Figure::WriteLatency];

/// Each cluster's value in each round, for one figure.
type Samples = [Vec<f64>; 2];

/// The cluster that starts second is a little faster, so the two take turns in starting too.
pub(crate) async fn run(binaries: [&Path; 2], rows: usize, starts: usize, rounds: usize) {
    let mut samples: [Samples; 2] = Default::default();
    for start in 0..starts {
        let mut contenders = Vec::new();
        for at in [start % 2, 1 - start % 2] {
            let muster = Muster::start(binaries[at], 3, Options::default()).await;
            crate::load::fill(&muster, rows).await;
            contenders.push((at, Contender { muster, rewrites: Rewrites::default(), rows }));
        }
        for (figure, values) in FIGURES.into_iter().zip(&mut samples) {
            for round in 0..rounds {
                for (at, contender) in &contenders {
                    values[*at].push(contender.take_turn(figure, round).await);
                }
                contenders.reverse();
            }
        }
    }
    let [own, previous] = binaries.map(|binary| version(binary).unwrap());
    println!("| | {own} | {previous} | Ratio | Its quartiles |\n|---|--:|--:|--:|--:|");
    for (figure, values) in FIGURES.into_iter().zip(samples) {
        let ratios: Vec<f64> = values[0].iter().zip(&values[1]).map(|(a, b)| a / b).collect();
        let [own, previous] = values.map(|all| rounded(percentile(&all, 50)));
        let [low, median, high] = [25, 50, 75].map(|percent| rounded(percentile(&ratios, percent)));
        println!("| {} | {own} | {previous} | {median} | {low}-{high} |", figure.label());
    }
    println!();
}
