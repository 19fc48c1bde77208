//! Scenarios on real server processes. They share one binary, since each binary links the server.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod agent;
mod autopilot;
mod backups;
mod cli;
mod compaction;
mod conditions;
mod console;
mod consul;
mod crashes;
mod dev;
mod disks;
mod divergence;
mod dns;
mod doctor;
mod errors;
mod events;
mod formation;
mod forwarding;
mod half_restored;
mod headers;
mod host_dns;
mod initializers;
mod instance_health;
mod keys;
mod limits;
mod lists;
mod liveness;
mod locks;
mod membership;
mod module_files;
mod module_services;
mod modules;
mod nodes;
mod nomad;
mod one_process;
mod openapi;
mod operating;
mod permissions;
mod recovery;
mod region_tokens;
mod regions;
mod releases;
mod revocation;
mod runbook;
mod scheduled_backups;
mod snapshots;
mod stopping;
mod tls;
mod versions;
mod watching;

use muster_client::{Client, Node, NodeStatus, PolicySpec, Registration, TokenSpec, query};
use muster_harness::{Builder, Cluster, eventually, numbers, require};
use serde_json::{Value, json};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// Nodes stay ready unless a test sets a TTL of its own.
fn cluster(size: usize) -> Builder {
    Builder::new(MUSTER, size).flag("--heartbeat-ttl", "1h")
}

/// For a test that kills no leader: on a loaded machine, a stalled process must not look like one.
async fn steady(size: usize) -> Cluster {
    cluster(size).flag("--election-timeout", "3s").start().await
}

/// The body that registers one instance.
fn one_row(service: &str, id: &str, port: u16) -> Value {
    json!({"Services": [{"ServiceName": service, "ID": id, "Port": port}]})
}

/// Instances `SERVICE-0` and up.
fn rows(service: &str, count: usize) -> impl Iterator<Item = Registration> + use<> {
    let service = service.to_owned();
    (0..count).map(move |at| {
        Registration::new(&service, format!("{service}-{at}")).address("10.0.0.1").port(80)
    })
}

async fn uid(client: &Client, name: &str) -> u32 {
    client.ensure_identity(name).await.unwrap().identity.uid
}

/// The values of `field` in an array of objects.
fn column<'a>(array: &'a Value, field: &str) -> Vec<&'a Value> {
    array.as_array().unwrap().iter().map(|row| &row[field]).collect()
}

/// Agent configuration for services without checks.
fn services(names: &[&str]) -> String {
    names.iter().map(|name| format!("[[service]]\nname = '{name}'\nport = 80\n")).collect()
}

/// Waits until default reads show exactly these services.
async fn shows(client: &Client, names: &[&str]) {
    eventually(&format!("the services {names:?}"), async || {
        let listed = client.read(query::Services::in_namespace("*")).await.unwrap().value;
        require(listed.into_iter().map(|service| service.name).collect::<Vec<_>>(), |seen| {
            seen == names
        })
    })
    .await;
}

/// Waits until the node of this name has this status.
async fn node_is(client: &Client, name: &str, status: NodeStatus) -> Node {
    eventually(&format!("{name} {status:?}"), async || {
        let nodes = client.read(query::Nodes::all()).await.unwrap().value;
        nodes.iter().find(|node| node.name == name && node.status() == status).cloned().ok_or(nodes)
    })
    .await
}

/// The secret of the management token of a cluster from [`guarded`].
const ADMIN: &str = "ad000000-0000-4000-8000-000000000001";

/// Starts it with `--acl`, and returns a client that may do everything.
async fn guarded(builder: Builder) -> (Cluster, Client) {
    let cluster = builder.switch("--acl").flag("--election-timeout", "3s").start().await;
    let admin =
        cluster.client().with_token(&cluster.client().bootstrap(Some(ADMIN)).await.unwrap().secret);
    (cluster, admin)
}

/// Returns the secret of a new token that holds a new policy.
async fn token_for(admin: &Client, name: &str, rules: &str) -> String {
    admin.put_policy(PolicySpec::new(name, rules)).await.unwrap();
    admin.create_token(TokenSpec::client().policy(name)).await.unwrap().secret
}
