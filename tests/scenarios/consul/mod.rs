//! Consul's API, on servers and on agents.

mod catalog;
mod files;
mod keys;
mod local;
mod permissions;
mod recorded;
mod watching;

use muster_harness::{Builder, Cluster, ConsulApi, Host, Program, eventually, require};
use serde_json::Value;

fn cluster(size: usize) -> Builder {
    crate::cluster(size).with_consul().flag("--election-timeout", "3s")
}

/// The agent of the node `host1`.
struct Agent {
    host: Host,
    api: ConsulApi,
    flags: Vec<String>,
    program: Option<Program>,
}

impl Agent {
    fn plan(cluster: &mut Cluster, flags: &[&str]) -> Self {
        let api = ConsulApi(cluster.ports.take());
        let own = ["--consul-addr", &api.0, "--address", "127.0.0.1"];
        let flags = own.iter().chain(flags).map(ToString::to_string).collect();
        Self { host: Host::new(cluster, "host1"), api, flags, program: None }
    }

    async fn start(cluster: &mut Cluster, flags: &[&str]) -> Self {
        let mut agent = Self::plan(cluster, flags);
        agent.restart(cluster).await.says(1, "the node").await;
        agent
    }

    /// Kills it if it runs, and returns once it listens again.
    async fn restart(&mut self, cluster: &Cluster) -> &Program {
        self.program = None;
        let flags: Vec<&str> = self.flags.iter().map(String::as_str).collect();
        let program = self.program.insert(self.host.start_agent(cluster, &flags));
        program.says(1, "serving Consul's API").await;
        program
    }
}

/// What stands at `pointer` in each row of a list, or in each value of an object.
fn picked(rows: &Value, pointer: &str) -> Value {
    let of_object = rows.as_object().into_iter().flat_map(|object| object.values());
    let rows = rows.as_array().into_iter().flatten().chain(of_object);
    rows.map(|row| row.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// Waits until [`picked`] gives `expected` for the answer at `path`.
async fn comes_to(api: &ConsulApi, path: &str, pointer: &str, expected: Value) {
    eventually(&format!("{expected} in {path}"), async || {
        require(picked(&api.read(path).await, pointer), |seen| *seen == expected)
    })
    .await;
}
