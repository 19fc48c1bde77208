//! `muster kv`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_client::{KeyOperation, KeyValue, KeyVerb, query};
use muster_consul::{export_of, operations_in, operations_of_export};
use muster_proto::limits::{ALL_KEYS_BYTES, BODY_BYTES, OPERATIONS_PER_TRANSACTION, VALUE_BYTES};
use serde_json::json;

use crate::input::read_bytes;
use crate::output::{fields, print, table};
use crate::remote::{ReadFlags, Remote, found};

/// An export has its values in base64, and some text around each.
const EXPORT_BYTES: usize = 2 * ALL_KEYS_BYTES;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a key's value
    #[command(after_help = "Example: muster kv get shop/db/url")]
    Get {
        key: String,
        /// Print the value's bytes exactly, with no line break after them
        #[arg(long, conflicts_with_all = ["watch", "detailed", "json"])]
        raw: bool,
        /// Show its flags, its indexes and its lock too
        #[arg(long)]
        detailed: bool,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// List the keys that start with a prefix
    #[command(after_help = "Example: muster kv list shop/")]
    List {
        /// [default: all keys]
        prefix: Option<String>,
        /// Show the values too
        #[arg(long)]
        values: bool,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Store a value
    #[command(after_help = "Example: muster kv put shop/db/url postgres://db.service.muster/shop")]
    Put(Put),
    /// Delete a key, or all that start with a prefix
    #[command(after_help = "Example: muster kv delete --recurse shop/")]
    Delete {
        key: String,
        /// Delete every key that starts with KEY
        #[arg(long)]
        recurse: bool,
        /// Only if this is the key's ModifyIndex
        #[arg(long, value_name = "INDEX", conflicts_with = "recurse")]
        cas: Option<u64>,
    },
    /// Perform several operations at once, or none
    #[command(after_help = "Example: muster kv txn change.json")]
    Txn {
        /// The body of Consul's /v1/txn; - is standard input
        file: PathBuf,
    },
    /// Print keys as `consul kv export` does
    #[command(after_help = "Example: muster kv export shop/ > shop.json")]
    Export {
        /// [default: all keys]
        prefix: Option<String>,
    },
    /// Store the keys that `consul kv export` or `muster kv export` has printed
    #[command(after_help = "Example: muster kv import shop.json")]
    Import {
        /// - is standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Put this before each key
        #[arg(long)]
        prefix: Option<String>,
    },
}

#[derive(clap::Args)]
struct Put {
    key: String,
    /// - is standard input [default: empty]
    #[arg(allow_negative_numbers = true)]
    value: Option<String>,
    /// Take the value from a file, byte for byte; - is standard input
    #[arg(long, conflicts_with = "value")]
    file: Option<PathBuf>,
    /// A number for your own use
    #[arg(long, default_value_t = 0)]
    flags: u64,
    /// Only if this is the key's ModifyIndex; 0 means that it must not exist
    #[arg(long, value_name = "INDEX", group = "condition")]
    cas: Option<u64>,
    /// Only if this session gets the key's lock
    #[arg(long, value_name = "SESSION", group = "condition")]
    acquire: Option<String>,
    /// Only if this session holds the key's lock, which it then releases
    #[arg(long, value_name = "SESSION", group = "condition")]
    release: Option<String>,
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    match command {
        Command::Get { key, raw: true, read, .. } => {
            let entry = remote.reader(&read).read(query::Key::named(&key)).await?.value;
            let mut stdout = std::io::stdout();
            stdout.write_all(&found(entry, "key", &key)?.value)?;
            Ok(stdout.flush()?)
        }
        Command::Get { key, detailed, read, .. } => {
            let for_people = if detailed { details } else { value_line };
            remote.one(read, query::Key::named(&key), ("key", &key), for_people).await
        }
        Command::List { prefix, values, read } => {
            let all = query::Keys::starting_with(prefix.unwrap_or_default());
            let query = if values { all } else { all.without_values() };
            remote.list(read, query, |all| listing(all, values)).await
        }
        Command::Put(put) => {
            let response = remote.client.transact([put.operation()?]).await?;
            let fence = response
                .results
                .iter()
                .filter(|_| put.acquire.is_some())
                .map(|own| own.fence)
                .next();
            remote.show(&response, || match fence {
                Some(fence) => format!("locked key {:?}, with fence {fence}\n", put.key),
                None => format!("stored key {:?}\n", put.key),
            })
        }
        Command::Delete { key, recurse, cas } => {
            let (verb, what) = match (recurse, cas) {
                (true, _) => (KeyVerb::DeleteTree, "the keys that start with"),
                (_, Some(_)) => (KeyVerb::DeleteCas, "key"),
                _ => (KeyVerb::Delete, "key"),
            };
            let operation = KeyOperation::new(verb, &key).with_index(cas.unwrap_or(0));
            remote.written(
                remote.client.transact([operation]).await?.index,
                &format!("deleted {what} {key:?}"),
            )
        }
        Command::Txn { file } => {
            let operations = operations_in(&read_bytes(&file, BODY_BYTES)?);
            let response = remote
                .client
                .transact(operations.with_context(|| file.display().to_string())?)
                .await?;
            remote.show(&response, || listing(&response.results, true))
        }
        Command::Export { prefix } => {
            let all =
                remote.client.read(query::Keys::starting_with(prefix.unwrap_or_default())).await?;
            Ok(print(&export_of(&all.value))?)
        }
        Command::Import { file, prefix } => {
            import(&remote, &file, &prefix.unwrap_or_default()).await
        }
    }
}

impl Put {
    fn operation(&self) -> Result<KeyOperation> {
        let value = match (&self.file, self.value.as_deref()) {
            (Some(file), _) => read_bytes(file, VALUE_BYTES)?,
            (None, Some("-")) => read_bytes(Path::new("-"), VALUE_BYTES)?,
            (None, text) => text.unwrap_or_default().into(),
        };
        let with =
            |verb| KeyOperation::new(verb, &self.key).with_value(value).with_flags(self.flags);
        Ok(match (self.cas, &self.acquire, &self.release) {
            (Some(index), ..) => with(KeyVerb::Cas).with_index(index),
            (_, Some(session), _) => with(KeyVerb::Lock).with_session(session),
            (.., Some(session)) => with(KeyVerb::Unlock).with_session(session),
            _ => with(KeyVerb::Set),
        })
    }
}

/// The whole file is checked first, and then stored in several transactions.
async fn import(remote: &Remote, file: &Path, prefix: &str) -> Result<()> {
    let operations = operations_of_export(&read_bytes(file, EXPORT_BYTES)?, prefix);
    let operations = operations.with_context(|| file.display().to_string())?;
    let total = operations.len();
    let mut rest = operations.into_iter().peekable();
    let mut stored = 0;
    while rest.peek().is_some() {
        let mut bytes = 0;
        let within_size = std::iter::from_fn(|| {
            let next = rest.next_if(|_| bytes < BODY_BYTES / 2)?;
            bytes += next.key.len() + next.value.len();
            Some(next)
        });
        let batch: Vec<_> = within_size.take(OPERATIONS_PER_TRANSACTION).collect();
        let count = batch.len();
        remote.client_for(&stored.to_string()).transact(batch).await.map_err(|error| {
            let progress =
                format!("{stored} of {total} keys are stored, and the import can be run again");
            error.reason().because(format!("{error}\n{progress}"))
        })?;
        stored += count;
    }
    remote.show(&json!({"Imported": total}), || {
        format!("imported {total} key{}\n", if total == 1 { "" } else { "s" })
    })
}

fn value_line(entry: &KeyValue) -> String {
    match str::from_utf8(&entry.value) {
        Ok(text) if text.ends_with('\n') => text.to_owned(),
        Ok(text) => format!("{text}\n"),
        Err(_) => format!("{}\n", entry.value.escape_ascii()),
    }
}

fn value_text(entry: &KeyValue) -> String {
    str::from_utf8(&entry.value)
        .map_or_else(|_| entry.value.escape_ascii().to_string(), str::to_owned)
}

fn details(entry: &KeyValue) -> String {
    fields([
        ("Key", entry.key.clone()),
        ("Value", value_text(entry)),
        ("Flags", entry.flags.to_string()),
        ("Session", entry.session.clone()),
        ("Fence", if entry.fence > 0 { entry.fence.to_string() } else { String::new() }),
        ("LockIndex", entry.lock_index.to_string()),
        ("CreateIndex", entry.create_index.to_string()),
        ("ModifyIndex", entry.modify_index.to_string()),
    ])
}

fn listing(entries: &[KeyValue], has_values: bool) -> String {
    let row = |own: &KeyValue| [own.key.clone(), own.modify_index.to_string(), own.session.clone()];
    if !has_values {
        return table(["KEY", "INDEX", "HELD BY"], entries.iter().map(row));
    }
    let with_value = |entry| {
        let [key, index, session] = row(entry);
        [key, index, session, value_text(entry)]
    };
    table(["KEY", "INDEX", "HELD BY", "VALUE"], entries.iter().map(with_value))
}
