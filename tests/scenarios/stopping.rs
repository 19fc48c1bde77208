//! SIGTERM while a thread waits for something slow.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use muster_harness::{Host, Program, eventually, require};

use crate::steady;

const SLOW_EXIT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios/slow_exit.c");

#[tokio::test]
async fn an_agent_stops_cleanly_while_a_program_of_the_host_runs() {
    let cluster = steady(1).await;
    let (host, getent) = (Host::new(&cluster, "host"), cluster.dir().join("getent"));
    // It ends when the cluster's directory is removed.
    let hang = "#!/bin/sh\n: > \"$0.runs\"\nwhile [ -e \"$0\" ]; do /bin/sleep 0.1; done";
    fs::write(cluster.dir().join("script"), hang).unwrap();
    // A file that this process has written may be held open by another test's fork, and not run.
    let mut copy = std::process::Command::new("cp");
    assert!(copy.arg(cluster.dir().join("script")).arg(&getent).status().unwrap().success());
    fs::set_permissions(&getent, fs::Permissions::from_mode(0o755)).unwrap();
    host.configure("[modules]\ntool_runner = 'not-in-passwd'");

    let (mut command, log) = (host.agent_command(&cluster, &[]), cluster.dir().join("agent.log"));
    command.env("PATH", cluster.dir()).env("LD_PRELOAD", cluster.preloadable(SLOW_EXIT));
    let agent = Program::start(&mut command, log.clone());
    eventually("getent", async || require(getent.with_extension("runs"), |file| file.exists()))
        .await;
    agent.stop().await;
    let log = fs::read_to_string(log).unwrap();
    assert!(!log.contains("panicked"), "{log}");
}
