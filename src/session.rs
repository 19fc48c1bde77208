//! `muster session`

use std::time::Duration;

use anyhow::Result;
use muster_client::{Session, SessionSpec, query};
use muster_proto::format_duration;
use muster_proto::limits::{LONGEST_LOCK_DELAY, TTL};

use crate::output::table;
use crate::remote::{ReadFlags, Remote};
use crate::values::within;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a session, and print its id
    #[command(after_help = "Example: muster session create nightly --ttl 30s")]
    Create(Create),
    /// Start a session's TTL afresh
    #[command(after_help = "Example: muster session renew 3f0c1d9e-7a42-4b63-9e18-2c6d84a7b3f1")]
    Renew { id: String },
    /// End a session; its locks are free after its lock delay
    #[command(after_help = "Example: muster session destroy 3f0c1d9e-7a42-4b63-9e18-2c6d84a7b3f1")]
    Destroy { id: String },
    /// List the sessions
    #[command(after_help = "Example: muster session list --node db-1")]
    List {
        /// Only those of the node with this name
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Show one session
    #[command(after_help = "Example: muster session show 3f0c1d9e-7a42-4b63-9e18-2c6d84a7b3f1")]
    Show {
        id: String,
        #[command(flatten)]
        read: ReadFlags,
    },
}

#[derive(clap::Args)]
struct Create {
    /// For people
    name: Option<String>,
    /// It ends unless it is renewed within this time [default: never]
    #[arg(long, value_name = "DURATION", value_parser = within(TTL))]
    ttl: Option<Duration>,
    /// For this long after its end, nobody gets the locks that it held
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = within(Duration::ZERO..=LONGEST_LOCK_DELAY))]
    lock_delay: Duration,
    /// It ends when the node with this name goes down
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// It ends when this check on its node turns critical; repeat for more
    #[arg(long = "check", value_name = "ID", requires = "node")]
    checks: Vec<String>,
    /// Its end deletes the keys that it holds
    #[arg(long)]
    delete_keys: bool,
}

impl Create {
    fn spec(self) -> SessionSpec {
        let spec = SessionSpec::new(self.name.unwrap_or_default()).lock_delay(self.lock_delay);
        let spec = self.ttl.into_iter().fold(spec, SessionSpec::ttl);
        let spec = self.node.into_iter().fold(spec, SessionSpec::node);
        let spec = self.checks.into_iter().fold(spec, SessionSpec::check);
        if self.delete_keys { spec.deleting_keys() } else { spec }
    }
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    match command {
        Command::Create(create) => {
            let session = remote.client.create_session(create.spec()).await?;
            remote.show(&session, || format!("{}\n", session.id))
        }
        Command::Renew { id } => remote
            .show(&remote.client.renew_session(&id).await?, || format!("renewed session {id:?}\n")),
        Command::Destroy { id } => remote
            .written(remote.client.destroy_session(&id).await?, &format!("ended session {id:?}")),
        Command::List { node, read } => {
            let query = node.into_iter().fold(query::Sessions::all(), query::Sessions::of_node);
            remote.list(read, query, |all| listing(all)).await
        }
        Command::Show { id, read } => {
            remote
                .one(read, query::Session::with_id(&id), ("session", &id), |one| listing([one]))
                .await
        }
    }
}

fn listing<'a>(sessions: impl IntoIterator<Item = &'a Session>) -> String {
    let span =
        |ms| if ms == 0 { String::new() } else { format_duration(Duration::from_millis(ms)) };
    let row = |own: &Session| {
        let [id, name, node, waits_for] =
            [&own.id, &own.name, &own.node, &own.waits_for].map(String::clone);
        [id, name, node, span(own.ttl_ms), span(own.lock_delay_ms), own.checks.join(","), waits_for]
    };
    table(
        ["SESSION", "NAME", "NODE", "TTL", "LOCK DELAY", "CHECKS", "WAITS FOR"],
        sessions.into_iter().map(row),
    )
}
