//! `muster snapshot`

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use muster_client::{Identity, Reason};
use muster_server::backup::{self, Summary};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::output::{fields, table};
use crate::remote::Remote;
use crate::server::RELEASE;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Save a backup; the file is replaced only by one that has been checked
    #[command(after_help = "Example: muster snapshot save muster.backup")]
    Save {
        /// Where to save it
        file: PathBuf,
        /// Save a server's own state, which may be old, and needs no leader
        #[arg(long)]
        stale: bool,
    },
    /// Check a backup and show what it holds; needs no cluster
    #[command(after_help = "Example: muster snapshot inspect muster.backup")]
    Inspect {
        /// The backup
        file: PathBuf,
    },
    /// Go back to a backup, but keep every identity and pool that has come since
    #[command(
        after_help = "Tokens, roles and policies go back too: revoke again what was revoked since.

Example: muster snapshot restore muster.backup"
    )]
    Restore {
        /// The backup
        file: PathBuf,
    },
    /// Make a backup from a stopped server's data directory; needs no cluster
    #[command(
        after_help = "Example: muster snapshot recover --data-dir /var/lib/muster-server recovered.backup"
    )]
    Recover {
        /// The server's data directory
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
        /// Where to save the backup
        file: PathBuf,
    },
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    match command {
        Command::Save { file, stale } => {
            let client = if stale { remote.client.stale() } else { remote.client.clone() };
            let mut draft = draft_of(&file)?;
            let mut download = client.save_backup().await?;
            let progress = progress_bar(None)?;
            while let Some(piece) = download.next().await? {
                draft.write_all(&piece).with_context(|| cannot_write(&file))?;
                progress.inc(piece.len() as u64);
            }
            drop(progress);
            report(&remote, &publish(draft, &file)?, None)
        }
        Command::Inspect { file } => {
            report(&remote, &backup::inspect(open(&file)?, &RELEASE.parse()?)?, None)
        }
        Command::Restore { file } => {
            let progress = progress_bar(Some(open(&file)?.metadata()?.len()))?;
            let shown = progress.clone();
            let restored =
                remote.client.restore_backup(&file, move |sent| shown.set_position(sent)).await;
            progress.finish_and_clear();
            let restored = restored?;
            remote.show(&restored, || match restored.fenced_pools.join(", ") {
                none if none.is_empty() => "restored\n".into(),
                pools => format!(
                    "restored\nfenced pools: {pools}\n\
                     They choose no number until `muster identity import` and `muster pool resume`.\n"
                ),
            })
        }
        Command::Recover { data_dir, file } => {
            let draft = draft_of(&file)?;
            let recovered = backup::recover(&data_dir, &RELEASE.parse()?)?;
            recovered.write_backup(draft.as_file()).with_context(|| cannot_write(&file))?;
            report(&remote, &publish(draft, &file)?, Some(&recovered.unconfirmed))
        }
    }
}

/// Drawn on standard error, and only if that is a terminal.
fn progress_bar(bytes: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{spinner} {bar:30} {bytes} of {total_bytes}"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} at {bytes_per_sec}"),
    };
    let bar = bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(std::time::Duration::from_millis(100));
    Ok(bar)
}

fn open(file: &Path) -> Result<File> {
    Ok(File::open(file).map_err(|error| {
        Reason::Invalid.because(format!("cannot read {}: {error}", file.display()))
    })?)
}

fn cannot_write(file: &Path) -> String {
    format!("cannot write {}", file.display())
}

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Readable by its owner alone, since a backup holds the hashes of secrets.
fn draft_of(file: &Path) -> Result<NamedTempFile> {
    // The rename would replace a device such as /dev/stdout.
    if file == Path::new("-") || file.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Reason::Invalid
            .because(format!("{} is not a regular file", file.display()))
            .into());
    }
    NamedTempFile::with_prefix_in(".muster-", directory_of(file))
        .with_context(|| cannot_write(file))
}

fn publish(mut draft: NamedTempFile, file: &Path) -> Result<Summary> {
    draft.rewind()?;
    let summary = backup::inspect(draft.as_file(), &RELEASE.parse()?)?;
    let keep = || {
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        File::open(directory_of(file))?.sync_all()
    };
    keep().with_context(|| cannot_write(file))?;
    Ok(summary)
}

fn report(remote: &Remote, summary: &Summary, unconfirmed: Option<&Vec<Identity>>) -> Result<()> {
    let facts = [
        ("ClusterID", json!(format!("{:016x}", summary.cluster_id))),
        ("Made", json!(humantime::format_rfc3339_seconds(summary.made).to_string())),
        ("Recovered", json!(summary.is_recovered)),
        ("Version", json!(summary.version.to_string())),
        ("Index", json!(summary.index)),
    ];
    let counts = summary.row_counts.iter().map(|&(table, rows)| (table, json!(rows)));
    let digest = summary.digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let facts: Vec<_> =
        facts.into_iter().chain(counts).chain([("Digest", digest.into())]).collect();
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut text = fields(facts.iter().map(|(name, value)| (*name, plain(value))));
    let mut object: Value = facts.into_iter().collect();
    if let Some(all) = unconfirmed {
        object["Unconfirmed"] =
            all.iter().map(|i| json!({"Name": i.name, "Pool": i.pool, "UID": i.uid})).collect();
        if !all.is_empty() {
            text +=
                "\nUnconfirmed, and not in the backup. Resume each pool above these numbers too:\n";
            text += &table(
                ["NAME", "POOL", "UID"],
                all.iter().map(|i| [i.name.clone(), i.pool.clone(), i.uid.to_string()]),
            );
        }
    }
    remote.show(&object, || text)
}
