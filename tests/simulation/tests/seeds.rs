//! That a seed repeats itself, and that the bugs which seeds have found stay mended.

use std::process::Command;

/// Returns the trace of a run that has no violation.
fn trace(seed: u64, more_arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_muster-simulation"));
    command.args(["--seed", &seed.to_string(), "--trace"]).args(more_arguments);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The script must also come to `events`, in order, or it has missed the path that it is for.
#[track_caller]
fn assert_passes(script: &str, events: &[&str]) {
    let trace = trace(0, &["--script", script]);
    let mut lines = trace.lines();
    for event in events {
        assert!(lines.any(|line| line.contains(event)), "{script} does not come to {event:?}");
    }
}

#[test]
fn two_runs_of_a_seed_are_the_same_and_differ_from_those_of_another() {
    let mut endings = Vec::new();
    for seed in 0..4 {
        let first = trace(seed, &[]);
        assert!(first == trace(seed, &[]), "seed {seed} has run in two ways");
        let (_, hash) = first.rsplit_once("all packets hash to").unwrap();
        assert!(!endings.contains(&hash.to_owned()));
        endings.push(hash.to_owned());
    }
}

#[test]
fn a_leader_behind_a_firewall_gives_way() {
    assert_passes("firewalled-leader", &["cannot call this server", "new leader"]);
}

#[test]
fn a_server_that_moves_after_a_snapshot_catches_up() {
    let events = ["installed a snapshot", "recorded a server", "installed a snapshot"];
    assert_passes("move-after-snapshot", &events);
}

#[test]
fn the_leader_of_a_secondary_stops_without_spinning() {
    // Only a leader with no write in progress stops before it has lost its majority, and most have none.
    for seed in 0..4 {
        assert!(trace(seed, &["--script", "secondary-stops-alone"]).contains("stopping"));
    }
}

#[test]
fn a_leader_whose_hung_disk_holds_up_writes_gives_way() {
    assert_passes("hung-leader", &["writes wait for this server's disk", "installed a snapshot"]);
}
