//! `muster namespace`

use anyhow::Result;
use muster_client::{Namespace, NamespaceSpec, query};

use crate::output::{pairs, table};
use crate::remote::{ReadFlags, Remote};
use crate::values::key_value;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a namespace, or replace its description and metadata
    #[command(visible_alias = "create")]
    #[command(after_help = "Example: muster namespace apply prod --description 'The shop'")]
    Apply {
        /// Letters, digits and dashes
        name: String,
        /// What it is for
        #[arg(long)]
        description: Option<String>,
        /// Metadata; repeat for more
        #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
        meta: Vec<(String, String)>,
    },
    /// List the namespaces
    #[command(after_help = "Example: muster namespace list")]
    List(ReadFlags),
    /// Show one namespace
    #[command(after_help = "Example: muster namespace show prod")]
    Show {
        /// The namespace's name
        name: String,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Delete a namespace that holds no instance
    #[command(after_help = "Example: muster namespace delete prod")]
    Delete {
        /// The namespace's name
        name: String,
    },
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    match command {
        Command::Apply { name, description, meta } => {
            let spec = NamespaceSpec::new(&name).description(description.unwrap_or_default());
            let spec = meta.into_iter().fold(spec, |spec, (key, value)| spec.meta(key, value));
            remote.written(
                remote.client.put_namespace(spec).await?,
                &format!("applied namespace {name:?}"),
            )
        }
        Command::List(read) => {
            remote.list(read, query::Namespaces::all(), |all| listing(all)).await
        }
        Command::Show { name, read } => {
            remote
                .one(read, query::Namespace::named(&name), ("namespace", &name), |one| {
                    listing([one])
                })
                .await
        }
        Command::Delete { name } => remote.written(
            remote.client.delete_namespace(&name).await?,
            &format!("deleted namespace {name:?}"),
        ),
    }
}

fn listing<'a>(namespaces: impl IntoIterator<Item = &'a Namespace>) -> String {
    let row = |n: &Namespace| [n.name.clone(), n.description.clone(), pairs(&n.meta)];
    table(["NAMESPACE", "DESCRIPTION", "META"], namespaces.into_iter().map(row))
}
