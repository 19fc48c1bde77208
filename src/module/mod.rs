//! `muster module`

mod apply;
mod assign;
mod files;
mod import;
mod status;

use std::path::PathBuf;

use anyhow::Result;
use muster_client::{Assignment, Module, Reason, RevisionResponse, query};
use muster_server::json::document;
use serde_json::json;

use crate::flags::HeldFlag;
use crate::node::Names;
use crate::output::{fields, remark, table};
use crate::remote::{ReadFlags, Remote};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a manifest for a Compose file, with notes on what it lacks; needs no cluster
    #[command(after_help = "Example: muster module import wiki/compose.yaml > wiki.yaml")]
    Import(import::Args),
    /// Report every problem of a manifest; needs no cluster
    #[command(after_help = "Example: muster module check films.yaml")]
    Check {
        /// Manifests in YAML or JSON, directories of them, or - for standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Store manifests as their modules' next revisions
    #[command(after_help = "Example: muster module apply films.yaml")]
    Apply(apply::Args),
    /// List the modules
    #[command(after_help = "Example: muster module list")]
    List {
        #[command(flatten)]
        held: HeldFlag,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Show one module with its manifest
    #[command(after_help = "Example: muster module show films --revision 2")]
    Show {
        /// The module's name
        name: String,
        /// [default: the newest]
        #[arg(long)]
        revision: Option<u64>,
        #[command(flatten)]
        held: HeldFlag,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Delete a module that is assigned to no node. Its identity stays
    #[command(after_help = "Example: muster module delete films")]
    Delete {
        /// The module's name
        name: String,
    },
    /// Put a module on a node, or change its revision or settings there
    #[command(after_help = "Example: muster module assign films host-7 --settings places.yaml")]
    Assign(assign::Args),
    /// Take a module off a node. Its data stays
    #[command(after_help = "Example: muster module unassign films host-7")]
    Unassign {
        /// The module's name
        name: String,
        /// The node's id or name
        node: String,
    },
    /// Show what has become of each module on each node
    #[command(after_help = "Example: muster module status films --wait")]
    Status(status::Args),
    /// Make a module's containers anew, so that they read their secrets again
    #[command(after_help = "Example: muster module restart films host-7")]
    Restart {
        /// The module's name
        name: String,
        /// The node's id or name [default: every node that has it, all at once]
        node: Option<String>,
    },
    /// List which modules are on which nodes
    #[command(after_help = "Example: muster module assignments --node host-7")]
    Assignments {
        /// Only this module's
        name: Option<String>,
        /// Only those of the node with this id or name
        #[arg(long)]
        node: Option<String>,
        #[command(flatten)]
        read: ReadFlags,
    },
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    let client = &remote.client;
    match command {
        Command::Import(args) => import::run(args, &remote),
        Command::Check { files } => files::manifests(&files)?.iter().try_for_each(|manifest| {
            let warnings = files::warnings(manifest);
            warn(&warnings);
            let name = &manifest.module;
            remote.show(&json!({"Name": name, "Warnings": warnings}), || {
                format!("module {name:?} is sound\n")
            })
        }),
        Command::Apply(args) => apply::run(args, &remote).await,
        Command::List { held, read } => {
            let row =
                |module: &Module| [module.name.clone(), module.revision.to_string(), uid(module)];
            let query = held.widen(query::Modules::all(), query::Modules::including_uninitialized);
            remote
                .list(read, query, |all| table(["MODULE", "REVISION", "UID"], all.iter().map(row)))
                .await
        }
        Command::Show { name, revision, held, read } => {
            let kind = revision
                .map_or("module".into(), |revision| format!("revision {revision} of module"));
            let query = query::Module::named(&name).revision(revision.unwrap_or(0));
            let widened = held.widen(query.clone(), query::Module::including_uninitialized);
            let Err(error) = remote.one(read, widened, (&kind, &name), details).await else {
                return Ok(());
            };
            if error.downcast_ref().map(muster_client::Error::reason) != Some(Reason::NotFound) {
                return Err(error);
            }
            let hidden = client.read(query.including_uninitialized()).await?.value;
            let Some(list) = hidden.and_then(|module| module.initializers) else {
                return Err(error);
            };
            let message = format!("module {name:?} {list}; --include-uninitialized shows it");
            Err(Reason::NotFound.because(message).into())
        }
        Command::Delete { name } => {
            remote.written(client.delete_module(&name).await?, &format!("deleted module {name:?}"))
        }
        Command::Assign(args) => assign::assign(args, &remote).await,
        Command::Unassign { name, node } => assign::unassign(&name, &node, &remote).await,
        Command::Status(args) => status::run(args, &remote).await,
        Command::Restart { name, node } => assign::restart(&name, node, &remote).await,
        Command::Assignments { name, node, read } => {
            let names = Names::fetch(&remote.reader(&read)).await?;
            let query = query::Assignments::all()
                .of_module(name.unwrap_or_default())
                .of_node(names.id(node));
            let row = |found: &Assignment| {
                let revision =
                    if found.revision == 0 { "newest".into() } else { found.revision.to_string() };
                [found.module.clone(), names.of(&found.node_id), revision, found.settings.clone()]
            };
            let heading = ["MODULE", "NODE", "REVISION", "SETTINGS"];
            remote.list(read, query, |all| table(heading, all.iter().map(row))).await
        }
    }
}

fn warn(warnings: &[String]) {
    for warning in warnings.iter() {
        remark(&format!("warning: {warning}"));
    }
}

fn revised(remote: &Remote, response: &RevisionResponse, what: &str) -> Result<()> {
    warn(&response.warnings);
    for list in response.initializers.iter() {
        remark(&format!("the module {list}"));
    }
    remote.show(response, || format!("{what} revision {}\n", response.revision))
}

fn uid(module: &Module) -> String {
    module.uid.map(|uid| uid.to_string()).unwrap_or_default()
}

/// The heading is a comment, so that the whole can be applied again.
fn details(module: &Module) -> String {
    let kept: Vec<_> = module.revisions.iter().map(u64::to_string).collect();
    let heading = fields(
        [
            ("Name", module.name.clone()),
            ("Revision", module.revision.to_string()),
            ("Revisions", kept.join(",")),
            ("UID", uid(module)),
        ]
        .into_iter()
        .chain(module.initializers.as_ref().map(|list| ("Note", format!("it {list}")))),
    );
    let heading: String = heading.lines().map(|line| format!("# {line}\n")).collect();
    format!("{heading}\n{:#}\n", document(&module.manifest))
}
