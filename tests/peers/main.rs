//! muster with the real programs that its users run. `tests/peers/run` runs these tests, and none
//! skips for lack of a program. Each program stays on loopback, with its calls home turned off.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod browser;
mod console;
mod consul;
mod consul_clients;
mod monitoring;
mod nginx;
mod nomad;
mod openssl;
mod patroni;
mod prometheus;
mod protobuf;
mod resolvers;
mod schemathesis;
mod traefik;

use std::process::Command;

use muster_harness::{Builder, Cluster};

async fn cluster(size: usize) -> Cluster {
    Builder::new(env!("CARGO_BIN_EXE_muster"), size)
        .flag("--heartbeat-ttl", "1h")
        .with_dns()
        .start()
        .await
}

/// It sees no proxy, token or address from the environment.
fn command(program: &str, cluster: &Cluster) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("CHECKPOINT_DISABLE", "1");
    command.env("HOME", cluster.dir()).current_dir(cluster.dir());
    command
}

/// What a command that must succeed prints, with single spaces between words.
async fn words(command: Command) -> String {
    let what = format!("{command:?}");
    let output = tokio::process::Command::from(command)
        .output()
        .await
        .unwrap_or_else(|error| panic!("{what}: {error}"));
    assert!(output.status.success(), "{what}: {output:?}");
    String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn installed(variable: &str) -> String {
    std::env::var(variable).expect("tests/peers/run sets this")
}

fn port_of(address: &str) -> &str {
    address.rsplit(':').next().unwrap()
}
