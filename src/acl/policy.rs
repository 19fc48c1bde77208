//! `muster acl policy`

use std::path::PathBuf;

use anyhow::Result;
use muster_client::{Policy, PolicySpec, query};
use muster_server::json::WithoutRules;

use super::Condition;
use crate::input::read_text;
use crate::output::{cell, fields, remark, table};
use crate::remote::{ReadFlags, Remote};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make or replace a policy. The one named anonymous is for callers without a token
    #[command(
        after_help = r#"Example: echo 'namespace "*" { policy = "read" }' | muster acl policy apply readers -"#
    )]
    Apply {
        /// Letters, digits and dashes
        name: String,
        /// Nomad's HCL or JSON, or - for standard input
        file: PathBuf,
        /// What it is for [default: as before]
        #[arg(long)]
        description: Option<String>,
        /// Count only in this region; repeat for more [default: as before, and at first everywhere]
        #[arg(long = "in-region", value_name = "NAME", value_delimiter = ',')]
        regions: Vec<String>,
        /// Lift an earlier limit to some regions
        #[arg(long, conflicts_with = "regions")]
        everywhere: bool,
        #[command(flatten)]
        condition: Condition,
    },
    /// List the policies
    #[command(after_help = "Example: muster acl policy list")]
    List(ReadFlags),
    /// Show one policy with its rules
    #[command(visible_alias = "info")]
    #[command(after_help = "Example: muster acl policy show shop")]
    Show {
        /// The policy's name
        name: String,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Delete a policy
    #[command(after_help = "Example: muster acl policy delete shop")]
    Delete {
        /// The policy's name
        name: String,
    },
}

pub(super) async fn run(command: Command, remote: Remote) -> Result<()> {
    match command {
        Command::Apply { name, file, description, mut regions, everywhere, condition } => {
            let rules = read_text(&file)?;
            // New rules alone must not widen the policy to every region.
            let old =
                remote.client.read(query::Policy::named(&name)).await?.value.unwrap_or_default();
            if regions.is_empty() && !everywhere {
                regions = old.regions;
            }
            let spec =
                PolicySpec::new(&name, rules).description(description.unwrap_or(old.description));
            let spec = condition
                .if_index
                .into_iter()
                .fold(regions.into_iter().fold(spec, PolicySpec::region), PolicySpec::if_index);
            let policy = remote.client.put_policy(spec).await?;
            for warning in &policy.warnings {
                remark(&format!("warning: {warning}"));
            }
            remote.show(&policy, || format!("applied policy {name:?}\n"))
        }
        Command::List(read) => {
            let row = |policy: &Policy| {
                [policy.name.clone(), policy.regions.join(","), policy.description.clone()]
            };
            let render = |all| {
                let all = WithoutRules(all);
                remote.render(&all, || {
                    table(["POLICY", "REGIONS", "DESCRIPTION"], all.0.iter().map(row))
                })
            };
            remote.read(read, query::Policies::all(), render).await
        }
        Command::Show { name, read } => {
            remote.one(read, query::Policy::named(&name), ("policy", &name), details).await
        }
        Command::Delete { name } => remote.written(
            remote.client.delete_policy(&name).await?,
            &format!("deleted policy {name:?}"),
        ),
    }
}

fn details(policy: &Policy) -> String {
    let heading = fields([
        ("Name", policy.name.clone()),
        ("Description", policy.description.clone()),
        ("Regions", policy.regions.join(",")),
        ("ModifyIndex", policy.modify_index.to_string()),
    ]);
    let line = |line: &str| {
        if line.is_empty() { "\n".into() } else { cell(&line.replace('\t', "  ")) + "\n" }
    };
    format!("{heading}\n{}", policy.rules.lines().map(line).collect::<String>())
}
