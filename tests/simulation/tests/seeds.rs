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

fn seconds_at(trace: &str, event: &str) -> f64 {
    let line = trace.lines().find(|line| line.contains(event)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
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
fn it_gives_way_to_a_follower_that_alone_reaches_the_other() {
    assert_passes("firewalled-bridge", &["cannot call this server", "new leader"]);
    assert_passes("hung-bridge", &["disk has stalled", "new leader"]);
}

#[test]
fn it_gives_way_to_a_follower_whose_new_address_the_other_has_missed() {
    assert_passes(
        "firewalled-and-moved",
        &["recorded a server", "cannot call this server", "new leader"],
    );
}

#[test]
fn it_gives_way_to_no_server_behind_the_same_firewall() {
    for seed in 0..3 {
        let trace = trace(seed, &["--script", "firewalled-pair"]);
        assert_eq!(trace.matches("cannot call this server").count(), 1, "seed {seed}");
    }
}

#[test]
fn a_leader_that_can_confirm_no_read_gives_way() {
    assert_passes("far-leader", &["too late to confirm a read", "new leader"]);
}

#[test]
fn a_leader_that_can_send_only_heartbeats_is_replaced() {
    let events = ["LeaderCannotConnect", "view.term=2", "view.term=3", "no more faults"];
    assert_passes("leader-cannot-connect", &events);
}

#[test]
fn a_leader_that_has_refused_connections_for_a_moment_leads_on() {
    let trace = trace(0, &["--script", "brief-refusal"]);
    assert!(!trace.contains("gives up the leadership") && !trace.contains("view.term=2"));
}

#[test]
fn a_lone_server_records_its_new_address() {
    assert_passes("lone-server-moves", &["LoneServerMoves", "recorded a server"]);
}

#[test]
fn a_minority_says_once_that_it_has_no_leader() {
    let trace = trace(0, &["--script", "minority"]);
    let outage = trace.lines().skip_while(|line| !line.contains("Minority"));
    let outage = outage.take_while(|line| !line.contains("no more faults"));
    let news: Vec<&str> = outage.filter(|line| line.contains("view.term=")).collect();
    assert!(news.len() == 2 && news.iter().all(|line| line.contains("no leader")), "{news:#?}");
}

#[test]
fn a_dead_server_is_removed_once_its_replacement_votes() {
    let events = ["is unhealthy", "no further failure", "promoted to voter", "stayed dead"];
    assert_passes("dead-server", &events);
}

#[test]
fn agents_outlast_every_server_that_they_were_given() {
    let trace = trace(0, &["--script", "all-replaced"]);
    assert_eq!(trace.matches("removed a server").count(), 3);
    assert!(!trace.contains("missed its heartbeats"));
}

#[test]
fn a_name_stands_for_all_of_its_addresses() {
    assert!(!trace(0, &["--script", "hung-first-address"]).contains("missed its heartbeats"));
}

#[test]
fn nodes_that_fall_silent_together_go_down_only_after_the_hold() {
    let trace = trace(0, &["--script", "mass-silence"]);
    let (during, after) = trace.split_once("have stayed silent").unwrap();
    assert!(during.contains("30 of 32 nodes") && !during.contains("missed its heartbeats"));
    assert_eq!(after.matches("missed its heartbeats").count(), 30);
}

#[test]
fn a_server_that_moves_after_a_snapshot_catches_up() {
    let events = ["installed a snapshot", "serving", "installed a snapshot"];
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
    assert_passes("hung-leader", &["disk has stalled", "installed a snapshot"]);
}

#[test]
fn only_the_clocks_of_a_majority_delete_a_token() {
    assert_passes("fast-clock", &["FastClock", "deleted an expired token"]);
}

#[test]
fn a_secondary_follows_each_replacement_of_its_primary_and_loses_nothing() {
    let loss = ["the primary is lost", "restored a backup"];
    assert_passes("lost-primary", &[loss, loss].concat());
}

#[test]
fn a_watcher_leaves_a_server_that_loses_power_while_it_stops() {
    assert_passes("power-cut-while-stopping", &["stopping", "is unhealthy"]);
}

#[test]
fn a_silent_candidate_does_not_delay_a_handover() {
    let trace = trace(0, &["--script", "firewalled-and-deaf"]);
    let began = seconds_at(&trace, "FirewalledAndDeaf");
    assert!(seconds_at(&trace, "cannot call this server") - began < 5.0);
}

#[test]
fn followers_replace_a_leader_that_loses_many_packets() {
    let traces = (0..4).map(|seed| trace(seed, &["--script", "lossy-leader"]));
    assert!(traces.filter(|trace| trace.contains("so they replace it")).count() >= 2);
}

#[test]
fn a_killed_leader_is_replaced_within_half_an_election_timeout() {
    let trace = trace(0, &["--script", "killed-leader"]);
    assert!(seconds_at(&trace, "view.term=2") - seconds_at(&trace, "KilledLeader") < 0.2);
}

#[test]
fn a_slow_repair_holds_back_no_heartbeat_of_a_node_that_is_ready() {
    assert!(!trace(0, &["--script", "stalled-repair"]).contains("missed its heartbeats"));
}

#[test]
fn a_snapshot_is_sent_again_soon_after_its_receiver_has_lost_power() {
    let trace = trace(0, &["--script", "power-cut-during-snapshot"]);
    assert!(seconds_at(&trace, "installed a snapshot") - seconds_at(&trace, "loses power") < 5.0);
}
