//! muster beside etcd: three servers each on loopback, syncing to disk, given the same work.
//!
//! `cargo bench` runs it in full. `cargo bench -- --smoke` only shows that it runs.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod etcd;
mod muster;
mod work;

use clap::Parser;

use work::{FIGURES, Scale, measure};

#[derive(Parser)]
struct Args {
    /// How many times to run each system; the runs alternate
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// One short run with few rows
    #[arg(long)]
    smoke: bool,
    /// Leave etcd out
    #[arg(long)]
    alone: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// The median, then the text of it and of the range.
fn summary(mut values: Vec<f64>) -> Option<(f64, String)> {
    values.sort_by(f64::total_cmp);
    let median = *values.get(values.len() / 2)?;
    let digits = if median < 10.0 { 2 } else { 0 };
    Some((
        median,
        format!("{median:.digits$} ({:.digits$}-{:.digits$})", values[0], values.last()?),
    ))
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse();
    let (scale, runs) = if args.smoke { (Scale::SMOKE, 1) } else { (Scale::FULL, args.runs) };
    let peer = etcd::version().filter(|_| !args.alone);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for run in 1..=runs {
        eprintln!("run {run} of {runs}");
        ours.push(measure(muster::Muster::start().await, scale).await);
        if peer.is_some() {
            theirs.push(measure(etcd::Etcd::start().await, scale).await);
        }
    }

    let peer = peer.unwrap_or("etcd (not run)".into());
    println!("Median and range of {runs} runs, with {} rows.\n", scale.rows);
    println!("| | muster | {peer} | ratio |\n|---|--:|--:|--:|");
    for (at, figure) in FIGURES.into_iter().enumerate() {
        let of = |runs: &[[f64; FIGURES.len()]]| summary(runs.iter().map(|run| run[at]).collect());
        let (median, text) = of(&ours).unwrap();
        let beside = of(&theirs).map(|(other, text)| format!("{text} | {:.2}", median / other));
        println!("| {figure} | {text} | {} |", beside.unwrap_or("missing | ".into()));
    }
}
