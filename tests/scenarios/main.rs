//! Scenarios on real server processes. They share one binary, since each binary links the server.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod backups;
mod cli;
mod crashes;
mod dev;
mod disks;
mod errors;
mod formation;
mod forwarding;
mod limits;
mod membership;
mod nomad;
mod recovery;
mod snapshots;
mod versions;
mod watching;

use muster_client::{Client, Registration};
use muster_harness::{Builder, Cluster, numbers};
use serde_json::{Value, json};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

fn cluster(size: usize) -> Builder {
    Builder::new(MUSTER, size)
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
fn rows(service: &str, count: usize) -> impl Iterator<Item = Registration> {
    (0..count).map(move |at| {
        Registration::new(service, format!("{service}-{at}")).address("10.0.0.1").port(80)
    })
}

async fn uid(client: &Client, name: &str) -> u32 {
    client.ensure_identity(name).await.unwrap().identity.uid
}

/// The values of `field` in an array of objects.
fn column<'a>(array: &'a Value, field: &str) -> Vec<&'a Value> {
    array.as_array().unwrap().iter().map(|row| &row[field]).collect()
}
