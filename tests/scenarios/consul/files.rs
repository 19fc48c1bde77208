//! Consul's files, in an agent's configuration directory.

use std::fs;

use serde_json::json;

use super::{Agent, cluster, comes_to};
use crate::shows;

const HCL: &str = r#"
# Two blocks of one kind make a list.
service {
  name = "web"
  id   = "web-1"
  tags = ["a", "b",]
  port = 8080
  meta = { zone = "x" }
  check {
    args     = ["sh", "-c", "echo \"half full\"; exit 1"]
    interval = "1h"
  }
}
service {
  name = "My_Queue"
}
node_meta { rack = "r1" }
"#;
const JSON: &str = r#"{
  "services": [{"name": "db", "port": 5432, "enable_tag_override": false, "checks": [{"ttl": "1h"}]}],
  "check": {"id": "extra", "name": "Extra", "service_id": "web-1", "ttl": "1h", "status": "passing"}
}"#;

#[tokio::test]
async fn an_agent_follows_them_as_it_does_its_own() {
    let mut cluster = cluster(1).start().await;
    let mut agent = Agent::plan(&mut cluster, &[]);
    let (dir, api) = (agent.host.config.clone(), agent.api.clone());
    fs::write(dir.join("web.hcl"), HCL).unwrap();
    fs::write(dir.join("db.JSON"), format!("\u{feff}{}", JSON.replace('\n', "\r\n"))).unwrap();
    fs::write(dir.join("consul.hcl"), "data_dir = \"/opt/consul\"").unwrap();
    fs::write(dir.join("other.json"), "[1, 2]").unwrap();
    agent.restart(&cluster).await.says(1, "consul.hcl\" is ignored").await;
    comes_to(&api, "health/checks/web", "/Output", json!(["", "half full"])).await;
    comes_to(&api, "health/checks/web", "/Status", json!(["passing", "warning"])).await;
    comes_to(
        &api,
        "catalog/service/web?node-meta=rack:r1&tag=b",
        "/ServiceMeta/zone",
        json!(["x"]),
    )
    .await;
    shows(&cluster.client(), &["My_Queue", "web"]).await;
    api.write("agent/check/pass/service:db", json!(null)).await;
    shows(&cluster.client(), &["My_Queue", "db", "web"]).await;
    fs::remove_file(dir.join("db.JSON")).unwrap();
    shows(&cluster.client(), &["My_Queue", "web"]).await;
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_by_name() {
    let cluster = cluster(1).plan();
    for (text, words) in [
        (
            r#"service { name = "a" connect { sidecar_service {} } }"#,
            "service.Connect: muster does not have Connect",
        ),
        (r#"service { name = "a" token = "secret" }"#, "service.Token"),
        (
            r#"service { name = "a" prot = 1 }"#,
            r#""service.prot" is not a field that muster takes; did you mean "Port"?"#,
        ),
        (r#"service { name = "a" } retry_join = ["x"]"#, "retry_join"),
        (r#"service { name = "a" } service { name = "a" }"#, "has the id \"a\" too"),
        (
            r#"check { name = "c" ttl = "1s" service_id = "b" }"#,
            "no file defines the service \"b\"",
        ),
        (
            r#"check { name = "c" docker_container_id = "f" args = ["x"] interval = "1s" }"#,
            "DockerContainerID",
        ),
        (r#"check { name = "c" tcp = "nowhere" interval = "1s" }"#, "is not HOST:PORT"),
        ("service {\n  name = \"a\"\n", "a.hcl:"),
    ] {
        fs::write(cluster.dir().join("a.hcl"), text).unwrap();
        let output = cluster.cli(&["config", "check", "agent", "a.hcl"]).await;
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains(words) && message.contains("a.hcl"),
            "{text}: {message}"
        );
    }
}
