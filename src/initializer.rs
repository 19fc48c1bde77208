//! `muster initializer`

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use muster_client::{
    Held, HeldObject, Initializer, InitializerRule, InitializerSpec, ObjectKind, OnTimeout, query,
};
use muster_proto::limits::BODY_BYTES;
use muster_proto::{format_duration, message, parse_duration};
use muster_server::json::initializer_from_file;

use crate::input::read_bytes;
use crate::output::table;
use crate::remote::{ReadFlags, Remote};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make or replace an initializer
    #[command(
        after_help = "Example: muster initializer apply firewall --kind service --name 'web-*' --turn-timeout 30s"
    )]
    Apply {
        /// Letters, digits and dashes
        initializer: String,
        /// JSON as for PUT /v1/initializer/NAME, which may have several rules, or - for standard input
        #[arg(long, conflicts_with = "Described")]
        file: Option<PathBuf>,
        #[command(flatten)]
        described: Described,
    },
    /// List the initializers, in the order in which they act
    #[command(after_help = "Example: muster initializer list")]
    List(ReadFlags),
    /// Show one initializer
    #[command(after_help = "Example: muster initializer show firewall --json")]
    Show {
        /// The initializer's name
        name: String,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Delete an initializer. Whatever waits for it, or was failed by it, moves on
    #[command(after_help = "Example: muster initializer delete firewall")]
    Delete {
        /// The initializer's name
        name: String,
    },
    /// List what is held, by whom and for how long
    #[command(after_help = "Example: muster initializer held --watch")]
    Held {
        /// Only what now waits for this initializer
        name: Option<String>,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// End an initializer's turn by hand
    #[command(after_help = "Example: muster initializer complete firewall service web-1")]
    Complete {
        /// The initializer whose turn it is
        name: String,
        /// What is held
        kind: Kind,
        /// The instance's id, or the module's name
        id: String,
        /// The instance's namespace
        #[arg(long, short, env = "MUSTER_NAMESPACE", default_value = "default")]
        namespace: String,
        /// Keep it hidden, for this reason
        #[arg(long, value_name = "REASON")]
        failure: Option<String>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Service,
    Module,
}

impl From<Kind> for ObjectKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Service => Self::Service,
            Kind::Module => Self::Module,
        }
    }
}

#[derive(clap::Args)]
struct Described {
    /// What it holds; repeat for both
    #[arg(long, value_delimiter = ',', required_unless_present = "file")]
    kind: Vec<Kind>,
    /// Only in these namespaces, where * is any text; repeat for more
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    namespace: Vec<String>,
    /// Only services or modules of these names, where * is any text; repeat for more
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    name: Vec<String>,
    /// Lower ones act first [default: 0]
    #[arg(long, allow_negative_numbers = true)]
    order: Option<i32>,
    /// How long each of its turns may take [default: for good]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    turn_timeout: Option<Duration>,
    /// What then becomes of the object [default: fail]
    #[arg(long, requires = "turn_timeout", value_parser = ["fail", "ignore"])]
    on_timeout: Option<String>,
}

impl Described {
    fn into_spec(self, name: &str) -> InitializerSpec {
        let kinds = self.kind.into_iter().map(|kind| ObjectKind::from(kind).into()).collect();
        let rule =
            message!(InitializerRule { kinds, namespaces: self.namespace, names: self.name });
        let then = if self.on_timeout.as_deref() == Some("ignore") {
            OnTimeout::Ignore
        } else {
            OnTimeout::Fail
        };
        InitializerSpec::new(name)
            .rule(rule)
            .order(self.order.unwrap_or(0))
            .timeout(self.turn_timeout.unwrap_or_default(), then)
    }
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    let client = &remote.client;
    match command {
        Command::Apply { initializer: name, file, described } => {
            let spec = match file {
                Some(path) => initializer_from_file(&read_bytes(&path, BODY_BYTES)?, &name)?.into(),
                None => described.into_spec(&name),
            };
            remote.written(
                client.put_initializer(spec).await?,
                &format!("applied initializer {name:?}"),
            )
        }
        Command::List(read) => {
            remote.list(read, query::Initializers::all(), |all| listing(all)).await
        }
        Command::Show { name, read } => {
            remote
                .one(read, query::Initializer::named(&name), ("initializer", &name), |one| {
                    listing([one])
                })
                .await
        }
        Command::Delete { name } => remote.written(
            client.delete_initializer(&name).await?,
            &format!("deleted initializer {name:?}"),
        ),
        Command::Held { name, read } => {
            let heading = ["KIND", "NAMESPACE", "NAME", "ID", "HELD BY", "FOR", "FAILURE"];
            let render = |all: &Vec<HeldObject>| {
                table(heading, all.iter().filter_map(|one| one.held.clone()).map(held_row))
            };
            remote.list(read, query::Held::all().awaiting(name.unwrap_or_default()), render).await
        }
        Command::Complete { name, kind, id, namespace, failure } => {
            let held = message!(Held { kind: ObjectKind::from(kind).into(), namespace, id });
            let index = client.complete(&name, &held, failure.as_deref()).await?;
            remote.written(index, &format!("ended the turn of {name:?} with {:?}", held.id))
        }
    }
}

fn listing<'a>(initializers: impl IntoIterator<Item = &'a Initializer>) -> String {
    let or_any = |items: &[String]| if items.is_empty() { "*".into() } else { items.join(",") };
    let rows = initializers.into_iter().flat_map(|own| {
        let timeout = match own.timeout_ms {
            0 => String::new(),
            ms => format!(
                "{} after {}",
                own.on_timeout().name(),
                format_duration(Duration::from_millis(ms))
            ),
        };
        own.rules.iter().map(move |rule| {
            let kinds: Vec<_> = rule.kinds().map(|kind| kind.name().into()).collect();
            [
                own.name.clone(),
                own.order.to_string(),
                or_any(&kinds),
                or_any(&rule.namespaces),
                or_any(&rule.names),
                timeout.clone(),
            ]
        })
    });
    table(["INITIALIZER", "ORDER", "KINDS", "NAMESPACES", "NAMES", "TIMEOUT"], rows)
}

fn held_row(held: Held) -> [String; 7] {
    let age = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .saturating_sub(Duration::from_millis(held.create_time_ms));
    let kind = held.kind().name().into();
    let list = held.initializers.unwrap_or_default();
    [
        kind,
        held.namespace,
        held.name,
        held.id,
        list.pending.join(","),
        format_duration(Duration::from_secs(age.as_secs())),
        list.failure,
    ]
}
