//! `muster module`

use std::path::{Path, PathBuf};

use anyhow::Result;
use muster_client::{
    Assignment, AssignmentSpec, Error, Module, ModuleSpec, RevisionResponse, query,
};
use muster_proto::check::{Problems, is_account_name};
use muster_proto::module::{Layout, Manifest, Settings, to_text};
use muster_server::json::document;
use serde_json::json;

use crate::flags::{HeldFlag, OwnList};
use crate::node::{Names, id_of};
use crate::output::{fields, remark, table};
use crate::remote::{ReadFlags, Remote};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Report every problem of a manifest; needs no cluster
    #[command(after_help = "Example: muster module check films.yaml")]
    Check {
        /// A manifest in YAML or JSON, or - for standard input
        file: PathBuf,
    },
    /// Store a manifest as its module's next revision
    #[command(after_help = "Example: muster module apply films.yaml")]
    Apply {
        /// A manifest in YAML or JSON, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        list: OwnList,
    },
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
    Assign {
        /// The module's name
        name: String,
        /// The node's id or name
        node: String,
        /// Hold the node at this revision [default: follow the newest]
        #[arg(long)]
        revision: Option<u64>,
        /// Where its directories and accesses are, in YAML or JSON [default: as they were]
        #[arg(long, value_name = "FILE")]
        settings: Option<PathBuf>,
    },
    /// Take a module off a node. Its data stays
    #[command(after_help = "Example: muster module unassign films host-7")]
    Unassign {
        /// The module's name
        name: String,
        /// The node's id or name
        node: String,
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
        Command::Check { file } => {
            let manifest = checked(&file, |text, problems| Manifest::read(text, "", problems))?;
            let mut warnings =
                Layout::new(&manifest, &Settings::default()).validate(&mut Problems::default());
            if manifest.declares_identity()
                && !is_account_name(&format!("mesh-{}", manifest.module))
            {
                warnings.push(
                    "module: is too long for an account with the prefix mesh-, \
                 which has room for 26 letters"
                        .into(),
                );
            }
            warn(&warnings);
            let name = &manifest.module;
            remote.show(&json!({"Name": name, "Warnings": warnings}), || {
                format!("module {name:?} is sound\n")
            })
        }
        Command::Apply { file, list } => {
            let manifest = checked(&file, |text, problems| Manifest::read(text, "", problems))?;
            let spec = ModuleSpec::new(&manifest.module, to_text(&manifest));
            let stored = client.put_module(list.add_to(spec, ModuleSpec::initializers)).await?;
            revised(&remote, &stored, &format!("module {:?} is at", manifest.module))
        }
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
            let query = held.widen(query, query::Module::including_uninitialized);
            remote.one(read, query, (&kind, &name), details).await
        }
        Command::Delete { name } => {
            remote.written(client.delete_module(&name).await?, &format!("deleted module {name:?}"))
        }
        Command::Assign { name, node, revision, settings } => {
            let how = if revision.is_some() { "is held with" } else { "follows" };
            let settings = settings.map(|file| checked(&file, Settings::read)).transpose()?;
            let spec = AssignmentSpec::new(id_of(client, &node).await?, &name)
                .revision(revision.unwrap_or(0));
            let spec = settings.iter().map(to_text).fold(spec, AssignmentSpec::settings);
            revised(
                &remote,
                &client.assign_module(spec).await?,
                &format!("node {node:?} {how} module {name:?}, at"),
            )
        }
        Command::Unassign { name, node } => {
            let index = client.unassign_module(&id_of(client, &node).await?, &name).await?;
            remote.written(index, &format!("took module {name:?} off node {node:?}"))
        }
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

/// Here too, since an error over gRPC has room for fewer problems.
fn checked<T>(file: &Path, read: impl FnOnce(&str, &mut Problems) -> T) -> Result<T> {
    let mut problems = Problems::default();
    let value = read(&crate::document::read(file)?, &mut problems);
    let in_file = |error: Error| {
        let lines: Vec<_> =
            error.message().lines().map(|line| format!("{}: {line}", file.display())).collect();
        Error::new(error.reason(), lines.join("\n"))
    };
    Ok(problems.into_result().map(|()| value).map_err(in_file)?)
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
    format!("{heading}\n{:#}\n", document(&module.manifest))
}
