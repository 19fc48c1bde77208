//! `muster module assign`, `unassign` and `restart`

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use muster_client::{Assignment, AssignmentSpec, Client, Reason, query};
use muster_proto::module::{Layout, Manifest, Settings, Volume, to_text};

use super::files::checked;
use super::revised;
use crate::node::{Names, id_of};
use crate::output::{cell, remark};
use crate::remote::Remote;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The module's name
    name: String,
    /// The node's id or name
    node: String,
    /// Hold the node at this revision, or follow the `newest` [default: as it was, or the newest]
    #[arg(long, value_parser = revision)]
    revision: Option<u64>,
    /// How the module differs on this node, in YAML or JSON [default: as they were]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
}

fn revision(text: &str) -> Result<u64, &'static str> {
    if text == "newest" { Ok(0) } else { text.parse().map_err(|_| "expected a number, or newest") }
}

async fn assignment(client: &Client, module: &str, node_id: &str) -> Result<Option<Assignment>> {
    let query = query::Assignments::all().of_node(node_id).of_module(module);
    Ok(client.read(query).await?.value.pop())
}

pub(super) async fn assign(
    Args { name, node, revision, settings }: Args,
    remote: &Remote,
) -> Result<()> {
    let client = &remote.client;
    let settings = settings.map(|file| checked(&file, Settings::read)).transpose()?;
    let node_id = id_of(client, &node).await?;
    let revision = match revision {
        Some(revision) => revision,
        None => assignment(client, &name, &node_id).await?.map_or(0, |old| old.revision),
    };
    let spec = AssignmentSpec::new(node_id, &name).revision(revision);
    let spec = settings.iter().map(to_text).fold(spec, AssignmentSpec::settings);
    let how = if revision > 0 { "is held with" } else { "follows" };
    let assigned = client.assign_module(spec).await.map_err(|error| match error.message() {
        "module not found" => Reason::NotFound
            .because(format!("there is no module {name:?}; see `muster module list`")),
        _ => error,
    })?;
    revised(remote, &assigned, &format!("node {node:?} {how} module {name:?}, at"))
}

pub(super) async fn unassign(name: &str, node: &str, remote: &Remote) -> Result<()> {
    let client = &remote.client;
    let node_id = id_of(client, node).await?;
    // A token may be able to unassign a module without reading it.
    let places = data_of(client, name, &node_id).await.unwrap_or_default();
    let index = client.unassign_module(&node_id, name).await?;
    let lines: String = places.iter().map(|place| format!("\n  {}", cell(place))).collect();
    let data = if places.is_empty() { "" } else { "\nits data stays there, in:" };
    remote.written(index, &format!("took module {name:?} off node {node:?}{data}{lines}"))
}

/// The module's directories and named volumes on a node.
async fn data_of(client: &Client, name: &str, node_id: &str) -> Result<Vec<String>> {
    let Some(assignment) = assignment(client, name, node_id).await? else { return Ok(Vec::new()) };
    let query = query::Module::named(name).revision(assignment.revision);
    let Some(module) = client.read(query).await?.value else { return Ok(Vec::new()) };
    let manifest: Manifest = serde_json::from_str(&module.manifest)?;
    let settings: Settings = serde_json::from_str(&assignment.settings)?;
    let directories = Layout::new(&manifest, &settings).directories.into_iter().map(|own| own.path);
    let volumes =
        manifest.containers().flat_map(|own| &own.volumes).filter_map(|own| Volume::parse(own));
    let named = volumes.filter(|volume| muster_proto::module::is_id(volume.source));
    let named: BTreeSet<_> =
        named.map(|own| format!("Docker's volume {name}_{}", own.source)).collect();
    Ok(directories.chain(named).collect())
}

/// Without a node, it restarts the module wherever it is not kept stopped.
pub(super) async fn restart(name: &str, node: Option<String>, remote: &Remote) -> Result<()> {
    let client = &remote.client;
    if let Some(node) = node {
        let index = client.restart_module(&id_of(client, &node).await?, name).await?;
        return remote.written(index, &format!("node {node:?} restarts module {name:?}"));
    }
    let names = Names::fetch(client).await?;
    let assignments = client.read(query::Assignments::all().of_module(name)).await?.value;
    if assignments.is_empty() {
        return Err(Reason::NotFound.because(format!("module {name:?} is on no node")).into());
    }
    for assignment in &assignments {
        let node = names.of(&assignment.node_id);
        if is_kept_stopped(assignment) {
            remark(&format!("node {node:?} keeps module {name:?} stopped"));
            continue;
        }
        let client = remote.client_for(&assignment.node_id);
        let index = client.restart_module(&assignment.node_id, name).await?;
        remote.written(index, &format!("node {node:?} restarts module {name:?}"))?;
    }
    Ok(())
}

pub(super) fn is_kept_stopped(assignment: &Assignment) -> bool {
    serde_json::from_str(&assignment.settings).is_ok_and(|settings: Settings| settings.stopped)
}
