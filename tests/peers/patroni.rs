//! Two Patroni nodes on PostgreSQL, each with an agent of its own.

use std::fs;
use std::time::Duration;

use muster_client::query;
use muster_harness::{Builder, Cluster, Host, Program, eventually, require};
use serde_json::json;

use crate::{command, installed, port_of};

/// The least that Patroni takes.
const TTL: Duration = Duration::from_secs(20);

struct Node {
    name: &'static str,
    database: String,
    _agent: Program,
    patroni: Option<Program>,
}

impl Node {
    async fn start(cluster: &mut Cluster, name: &'static str) -> Self {
        let [consul, database, rest] = [(); 3].map(|()| cluster.ports.take());
        let agent = Host::new(cluster, name)
            .start_agent(cluster, &["--consul-addr", &consul, "--address=127.0.0.1"]);
        agent.says(1, "the node").await;
        let dir = cluster.dir().join(name);
        let config = json!({
            "scope": "shop", "name": name,
            "consul": {"host": consul, "register_service": true, "service_check_interval": "1s"},
            "restapi": {"listen": rest, "connect_address": rest},
            "bootstrap": {"dcs": {"ttl": TTL.as_secs(), "loop_wait": 1, "retry_timeout": 9}, "initdb": ["no-sync"]},
            "postgresql": {
                "listen": database, "connect_address": database, "bin_dir": installed("POSTGRESQL_BIN"),
                "data_dir": dir.join("postgresql"), "pgpass": dir.join("pgpass"),
                "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "copier"}},
                "pg_hba": ["host all all 127.0.0.1/32 trust", "host replication all 127.0.0.1/32 trust"],
                "basebackup": {"checkpoint": "fast"},
                "parameters": {"unix_socket_directories": "", "dynamic_shared_memory_type": "mmap"},
            },
        });
        fs::write(dir.join("patroni.yml"), config.to_string()).unwrap();
        // PostgreSQL refuses to run as root. The namespaces also end it together with Patroni, as a crash would.
        let mut patroni = command("unshare", cluster);
        patroni.args([
            "--map-user=nobody",
            "--map-group=65534",
            "--ipc",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ]);
        patroni.arg(installed("PATRONI_PROGRAM")).arg(dir.join("patroni.yml"));
        let patroni = Some(Program::start(&mut patroni, dir.join("patroni.log")));
        Self { name, database, _agent: agent, patroni }
    }

    /// Waits until the statement succeeds with this output.
    async fn answers(&self, cluster: &Cluster, statement: &str, expected: &str) {
        eventually(statement, async || {
            let mut psql = command(&format!("{}/psql", installed("POSTGRESQL_BIN")), cluster);
            psql.args([
                "-qAt",
                "-h",
                "127.0.0.1",
                "-U",
                "postgres",
                "-p",
                port_of(&self.database),
                "-c",
                statement,
            ]);
            let output = tokio::process::Command::from(psql).output().await.unwrap();
            require(output, |output| {
                output.status.success() && output.stdout.trim_ascii() == expected.as_bytes()
            })
        })
        .await;
    }

    /// Waits until it holds the leader's key and is the primary in the catalog. Returns its fencing number.
    async fn leads(&self, cluster: &Cluster) -> u64 {
        let client = cluster.client();
        eventually(&format!("{} as the primary", self.name), async || {
            let rows = client
                .read(query::Service::named("shop").tagged("primary"))
                .await
                .unwrap()
                .value
                .instances;
            let ports: Vec<_> = rows.iter().map(|row| row.port.to_string()).collect();
            let key = client.read(query::Key::named("service/shop/leader")).await.unwrap().value;
            let held =
                key.filter(|key| key.value == self.name && ports == [port_of(&self.database)]);
            held.map(|key| key.fence).ok_or(rows)
        })
        .await
    }
}

#[tokio::test]
async fn it_fails_over_when_its_primary_dies_and_not_when_musters_leader_does() {
    let mut cluster = Builder::new(env!("CARGO_BIN_EXE_muster"), 3).start().await;
    let mut first = Node::start(&mut cluster, "first").await;
    let fence = first.leads(&cluster).await;
    let second = Node::start(&mut cluster, "second").await;
    first.answers(&cluster, "create table orders as select 1 as id", "").await;
    second.answers(&cluster, "select count(*) from orders", "1").await;

    let leader = cluster.leader().await;
    cluster[leader].kill();
    // A session that the election had harmed would end within this time.
    tokio::time::sleep(TTL + Duration::from_secs(3)).await;
    assert_eq!(first.leads(&cluster).await, fence);
    assert!(!first.patroni.as_ref().unwrap().log().contains("emoting"));
    first.answers(&cluster, "insert into orders values (2)", "").await;
    second.answers(&cluster, "select count(*), pg_is_in_recovery() from orders", "2|t").await;

    first.patroni = None;
    assert!(second.leads(&cluster).await > fence);
    second
        .answers(&cluster, "insert into orders values (3); select count(*) from orders", "3")
        .await;
}
