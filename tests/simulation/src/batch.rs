//! Runs each seed in a process of its own, and adds up their reports.
//!
//! Dependencies keep counters and hash keys in statics, so a seed that followed another in one
//! process would not run as it does alone.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::ops::Range;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use parking_lot::Mutex;
use tracing_subscriber::filter::Targets;

use crate::scenario::{self, Script};
use crate::timeline::{Report, Timeline};

/// Simulated time stands still while a task spins, so only real time can end such a run.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub(crate) struct RunOptions {
    /// Inject the faults of this script, and none that the seed chooses
    #[arg(long, value_name = "NAME")]
    script: Option<Script>,
    /// Print the run's timeline, with every call of a client
    #[arg(long, conflicts_with = "seeds")]
    trace: bool,
    /// Show more of the servers' logs in the timeline, such as openraft=debug
    #[arg(long, value_name = "FILTER", conflicts_with = "seeds")]
    log: Option<Targets>,
}

impl RunOptions {
    fn to_arguments(&self) -> Vec<String> {
        let script = self.script.and_then(|script| script.to_possible_value());
        let mut arguments = Vec::new();
        arguments.extend(script.map(|script| format!("--script={}", script.get_name())));
        arguments.extend(self.trace.then(|| "--trace".to_owned()));
        arguments.extend(self.log.as_ref().map(|filter| format!("--log={filter}")));
        arguments
    }
}

/// Prints the timeline on standard output, and the report as the last line of standard error.
pub(crate) fn run_here(seed: u64, options: RunOptions) -> bool {
    let timeline = Timeline::default();
    timeline.install(options.log.unwrap_or_default());
    let watched = timeline.clone();
    thread::spawn(move || exit_at_standstill(&watched));
    let report = scenario::run(seed, options.script, timeline, options.trace);
    eprintln!("{}", serde_json::to_string(&report).unwrap());
    report.violation.is_none()
}

fn exit_at_standstill(timeline: &Timeline) {
    loop {
        let before_ms = timeline.now_ms();
        thread::sleep(LONGEST_STANDSTILL);
        if timeline.now_ms() == before_ms && !timeline.has_ended() {
            eprintln!("time stands still at {before_ms} ms, since a task never waits");
            std::process::exit(1);
        }
    }
}

/// Returns the report, and the timeline unless `--trace` has sent that to standard output.
fn run_apart(seed: u64, options: &RunOptions) -> (Report, Vec<u8>) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--in-process", "--seed", &seed.to_string()]);
    command.env("LD_PRELOAD", env!("REPEATABLE_LIBRARY"));
    // A run is short, and giving memory back would take a tenth of its time.
    command.env("MIMALLOC_PURGE_DELAY", "-1").env("MIMALLOC_ALLOW_THP", "1");
    command.args(options.to_arguments());
    if options.trace {
        command.stdout(Stdio::inherit());
    }
    let output = command.output().expect("cannot start a run");
    let errors = String::from_utf8_lossy(&output.stderr);
    let report = serde_json::from_str(errors.lines().last().unwrap_or_default());
    let report = report.unwrap_or_else(|_| Report {
        violation: Some(format!("the run ended with {}: {}", output.status, errors.trim())),
        ..Report::default()
    });
    (report, output.stdout)
}

fn print_failure(seed: u64, violation: &str, timeline: &[u8]) {
    // The reader may be `head`.
    let _ = stdout().write_all(timeline);
    eprintln!("seed {seed} failed: {violation}");
}

pub(crate) fn run_one(seed: u64, options: &RunOptions) -> bool {
    let (report, timeline) = run_apart(seed, options);
    match &report.violation {
        Some(violation) => print_failure(seed, violation, &timeline),
        None => eprintln!("seed {seed}: no violation in {} ms", report.simulated_ms),
    }
    report.violation.is_none()
}

#[derive(Default)]
struct Totals {
    seeds: u64,
    simulated_ms: u64,
    failed: Vec<u64>,
    /// How often each thing was counted, and in how many seeds.
    counts: BTreeMap<String, (u64, u64)>,
}

impl Totals {
    /// Only the first failure's timeline is printed.
    fn add(&mut self, seed: u64, report: Report, timeline: &[u8]) {
        self.seeds += 1;
        self.simulated_ms += report.simulated_ms;
        for (name, count) in report.counts {
            let (times, seeds) = self.counts.entry(name).or_default();
            *times += count;
            *seeds += 1;
        }
        if let Some(violation) = report.violation {
            print_failure(seed, &violation, if self.failed.is_empty() { timeline } else { &[] });
            self.failed.push(seed);
        }
    }

    fn print(&self, real_time: Duration, cores: usize) {
        println!("\n| Reached | Times | Seeds |\n|---|--:|--:|");
        for (name, (times, seeds)) in &self.counts {
            println!("| {name} | {times} | {seeds} |");
        }
        let simulated_seconds = self.simulated_ms as f64 / 1000.0;
        println!(
            "\n{} seeds, {:.2} simulated hours in {:.0} s on {cores} cores: {:.0} times real time",
            self.seeds,
            simulated_seconds / 3600.0,
            real_time.as_secs_f64(),
            simulated_seconds / real_time.as_secs_f64(),
        );
        match self.failed.iter().min() {
            None => println!("no violation"),
            Some(first) => println!(
                "{} failed; to see the first again, put --seed {first} --trace in the place of --seeds",
                self.failed.len()
            ),
        }
    }
}

pub(crate) fn run_many(seeds: Range<u64>, options: &RunOptions, fails_fast: bool) -> bool {
    let began = Instant::now();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let waiting = Mutex::new(seeds);
    let totals = Mutex::new(Totals::default());
    let next_seed = || {
        let has_failed = !totals.lock().failed.is_empty();
        if fails_fast && has_failed { None } else { waiting.lock().next() }
    };
    thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let (report, timeline) = run_apart(seed, options);
                    totals.lock().add(seed, report, &timeline);
                }
            });
        }
    });
    let totals = totals.into_inner();
    totals.print(began.elapsed(), cores);
    totals.failed.is_empty()
}
