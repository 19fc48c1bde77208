//! `muster pool`

use std::ops::RangeInclusive;

use anyhow::Result;
use muster_client::{Pool, PoolSpec, Range, Reason, query};
use muster_proto::SYSTEMD_DYNAMIC_USERS;

use crate::output::{remark, table};
use crate::remote::{ReadFlags, Remote};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a pool
    #[command(after_help = "Example: muster pool create batch 70000-79999 --prefix job-")]
    Create {
        #[command(flatten)]
        numbers: Numbers,
        /// What its accounts start with [default: mesh-]
        #[arg(long)]
        prefix: Option<String>,
    },
    /// Add ranges to a pool
    #[command(after_help = "Example: muster pool extend default 80000-89999")]
    Extend(Numbers),
    /// Lift the fence that a restore put up
    #[command(after_help = "`muster identity import --dry-run` proposes the number.

Example: muster pool resume default --next 50200")]
    Resume {
        /// The pool's name
        name: String,
        /// Above every number that may have been issued; no lower one is chosen
        #[arg(long, value_name = "NUMBER")]
        next: u32,
        /// Resume even though a higher number is known to be in use
        #[arg(long)]
        force: bool,
    },
    /// Delete a pool that has never issued a number
    #[command(after_help = "Example: muster pool delete batch")]
    Delete {
        /// The pool's name
        name: String,
    },
    /// List the pools and how full each is
    #[command(after_help = "Example: muster pool list")]
    List(ReadFlags),
}

#[derive(clap::Args)]
struct Numbers {
    /// The pool's name
    name: String,
    /// Ranges, both ends included
    #[arg(required = true, value_name = "LOW-HIGH", value_delimiter = ',', value_parser = range)]
    ranges: Vec<RangeInclusive<u32>>,
}

fn range(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let ends = text
        .split_once('-')
        .and_then(|(low, high)| Some(low.trim().parse().ok()?..=high.trim().parse().ok()?));
    ends.ok_or("expected LOW-HIGH, such as 70000-79999")
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    let (spec, ranges) = match command {
        Command::List(read) => {
            return remote.list(read, query::Pools::all(), |all| listing(all)).await;
        }
        Command::Delete { name } => {
            let index = remote.client.delete_pool(&name).await?;
            return remote.written(index, &format!("deleted pool {name:?}"));
        }
        Command::Resume { name, next, force } => {
            if !force {
                check_nothing_above(&remote, &name, next).await?;
            }
            let pool = remote.client.resume_pool(&name, next).await?;
            return remote.show(&pool, || listing([&pool]));
        }
        Command::Create { numbers, prefix } => {
            check_is_new(&remote, &numbers).await?;
            (prefix.into_iter().fold(PoolSpec::new(numbers.name), PoolSpec::prefix), numbers.ranges)
        }
        Command::Extend(numbers) => (PoolSpec::extending(numbers.name), numbers.ranges),
    };
    let pool = remote.client.put_pool(ranges.iter().cloned().fold(spec, PoolSpec::range)).await?;
    warn_of_hosts_numbers(&ranges);
    if pool.fenced {
        remark(
            "This cluster replaced one that may have used these numbers; see `muster pool resume`.",
        );
    }
    remote.show(&pool, || listing([&pool]))
}

/// Only an agent knows what its host gives out, but these are the defaults.
fn warn_of_hosts_numbers(ranges: &[RangeInclusive<u32>]) {
    for (usual, holder) in [
        (
            Range::new(1000, 60_000),
            "`useradd` gives to people, unless UID_MIN and UID_MAX say otherwise",
        ),
        (SYSTEMD_DYNAMIC_USERS, "systemd gives to its dynamic users"),
        (Range::new(100_000, 600_100_000), "`useradd` lends to people through /etc/subuid"),
    ] {
        if ranges.iter().any(|own| usual.overlaps(&Range::new(*own.start(), *own.end()))) {
            remark(&format!("warning: the pool reaches into {usual}, which {holder}"));
        }
    }
}

/// The API makes a pool or widens it alike, and widening cannot be undone.
async fn check_is_new(remote: &Remote, Numbers { name, ranges }: &Numbers) -> Result<()> {
    let pools = remote.client.read(query::Pools::all()).await?.value;
    let is_wider = |pool: &&Pool| {
        !ranges.iter().all(|asked| pool.ranges.iter().any(|r| *asked == (r.low..=r.high)))
    };
    let Some(pool) = pools.iter().filter(is_wider).find(|pool| pool.name == *name) else {
        return Ok(());
    };
    let message = format!(
        "pool {name:?} exists ({}); add to it with `muster pool extend`",
        pool.ranges_text()
    );
    Err(Reason::Conflict.because(message).into())
}

/// Numbers are issued lowest first, so the gaps below a known one were probably issued too.
async fn check_nothing_above(remote: &Remote, pool: &str, next: u32) -> Result<()> {
    let identities = remote.client.read(query::Identities::all()).await?.value;
    let Some(highest) = identities.iter().rfind(|i| i.pool == pool && i.uid >= next) else {
        return Ok(());
    };
    let message = format!(
        "{} has {}, so the numbers from {next} to there may be in use; resume above it, or pass --force",
        highest.name, highest.uid
    );
    Err(Reason::Conflict.because(message).into())
}

fn listing<'a>(pools: impl IntoIterator<Item = &'a Pool>) -> String {
    let row = |pool: &Pool| {
        let next = match (pool.next, pool.awaited_uids.first()) {
            _ if pool.fenced => "fenced".into(),
            (_, Some(uid)) => format!("awaits the import of {uid}"),
            (Some(next), None) => next.to_string(),
            (None, None) => "full".into(),
        };
        let issued = format!("{} of {}", pool.issued, pool.size());
        [pool.name.clone(), pool.prefix.clone(), pool.ranges_text(), issued, next]
    };
    table(["POOL", "PREFIX", "RANGES", "ISSUED", "NEXT"], pools.into_iter().map(row))
}
