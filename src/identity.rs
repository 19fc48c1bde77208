//! `muster identity`

use std::path::PathBuf;

use anyhow::Result;
use muster_client::{
    AccountFormat, Claim, Identity, Import, ImportIdentitiesResponse, Reason, query,
};
use muster_proto::v1::EnsureIdentityResponse;

use crate::input::read_bytes;
use crate::output::table;
use crate::remote::{ReadFlags, Remote};

const PASSWD_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Give a name its number, or print the one that it has
    #[command(after_help = "Example: muster identity ensure films --format env >> films.env")]
    Ensure {
        /// Lower-case letters, digits and dashes
        name: String,
        /// The pool of a new name [default: default]
        #[arg(long)]
        pool: Option<String>,
        /// Adopt exactly this number, for an account that already exists
        #[arg(long)]
        uid: Option<u32>,
        /// Adopt it even below where the pool was resumed after a restore
        #[arg(long, requires = "uid")]
        force: bool,
        /// Print for a script
        #[arg(long, conflicts_with = "json")]
        format: Option<Format>,
    },
    /// Show one identity
    #[command(after_help = "Example: muster identity show films")]
    Show {
        /// The identity's name
        name: String,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// List the identities by number, retired ones included
    #[command(after_help = "Example: muster identity list --watch")]
    List(ReadFlags),
    /// Print the identities that are not retired, as an account file
    #[command(
        after_help = "Example: muster identity export sysusers > /etc/sysusers.d/muster.conf"
    )]
    Export {
        /// The kind of file
        file: AccountFile,
        /// With the retired ones too, as for an import elsewhere
        #[arg(long)]
        include_retired: bool,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Adopt the hosts' accounts whose numbers lie in a pool: all of them, or none
    #[command(after_help = "Example: muster identity import --dry-run hosts/*.passwd")]
    Import {
        /// Files of passwd lines, or - for standard input
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Report, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Adopt numbers even below where their pool was resumed
        #[arg(long)]
        force: bool,
    },
    /// Retire an identity; its number is never given to another name
    #[command(visible_alias = "retire")]
    #[command(after_help = "Example: muster identity delete films")]
    Delete {
        /// The identity's name
        name: String,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Only the number
    Uid,
    /// PUID= and PGID= lines
    Env,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum AccountFile {
    Passwd,
    Group,
    Sysusers,
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    match command {
        Command::Ensure { name, pool, uid, force, format } => {
            let claim = Claim::new(name).pool(pool.unwrap_or_default());
            let claim = if force { claim.force() } else { claim };
            let ensured =
                remote.client.ensure_identity(uid.into_iter().fold(claim, Claim::uid)).await?;
            let identity = ensured.identity.clone();
            let created = ensured.created;
            let uid = ensured.identity.uid;
            remote.show(&EnsureIdentityResponse { identity: Some(identity), created }, || {
                match format {
                    Some(Format::Uid) => format!("{uid}\n"),
                    Some(Format::Env) => format!("PUID={uid}\nPGID={uid}\n"),
                    None => listing([&ensured.identity]),
                }
            })
        }
        Command::Show { name, read } => {
            remote
                .one(read, query::Identity::named(&name), ("identity", &name), |one| listing([one]))
                .await
        }
        Command::List(read) => {
            remote.list(read, query::Identities::all(), |all| listing(all)).await
        }
        Command::Export { file, include_retired, read } => {
            let format = match file {
                AccountFile::Passwd => AccountFormat::Passwd,
                AccountFile::Group => AccountFormat::Group,
                AccountFile::Sysusers => AccountFormat::Sysusers,
            };
            let render = |text: String| remote.render(&serde_json::json!(text), || text);
            let query = query::Accounts::in_format(format);
            remote
                .read(read, if include_retired { query.including_retired() } else { query }, render)
                .await
        }
        Command::Import { files, dry_run, force } => {
            let read =
                |path: &PathBuf| Ok((path.display().to_string(), read_bytes(path, PASSWD_BYTES)?));
            let import = Import::from_passwd(files.iter().map(read).collect::<Result<Vec<_>>>()?)?;
            let import = if dry_run { import.dry_run() } else { import };
            let report = remote
                .client
                .import_identities(if force { import.force() } else { import })
                .await?;
            remote.show(&report, || import_report(&report))?;
            match report.conflicts.len() {
                0 => Ok(()),
                count => Err(Reason::Conflict
                    .because(format!("nothing was adopted; conflicts: {count}"))
                    .into()),
            }
        }
        Command::Delete { name } => remote.written(
            remote.client.retire_identity(&name).await?,
            &format!("retired identity {name:?}"),
        ),
    }
}

fn listing<'a>(identities: impl IntoIterator<Item = &'a Identity>) -> String {
    let row = |identity: &Identity| {
        let Identity { name, uid, account, pool, retired, .. } = identity.clone();
        [name, uid.to_string(), account, pool, if retired { "retired" } else { "active" }.into()]
    };
    table(["NAME", "UID", "ACCOUNT", "POOL", "STATE"], identities.into_iter().map(row))
}

fn import_report(report: &ImportIdentitiesResponse) -> String {
    let verb = if report.applied { "adopted" } else { "to adopt" };
    let new = report.adopted.len();
    let known = report.known;
    let ignored = report.ignored;
    let mut text = format!("{new} {verb}, {known} already known, {ignored} in no pool\n");
    if new > 0 {
        text += &format!("\n{}", listing(&report.adopted));
    }
    if !report.conflicts.is_empty() {
        text += &format!("\nConflicts:\n  {}\n", report.conflicts.join("\n  "));
    }
    if !report.strays.is_empty() {
        let advice =
            "Named like identities, but in no pool. If a pool or a range was lost, add it first:";
        text += &format!("\n{advice}\n  {}\n", report.strays.join("\n  "));
    }
    if !report.fenced_pools.is_empty() {
        text += "\nThe lowest safe numbers, if every number in use is in these files. One that only a\n\
                 container runs as is not, so add a margin for those.\n";
    }
    for (pool, next) in
        report.safe_next.iter().filter(|(pool, _)| report.fenced_pools.contains(pool))
    {
        text += &format!("  muster pool resume {pool} --next {next}\n");
    }
    text
}
