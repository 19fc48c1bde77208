//! The files of a machine that runs an agent.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Cluster, Program};

pub struct Host {
    pub name: String,
    pub data_dir: PathBuf,
    /// A directory.
    pub config: PathBuf,
}

impl Host {
    /// Its directories are named after `name`, inside the cluster's.
    pub fn new(cluster: &Cluster, name: &str) -> Self {
        let root = cluster.dir().join(name);
        fs::create_dir_all(root.join("config")).unwrap();
        Self { name: name.into(), data_dir: root.join("data"), config: root.join("config") }
    }

    /// Replaces the file `agent.toml` in one step.
    pub fn configure(&self, toml: &str) {
        fs::write(self.config.join("draft"), toml).unwrap();
        fs::rename(self.config.join("draft"), self.config.join("agent.toml")).unwrap();
    }

    pub fn agent_command(&self, cluster: &Cluster, flags: &[&str]) -> Command {
        let mut command = cluster.command(&["agent", "--stop-with-stdin", "--name", &self.name]);
        command.arg("--data-dir").arg(&self.data_dir).arg("--config").arg(&self.config).args(flags);
        command
    }

    pub fn start_agent(&self, cluster: &Cluster, flags: &[&str]) -> Program {
        Program::start(
            &mut self.agent_command(cluster, flags),
            self.data_dir.with_file_name("agent.log"),
        )
    }
}
