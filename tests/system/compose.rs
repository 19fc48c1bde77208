//! The Compose files of `deploy/`, with containers killed and disconnected during allocation.

use std::process::Command;
use std::time::Duration;

use muster_client::{Client, Reason, Tls};
use muster_harness::{Allocators, eventually, require};
use tempfile::TempDir;

use crate::run;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
/// Gives ports from 30046, above those that the harness hands out.
const PORT_PREFIX: &str = "300";

fn docker(args: &[&str]) -> String {
    run(Command::new("docker").args(args))
}

struct Stack {
    size: usize,
    /// Names the image too.
    project: String,
    /// Holds the build's context, and then the CA.
    dir: TempDir,
    token: String,
}

impl Stack {
    fn up(size: usize) -> Self {
        let project = format!("muster-test-{}-{size}", std::process::id());
        let stack = Self { size, project, dir: TempDir::new().unwrap(), token: String::new() };
        let binary =
            std::env::var("MUSTER_STATIC_BINARY").expect("run this through tests/system/run");
        let context = &stack.dir;
        run(Command::new("cp").args(["-R", DEPLOY, &binary]).arg(context.path()));
        let build = [
            "build",
            "--target",
            "prebuilt",
            "--tag",
            &stack.project,
            "--file",
            "deploy/Dockerfile",
            ".",
        ];
        run(Command::new("docker").args(build).current_dir(context.path()));
        run(stack.compose().args(["up", "--detach", "--no-build"]));
        docker(&[
            "cp",
            &format!("{}:/certificates/ca.pem", stack.container("muster-1")),
            stack.dir.path().to_str().unwrap(),
        ]);
        stack
    }

    fn compose(&self) -> Command {
        let mut command = Command::new("docker-compose");
        command.args([
            "--project-name",
            &self.project,
            "--file",
            &format!("{DEPLOY}/compose-{}.yml", self.size),
        ]);
        command.env("MUSTER_IMAGE", &self.project).env("MUSTER_PORT_PREFIX", PORT_PREFIX);
        command
    }

    fn container(&self, service: &str) -> String {
        run(self.compose().args(["ps", "--all", "--quiet", service]))
    }

    fn client(&self, servers: impl Iterator<Item = usize>) -> Client {
        let addresses =
            servers.map(|at| format!("127.0.0.1:{PORT_PREFIX}{}", 47 + 10 * (at % self.size)));
        let tls = Tls::new(self.dir.path().join("ca.pem")).unwrap();
        Client::secure(addresses, &tls)
            .unwrap()
            .with_token(&self.token)
            .with_timeout(Duration::from_secs(30))
    }

    async fn leader(&self) -> String {
        eventually("a leader", async || {
            let servers = self.client(0..self.size).status().await.unwrap().servers;
            servers
                .into_iter()
                .find(|server| server.leader && server.lag.is_some())
                .map(|server| server.name)
                .ok_or("none")
        })
        .await
    }

    /// By Docker's own health checks.
    async fn healthy(&self) {
        let servers = (1..=self.size).map(|number| format!("muster-{number}"));
        let containers = run(self.compose().args(["ps", "--all", "--quiet"]).args(servers));
        let inspect = ["inspect", "--format", "{{.State.Status}} {{.State.Health.Status}}"];
        let states = || docker(&inspect.into_iter().chain(containers.lines()).collect::<Vec<_>>());
        let is_well = |states: &String| states.lines().eq(vec!["running healthy"; self.size]);
        eventually("healthy containers", async || require(states(), is_well)).await;
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.compose().args(["logs", "--tail", "20"]).status();
        }
        let _ = self.compose().args(["down", "--volumes", "--timeout", "1"]).output();
        let _ = Command::new("docker").args(["rmi", &self.project]).output();
    }
}

async fn survives_faults(size: usize) {
    let mut stack = Stack::up(size);
    stack.healthy().await;
    assert_eq!(
        stack.client(0..size).ensure_identity("web").await.unwrap_err().reason(),
        Reason::Denied
    );
    stack.token = stack.client(0..size).bootstrap(None).await.unwrap().secret;
    let allocators = Allocators::start(|worker| stack.client(worker..worker + size)).await;
    allocators.progress().await;

    let killed = stack.container(&stack.leader().await);
    let pid = docker(&["inspect", "--format", "{{.State.Pid}}", &killed]);
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(status.contains("Uid:\t65532\t65532"), "{status}");
    docker(&["kill", &killed]);
    allocators.progress().await;
    docker(&["start", &killed]);
    stack.healthy().await;

    let (name, network) = (stack.leader().await, format!("{}_default", stack.project));
    let cut_off = stack.container(&name);
    docker(&["network", "disconnect", &network, &cut_off]);
    allocators.progress().await;
    docker(&["network", "connect", "--alias", &name, &network, &cut_off]);
    allocators.progress().await;

    // New containers, perhaps at one another's addresses, with only the volumes kept.
    run(stack.compose().arg("kill"));
    run(stack.compose().args(["up", "--detach", "--no-build", "--force-recreate"]));
    stack.healthy().await;
    allocators.progress().await;
    allocators.finish((0..size).map(|at| stack.client(at..=at))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn three_containers_lose_nothing() {
    survives_faults(3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn five_containers_lose_nothing() {
    survives_faults(5).await;
}
