//! What the agent may do to its host.

use muster_proto::module::{Account, DIRECTORY_ROOT, is_host_account, path};
use muster_proto::{Quoted, spelling_hint};
use toml::Spanned;

use super::reader::{Reader, Unique};
use super::schema::{DockerTable, ModulesTable};

/// The keys of a manifest that can reach into the host.
pub(crate) const ALLOWABLE: [&str; 8] = [
    "devices",
    "cap_add",
    "group_add",
    "sysctls",
    "network_mode",
    "networks",
    "security_opt",
    "runtime",
];

#[derive(Debug, PartialEq)]
pub(crate) struct HostConfig {
    /// Each identity of these gets an account.
    pub(crate) pools: Vec<String>,
    /// Clean paths.
    pub(crate) roots: Vec<String>,
    /// Clean paths outside the roots that a container may mount read-only, with all below them.
    pub(crate) read_only_paths: Vec<String>,
    /// Some of [`ALLOWABLE`].
    pub(crate) allow: Vec<String>,
    /// The host's accounts that may stand in for a module's identity.
    pub(crate) run_as: Vec<Account>,
    pub(crate) docker_socket: Option<String>,
    /// Whether the containers that have labels are registered.
    pub(crate) follows_containers: bool,
    pub(crate) tool_runner: String,
    pub(crate) on_change: Option<String>,
    pub(crate) on_remove: Option<String>,
}

impl Default for HostConfig {
    fn default() -> Self {
        Self {
            pools: Vec::new(),
            roots: vec![DIRECTORY_ROOT.into()],
            read_only_paths: Vec::new(),
            allow: Vec::new(),
            run_as: Vec::new(),
            docker_socket: None,
            follows_containers: false,
            tool_runner: String::new(),
            on_change: None,
            on_remove: None,
        }
    }
}

impl Reader<'_> {
    pub(super) fn modules(&mut self, table: Spanned<ModulesTable>, host: &mut HostConfig) {
        let start = table.span().start;
        let table = table.into_inner();
        if let Some(first) = self.define(Unique::Modules, start) {
            self.refuse(start, format_args!("[modules] also stands at {first}; keep one"));
        }
        if let Some(roots) = &table.roots {
            host.roots = self.clean_paths("roots", roots);
        }
        host.read_only_paths = self.clean_paths("read_only_paths", &table.read_only_paths);
        let allowable = |key: &String| match ALLOWABLE.contains(&&**key) {
            true => Ok(key.clone()),
            false => Err(format!(
                "cannot hold {}{}",
                Quoted(key),
                spelling_hint(key, ALLOWABLE.into_iter())
            )),
        };
        host.allow =
            table.allow.iter().filter_map(|key| self.validate("allow", key, allowable)).collect();
        let numbers = |text| self.validate("run_as", text, |text: &String| text.parse());
        host.run_as = table.run_as.iter().filter_map(numbers).collect();
        let account = |name: &String| {
            if is_host_account(name) {
                Ok(name.clone())
            } else {
                Err(format!("{} is not the name of an account", Quoted(name)))
            }
        };
        host.tool_runner = table
            .tool_runner
            .and_then(|name| self.validate("tool_runner", &name, account))
            .unwrap_or_default();
        [host.on_change, host.on_remove] = [table.on_change, table.on_remove]
            .map(|line| line.filter(|line| !line.trim().is_empty()));
    }

    pub(super) fn docker(&mut self, table: Spanned<DockerTable>, host: &mut HostConfig) {
        let start = table.span().start;
        if let Some(first) = self.define(Unique::Docker, start) {
            self.refuse(start, format_args!("[docker] also stands at {first}; keep one"));
        }
        let socket = |text: &String| {
            let path = text.trim_start_matches("unix://");
            path::check(path).map(|()| path.to_owned())
        };
        host.follows_containers = true;
        host.docker_socket =
            table.into_inner().socket.and_then(|text| self.validate("socket", &text, socket));
    }

    fn clean_paths(&mut self, key: &str, paths: &[Spanned<String>]) -> Vec<String> {
        let clean = |text: &String| path::check(text).map(|()| path::clean(text));
        paths.iter().filter_map(|text| self.validate(key, text, clean)).collect()
    }
}
