//! A running Prometheus.

use muster_harness::{Cluster, Program, Request};
use serde_json::Value;

use crate::command;

pub(crate) struct Prometheus {
    address: String,
    _program: Program,
}

impl Prometheus {
    pub(crate) fn start(cluster: &mut Cluster, config: &Value) -> Self {
        Self::start_program("prometheus", cluster, config)
    }

    pub(crate) fn start_program(program: &str, cluster: &mut Cluster, config: &Value) -> Self {
        let address = cluster.ports.take();
        std::fs::write(cluster.dir().join("prometheus.yml"), config.to_string()).unwrap();
        let mut prometheus = command(program, cluster);
        prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"]);
        prometheus.args(["--web.listen-address", &address]);
        Self {
            address,
            _program: Program::start(&mut prometheus, cluster.dir().join("prometheus.log")),
        }
    }

    /// The addresses that it scrapes.
    pub(crate) async fn targets(&self) -> Vec<String> {
        let reply = Request::new(&self.address, "GET", "/api/v1/targets").try_send().await.ok();
        let answer = reply.and_then(|reply| serde_json::from_slice::<Value>(&reply.body).ok());
        let targets = answer.unwrap_or_default()["data"]["activeTargets"].take();
        let address = |target: &Value| target["labels"]["instance"].as_str().unwrap().to_owned();
        targets.as_array().into_iter().flatten().map(address).collect()
    }

    /// The series that match. Null while it is starting.
    pub(crate) async fn query(&self, query: &str) -> Value {
        let request = Request::new(&self.address, "POST", "/api/v1/query")
            .header("Content-Type", "application/x-www-form-urlencoded");
        let reply = request.body(format!("query={query}")).try_send().await.ok();
        let answer = reply.and_then(|reply| serde_json::from_slice::<Value>(&reply.body).ok());
        answer.unwrap_or_default()["data"]["result"].take()
    }
}
