//! A machine on which an agent may make accounts: a mount namespace with a copy of `/etc`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use muster_client::{AssignmentSpec, Client, HostReport, ModuleState, ModuleStatus, query};
use muster_harness::{Cluster, Host, Program, eventually, require};
use serde_json::Value;

use crate::run;

pub(crate) struct Machine {
    pub(crate) host: Host,
    pub(crate) etc: PathBuf,
    /// The agent's one root.
    root: PathBuf,
    /// These are added to the agent's.
    pub(crate) flags: Vec<String>,
    client: Client,
    agent: Option<Program>,
}

impl Machine {
    pub(crate) fn new(cluster: &Cluster, name: &str) -> Self {
        let host = Host::new(cluster, name);
        let (etc, root) =
            (host.data_dir.with_file_name("etc"), host.data_dir.with_file_name("root"));
        run(Command::new("cp").args(["-a", "/etc"]).arg(&etc));
        fs::create_dir(&root).unwrap();
        run(Command::new("chmod").arg("755").arg(cluster.dir()));
        Self { host, etc, root, flags: Vec::new(), client: cluster.client(), agent: None }
    }

    /// Starts its agent, or starts it again. `top` and `modules` are added to its configuration.
    pub(crate) async fn start(&mut self, cluster: &Cluster, top: &str, modules: &str) {
        self.agent = None;
        self.host.configure(&format!("{top}\n[modules]\nroots = [{:?}]\n{modules}", self.root));
        let mut command = Command::new("unshare");
        let agent = self.host.agent_command(cluster, &["--apply", "--server", &cluster[0].rpc]);
        command
            .args(["--mount", "sh", "-c", r#"mount --bind "$0" /etc && exec "$@""#])
            .arg(&self.etc);
        command.arg(agent.get_program()).args(agent.get_args()).args(&self.flags);
        self.agent =
            Some(Program::start(&mut command, self.host.data_dir.with_file_name("agent.log")));
        self.agent().says(1, "starting").await;
    }

    pub(crate) fn kill(&mut self) {
        self.agent = None;
    }

    pub(crate) fn agent(&self) -> &Program {
        self.agent.as_ref().unwrap()
    }

    pub(crate) fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.root.display())
    }

    /// Runs a script as root, in the agent's root.
    pub(crate) fn shell(&self, script: &str) -> String {
        run(Command::new("sh").args(["-ec", script]).current_dir(&self.root))
    }

    pub(crate) fn add_line(&self, file: &str, line: &str) {
        let path = self.etc.join(file);
        fs::write(&path, format!("{}{line}\n", fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// The lines of a file in its `/etc` that start with `mesh-`.
    pub(crate) fn accounts(&self, file: &str) -> Vec<String> {
        let text = fs::read_to_string(self.etc.join(file)).unwrap_or_default();
        text.lines().filter(|line| line.starts_with("mesh-")).map(Into::into).collect()
    }

    pub(crate) fn project(&self, module: &str) -> PathBuf {
        self.host.data_dir.join("compose").join(module)
    }

    pub(crate) async fn id(&self) -> String {
        eventually("the node", async || {
            let nodes = self.client.read(query::Nodes::all()).await.unwrap().value;
            nodes
                .into_iter()
                .find(|node| node.name == self.host.name)
                .map(|node| node.id)
                .ok_or("none")
        })
        .await
    }

    pub(crate) async fn assign(&self, module: &str, settings: Value) {
        let spec = AssignmentSpec::new(self.id().await, module).settings(settings.to_string());
        self.client.assign_module(spec).await.unwrap();
    }

    /// The agent's report on the declaration as it now stands.
    pub(crate) async fn report(&self) -> HostReport {
        let id = self.id().await;
        eventually("a report on the newest declaration", async || {
            let report =
                self.client.read(query::Node::with_id(&id)).await.unwrap().value.unwrap().report;
            let index = self.client.read(query::Declaration::of_node(&id)).await.unwrap().index;
            require(report.unwrap_or_default(), |report| report.declaration_index == index)
        })
        .await
    }

    /// Waits until the module has this state here.
    pub(crate) async fn status_is(&self, module: &str, state: ModuleState) -> ModuleStatus {
        let query = query::Assignments::all().of_node(self.id().await).of_module(module);
        eventually(&format!("{module} {state:?}"), async || {
            let status = self.client.read(query.clone()).await.unwrap().value.remove(0).status;
            require(status.unwrap(), |status| status.state() == state)
        })
        .await
    }

    pub(crate) async fn applied(&self) -> HostReport {
        let report = self.report().await;
        assert_eq!(report.state(), "applied", "{report:?}");
        report
    }
}
