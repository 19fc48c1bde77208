//! `muster identity`

use anyhow::Result;
use muster_client::{AccountFormat, Claim, Identity, query};
use muster_proto::v1::EnsureIdentityResponse;

use crate::output::table;
use crate::remote::{ReadFlags, Remote, found};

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
        /// Print for a script
        #[arg(long, conflicts_with = "json")]
        format: Option<Format>,
    },
    /// Show one identity
    Show {
        /// The identity's name
        name: String,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// List the identities by number, retired ones included
    List(ReadFlags),
    /// Print the identities that are not retired, as an account file
    #[command(
        after_help = "Example: muster identity export sysusers > /etc/sysusers.d/muster.conf"
    )]
    Export {
        /// The kind of file
        file: AccountFile,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Retire an identity; its number is never given to another name
    #[command(visible_alias = "retire")]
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
        Command::Ensure { name, pool, uid, format } => {
            let claim = Claim::new(name).pool(pool.unwrap_or_default());
            let ensured =
                remote.client.ensure_identity(uid.into_iter().fold(claim, Claim::uid)).await?;
            let (identity, created, uid) =
                (ensured.identity.clone(), ensured.created, ensured.identity.uid);
            remote.show(&EnsureIdentityResponse { identity: Some(identity), created }, || {
                match format {
                    Some(Format::Uid) => format!("{uid}\n"),
                    Some(Format::Env) => format!("PUID={uid}\nPGID={uid}\n"),
                    None => listing([&ensured.identity]),
                }
            })
        }
        Command::Show { name, read } => {
            let render = |identity| {
                let identity = found(identity, "identity", &name)?;
                remote.render(&identity, || listing([&identity]))
            };
            remote.read(read, query::Identity::named(&name), render).await
        }
        Command::List(read) => {
            remote
                .read(read, query::Identities::all(), |all| remote.render(&all, || listing(&all)))
                .await
        }
        Command::Export { file, read } => {
            let format = match file {
                AccountFile::Passwd => AccountFormat::Passwd,
                AccountFile::Group => AccountFormat::Group,
                AccountFile::Sysusers => AccountFormat::Sysusers,
            };
            let render = |text: String| remote.render(&serde_json::json!(text), || text);
            remote.read(read, query::Accounts::in_format(format), render).await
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
