//! Real clusters on loopback, one at a time, each syncing to disk and given the same work.
//!
//! `cargo bench --bench compare -- --help` lists the ways to run it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bounds;
mod chart;
mod churn;
mod coordination;
mod figures;
mod floor;
mod load;
mod plans;
mod release;
mod report;
mod row;
mod snapshots;
mod systems;
mod watchers;
mod work;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use figures::{Figure, Figures};
use plans::{Column, Kind, Plan};
use report::Runs;
use systems::muster::{Muster, Options};
use systems::{etcd, nomad, zookeeper};
use work::{Scale, measure};

/// The load shares its cores with the servers, so it is made cheaply.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, ValueEnum)]
enum Study {
    /// muster beside Nomad, etcd and ZooKeeper
    Peers,
    /// muster with ten times the rows, and with five servers
    Growth,
    /// muster on the other paths that users take
    Paths,
    /// muster under full load at a constant size
    Churn,
    /// muster beside the binary that --previous names
    Release,
    /// muster's disk under heavy rewrites, and its restart after costly commands
    Bounds,
}

#[derive(Parser)]
struct Args {
    #[arg(default_value = "peers")]
    studies: Vec<Study>,
    /// How many times to run each cluster; the runs are interleaved
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// In thousands
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    rows: u16,
    /// How long the churn lasts
    #[arg(long, default_value = "20m", value_parser = humantime::parse_duration)]
    time: Duration,
    /// Only these columns
    #[arg(long, value_delimiter = ',')]
    columns: Vec<String>,
    /// Only these figures
    #[arg(long, value_delimiter = ',')]
    figures: Vec<Figure>,
    /// Draw muster beside its peers in this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// The muster to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_muster"))]
    binary: PathBuf,
    /// An earlier release, for the study `release`
    #[arg(long, required_if_eq("studies", "release"))]
    previous: Option<PathBuf>,
    /// Only show that every study runs, with every peer
    #[arg(long)]
    smoke: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut args = Args::parse();
    if args.smoke {
        args.studies = Study::value_variants().into();
        args.runs = 1;
        args.rows = 1;
        args.time = Duration::from_secs(1);
        args.previous = Some(args.binary.clone());
    }
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    println!("{}\n", floor::describe());
    for study in &args.studies {
        match study {
            Study::Peers => {
                let columns = args.follow(plans::peers()).await;
                let ours =
                    columns.iter().filter(|column| ["muster", "library"].contains(&column.name));
                args.chart
                    .iter()
                    .for_each(|path| chart::draw(path, &columns, ours.clone().count()).unwrap());
            }
            Study::Growth => drop(args.follow(plans::growth()).await),
            Study::Paths => drop(args.follow(plans::paths()).await),
            Study::Release => {
                let binaries = [&*args.binary, args.previous.as_deref().unwrap()];
                let (starts, rounds) = if args.smoke { (1, 1) } else { (4, 40) };
                release::run(binaries, args.scale(1).rows, starts, rounds).await;
            }
            Study::Bounds => {
                let (seconds, drains) = if args.smoke { (1, 10) } else { (40, 1000) };
                let is_met = bounds::run(&args.binary, Duration::from_secs(seconds), drains).await;
                assert!(is_met || args.smoke);
            }
            Study::Churn => {
                let muster = Muster::start(&args.binary, 3, Options::default()).await;
                assert!(churn::run(muster, args.scale(1).rows, args.time).await || args.smoke);
            }
        }
    }
}

impl Args {
    fn scale(&self, size: usize) -> Scale {
        let (phase_ms, watchers) = if self.smoke { (100, 10) } else { (3000, 1000) };
        Scale {
            rows: usize::from(self.rows) * 1000 * size,
            phase: Duration::from_millis(phase_ms),
            watchers,
        }
    }

    async fn follow(&self, Plan { mut columns, targets }: Plan) -> Vec<Runs> {
        columns.retain(|column| {
            self.columns.is_empty()
                || self.columns.iter().any(|name| name.eq_ignore_ascii_case(column.name))
        });
        let begin = |column: &Column| Runs {
            name: column.name,
            version: self.version(column.kind),
            runs: Vec::new(),
        };
        let mut results: Vec<Runs> = columns.iter().map(begin).collect();
        for run in 1..=self.runs {
            for (column, result) in columns.iter().zip(&mut results) {
                assert!(result.version.is_some() || !self.smoke, "{} is missing", column.name);
                if result.version.is_some() {
                    result.runs.push(self.run(column).await);
                    eprintln!(
                        "{}, run {run} of {}: {:.2?}",
                        column.name,
                        self.runs,
                        result.runs[run - 1]
                    );
                }
            }
        }
        println!("Median and range of {} runs, with {} rows.\n", self.runs, self.scale(1).rows);
        report::print_figures(&results);
        if !targets.is_empty() {
            report::print_targets(&results, &targets);
        }
        println!();
        results
    }

    async fn run(&self, column: &Column) -> Figures {
        let scale = self.scale(column.size);
        let servers = column.servers;
        let mut wanted = column.figures.clone();
        wanted.retain(|figure| self.figures.is_empty() || self.figures.contains(figure));
        match column.kind {
            Kind::Muster(options) => {
                // Consul's listener takes half of the HTTP connections, and with a usual limit on open files
                // the rest are too few for the quiet watchers. So those get a cluster of their own.
                let quiet: Vec<_> =
                    wanted.extract_if(.., |own| *own == Figure::QuietWatchers).collect();
                let mut figures = Figures::new();
                for (options, wanted) in
                    [(options, wanted), (Options { consul: false, ..options }, quiet)]
                {
                    if !wanted.is_empty() {
                        let muster = Muster::start(&self.binary, servers, options).await;
                        figures.extend(measure(muster, scale, &wanted).await);
                    }
                }
                figures
            }
            Kind::Nomad => measure(nomad::Nomad::start(servers).await, scale, &wanted).await,
            Kind::Etcd => measure(etcd::Etcd::start(servers), scale, &wanted).await,
            Kind::ZooKeeper => {
                measure(zookeeper::ZooKeeper::start(servers, 5 * scale.phase).await, scale, &wanted)
                    .await
            }
        }
    }

    fn version(&self, kind: Kind) -> Option<String> {
        match kind {
            Kind::Muster(_) => systems::muster::version(&self.binary),
            Kind::Nomad => nomad::version(),
            Kind::Etcd => etcd::version(),
            Kind::ZooKeeper => zookeeper::version(),
        }
    }
}
