//! Runs whole clusters on simulated time, network and disks. The seed decides all that happens.
//!
//! [`machine`] is the simulated hardware, and knows nothing of muster but its platform. [`scenario`]
//! puts real servers, clients and agents on it, injects faults and checks the promises. [`batch`]
//! gives each seed a process of its own.

mod batch;
mod machine;
mod scenario;
mod timeline;

use std::ops::Range;
use std::process::ExitCode;

use clap::Parser;

use batch::RunOptions;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs muster clusters under simulated faults, and fails if a promise is broken.
#[derive(Parser)]
#[command(name = "tests/simulation/run")]
#[command(group = clap::ArgGroup::new("which").required(true))]
struct Options {
    /// Run the seeds from FROM up to but not including TO, and print how often each path was reached
    #[arg(long, value_name = "FROM..TO", value_parser = parse_range, group = "which")]
    seeds: Option<Range<u64>>,
    /// Run one seed
    #[arg(long, value_name = "N", group = "which")]
    seed: Option<u64>,
    #[command(flatten)]
    run: RunOptions,
    /// Start no more seeds after one has failed
    #[arg(long, conflicts_with = "seed")]
    fail_fast: bool,
    /// Run the seed in this process, which has been given the preloaded library
    #[arg(long, hide = true, requires = "seed")]
    in_process: bool,
}

fn parse_range(text: &str) -> Result<Range<u64>, String> {
    let (from, to) = text.split_once("..").ok_or("write two numbers with .. between them")?;
    let parse = |number: &str| number.parse().map_err(|_| format!("{number:?} is not a number"));
    let range = parse(from)?..parse(to)?;
    if range.is_empty() {
        return Err("the range is empty, since TO is not included".into());
    }
    Ok(range)
}

fn main() -> ExitCode {
    let options = Options::parse();
    let has_passed = match (options.seed, options.seeds) {
        (Some(seed), _) if options.in_process => batch::run_here(seed, options.run),
        (Some(seed), _) => batch::run_one(seed, &options.run),
        (None, seeds) => {
            batch::run_many(seeds.unwrap_or_default(), &options.run, options.fail_fast)
        }
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
