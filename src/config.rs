//! `muster config`

use std::path::PathBuf;

use anyhow::Result;
use muster_agent::ConfigSummary;

use crate::output::print;
use crate::server_file;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Report every mistyped key and wrong value of a configuration, and start nothing
    #[command(after_help = "Example: muster config check agent /etc/muster/agent.d")]
    Check {
        /// Whose it is
        of: Program,
        /// What would be given as --config
        path: PathBuf,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Program {
    Server,
    Agent,
}

/// `cli` has the flags that a server's file may set.
pub(crate) fn run(Command::Check { of, path }: Command, cli: clap::Command) -> Result<()> {
    let details = match of {
        Program::Server => {
            server_file::with_file(cli, &path)?;
            String::new()
        }
        Program::Agent => describe(&muster_agent::check_config(&path)?),
    };
    Ok(print(&format!("{} is sound\n{details}", path.display()))?)
}

fn describe(ConfigSummary { services, files, ignored, foreign }: &ConfigSummary) -> String {
    let counted =
        |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let mut text =
        format!("found {} in {}\n", counted(*services, "service"), counted(*files, "file"));
    for path in ignored {
        text += &format!(
            "ignored {path:?}: only visible files that end in .toml, .json or .hcl are read\n"
        );
    }
    for path in foreign {
        text += &format!("ignored {path:?}: it has no service, check or node_meta of Consul's\n");
    }
    text
}
