//! `muster module apply`

use std::path::PathBuf;

use anyhow::Result;
use muster_client::{Client, ModuleSpec, Reason, RevisionResponse, query};
use muster_proto::module::{Manifest, to_text};
use serde_json::json;
use similar::TextDiff;

use super::{files, revised, warn};
use crate::document::to_yaml;
use crate::exit::Quietly;
use crate::flags::OwnList;
use crate::node::Names;
use crate::output::remark;
use crate::remote::Remote;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Manifests in YAML or JSON, directories of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Show what would change and on which nodes, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    list: OwnList,
}

/// Stores nothing unless every file is sound. It stops at the first module that the cluster refuses.
pub(super) async fn run(Args { files, dry_run, list }: Args, remote: &Remote) -> Result<()> {
    let manifests = files::manifests(&files)?;
    let mut is_any_failed = false;
    for manifest in &manifests {
        let name = &manifest.module;
        let spec = list.add_to(ModuleSpec::new(name, to_text(manifest)), ModuleSpec::initializers);
        let client =
            if manifests.len() > 1 { remote.client_for(name) } else { remote.client.clone() };
        let named = |error: muster_client::Error| match manifests.len() {
            1 => error,
            _ => error.reason().because(format!("module {name:?}: {error}")),
        };
        if dry_run {
            let answer = try_out(&client, spec).await.map_err(named)?;
            preview(remote, manifest, answer).await?;
            continue;
        }
        let stored = client.put_module(spec).await.map_err(named)?;
        revised(remote, &stored, &format!("module {name:?} is at"))?;
        is_any_failed |= stored.initializers.is_some_and(|list| !list.failure.is_empty());
    }
    if is_any_failed { Err(Quietly(Reason::Conflict).into()) } else { Ok(()) }
}

/// `None` if the cluster is too old to try a manifest out.
async fn try_out(
    client: &Client,
    spec: ModuleSpec,
) -> Result<Option<RevisionResponse>, muster_client::Error> {
    match client.put_module(spec.dry_run()).await {
        Err(error) if error.reason() == Reason::VersionGate => {
            remark(&format!("warning: the cluster has not checked the manifest: {error}"));
            Ok(None)
        }
        answer => answer.map(Some),
    }
}

async fn preview(
    remote: &Remote,
    manifest: &Manifest,
    answer: Option<RevisionResponse>,
) -> Result<()> {
    let name = &manifest.module;
    let client = &remote.client;
    let stored = client.read(query::Module::named(name).including_uninitialized()).await?.value;
    let revision = stored.as_ref().map_or(0, |module| module.revision);
    let old: Option<Manifest> =
        stored.map(|own| serde_json::from_str(&own.manifest)).transpose()?;
    let old_text = old.as_ref().map(to_yaml).transpose()?.unwrap_or_default();
    let difference = TextDiff::from_lines(&old_text, &to_yaml(manifest)?)
        .unified_diff()
        .header(
            &format!("{name}, revision {revision}"),
            &format!("{name}, revision {}", revision + 1),
        )
        .to_string();

    let names = Names::fetch(client).await?;
    let assignments = match client.read(query::Assignments::all().of_module(name)).await {
        Err(error) if error.reason() == Reason::Denied => {
            remark("warning: this token may not read which nodes have the module");
            Vec::new()
        }
        read => read?.value,
    };
    let nodes = |follows: bool| -> Vec<String> {
        let chosen = assignments.iter().filter(|own| (own.revision == 0) == follows);
        chosen.filter(|_| !difference.is_empty()).map(|own| names.of(&own.node_id)).collect()
    };
    let warnings = answer.map_or_else(|| files::warnings(manifest), |answer| answer.warnings);
    warn(&warnings);
    let shown = json!({"Name": name, "Difference": difference, "Nodes": nodes(true),
        "HeldNodes": nodes(false), "Warnings": warnings});
    remote.show(&shown, || {
        let list = |all: Vec<String>| if all.is_empty() { "none".into() } else { all.join(", ") };
        match &*difference {
            "" => format!("module {name:?} would stay at revision {revision}\n"),
            _ => format!(
                "{difference}nodes that would change: {}\nnodes that are held at a revision: {}\n",
                list(nodes(true)),
                list(nodes(false))
            ),
        }
    })
}
