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
        let address = cluster.ports.take();
        std::fs::write(cluster.dir().join("prometheus.yml"), config.to_string()).unwrap();
        let mut prometheus = command("prometheus", cluster);
        prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"]);
        prometheus.args(["--web.listen-address", &address]);
        Self {
            address,
            _program: Program::start(&mut prometheus, cluster.dir().join("prometheus.log")),
        }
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
