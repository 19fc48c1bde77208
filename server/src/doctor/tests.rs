use muster_proto::message;

use super::*;

const DAY_MS: u64 = 86_400_000;
const NOW_MS: u64 = 20_000 * DAY_MS;

fn healthy() -> Evidence {
    let server = |name: &str| {
        message!(Server {
            name: name.into(),
            version: "0.2.0".into(),
            voter: true,
            leader: name == "a",
            lag: Some(0),
            term: 1,
            certificate_expiry_ms: NOW_MS + 31 * DAY_MS,
            authority_expiry_ms: NOW_MS + 31 * DAY_MS,
            last_backup_ms: NOW_MS - DAY_MS,
        })
    };
    let servers = ["a", "b", "c"].map(server).into();
    let pool = message!(Pool {
        name: "p".into(),
        ranges: vec![Range::new(100, 199)],
        next: Some(190),
        issued: 90
    });
    Evidence {
        pools: Some(vec![pool]),
        nodes: Some(vec![Arc::new(message!(Node { id: "n".into(), name: "host 7".into() }))]),
        status: Some(message!(ClusterStatus { servers, time_ms: NOW_MS })),
        services: Some(Vec::new()),
        assignments: Some(Vec::new()),
        folders: Some(Vec::new()),
        held: Some(Vec::new()),
        ..Evidence::default()
    }
}

fn servers(evidence: &mut Evidence) -> &mut Vec<Server> {
    &mut evidence.status.as_mut().unwrap().servers
}

fn pool(evidence: &mut Evidence) -> &mut Pool {
    &mut evidence.pools.as_mut().unwrap()[0]
}

fn node(evidence: &mut Evidence) -> &mut Node {
    Arc::make_mut(&mut evidence.nodes.as_mut().unwrap()[0])
}

/// Each of `expected` is part of one finding, in this order, and there is no other finding.
#[track_caller]
fn assert_finds(fault: impl Fn(&mut Evidence), expected: &[&str]) {
    let mut evidence = healthy();
    fault(&mut evidence);
    let line = |own: &Finding| format!("{}: {} {}", own.severity.name(), own.summary, own.remedy);
    let lines: Vec<String> = evidence.findings().iter().map(line).collect();
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    assert!(lines.iter().zip(expected).all(|(line, part)| line.contains(part)), "{lines:#?}");
}

#[test]
fn a_cluster_just_within_every_limit_has_no_finding() {
    assert_finds(|own| servers(own)[1].clock_ahead_ms = -1999, &[]);
}

#[test]
fn each_fault_of_a_server_is_found() {
    assert_finds(
        |own| servers(own)[1].lag = None,
        &["problem: The cluster survives no", "peer remove b"],
    );
    assert_finds(|own| servers(own).truncate(1), &["warning: The cluster survives no"]);
    assert_finds(|own| servers(own)[0].leader = false, &["reaches 3 of 3 voters"]);
    let lose_majority = |own: &mut Evidence| {
        servers(own)[0].leader = false;
        servers(own)[0].problem = "is out of touch with the leader".into();
        servers(own)[1..].iter_mut().for_each(|server| server.lag = None);
    };
    assert_finds(lose_majority, &["reaches 1 of 3", "Keep its data", "Keep its data"]);
    assert_finds(
        |own| servers(own)[1].clock_ahead_ms = -2000,
        &["warning: The clock of server b is 2 seconds behind"],
    );
    assert_finds(|own| servers(own)[1].clock_ahead_ms = i64::MIN, &["problem: The clock"]);
    assert_finds(|own| servers(own)[2].version = "0.1.0".into(), &["b has 0.2.0, c has 0.1.0"]);
    assert_finds(
        |own| servers(own).iter_mut().for_each(|own| own.version = "0.1.0".into()),
        &["--compat-version"],
    );
    assert_finds(
        |own| servers(own)[2].certificate_expiry_ms = NOW_MS + 29 * DAY_MS,
        &["warning: The certificate of server c expires in 29 days"],
    );
    assert_finds(
        |own| servers(own)[2].authority_expiry_ms = NOW_MS - 1,
        &["problem: The certificate authority has expired"],
    );
    assert_finds(
        |own| servers(own)[0].backup_interval_ms = DAY_MS / 24,
        &["The last backup is 24 hours old"],
    );
    assert_finds(
        |own| servers(own).iter_mut().for_each(|own| own.last_backup_ms = 0),
        &["with --backup-dir"],
    );
}

#[test]
fn each_fault_of_a_pool_or_a_node_is_found() {
    // A pool that was resumed high has fewer numbers left than it has yet to issue.
    assert_finds(|own| pool(own).next = Some(195), &["warning: Pool p has 5 of its 100"]);
    assert_finds(|own| pool(own).next = None, &["problem: Pool p has 0"]);
    assert_finds(|own| pool(own).fenced = true, &["pool resume p"]);
    assert_finds(|own| node(own).set_status(NodeStatus::Down), &["`muster node delete 'host 7'`"]);
    assert_finds(|own| node(own).drained = true, &["waiting: Node host 7 is drained"]);
    let report = message!(HostReport { problems: vec!["uid taken".into()] });
    assert_finds(
        |own| node(own).report = Some(report.clone()),
        &["problem: Host host 7 has failed: uid taken"],
    );
    assert_finds(|own| own.nodes = None, &["unchecked: This token may not read the nodes."]);
}

#[test]
fn many_findings_of_one_kind_are_counted() {
    let service = |at| {
        message!(ServiceSummary {
            namespace: "default".into(),
            name: format!("s{at}"),
            critical: 1
        })
    };
    assert_finds(
        |own| own.services = Some((0..1000).map(service).collect()),
        &["s0", "s1", "s2", "s3", "s4", "problem: 995 more services have no passing instance."],
    );
}

#[test]
fn no_remedy_gives_up_the_quorum_or_blames_a_clock_that_may_be_right() {
    let diverge = |own: &mut Evidence| {
        servers(own)[1].diverged = true;
        servers(own)[1].problem = "differs".into();
    };
    assert_finds(diverge, &["survives no", "move its data directory aside"]);
    let with_one_down = |own: &mut Evidence| {
        diverge(own);
        servers(own)[2].lag = None;
        servers(own)[2].term = 0;
        servers(own)[0].clock_ahead_ms = -3_600_000;
    };
    assert_finds(
        with_one_down,
        &[
            "survives no",
            "Leave it running",
            "c does not answer",
            "clocks of a, b differ by 60 minutes",
        ],
    );
}

#[test]
fn a_region_that_does_not_know_the_token_is_only_unchecked() {
    let denied =
        message!(RegionStatus { name: "west".into(), last_error: "Permission denied".into() });
    let with = |region: RegionStatus| {
        move |own: &mut Evidence| own.status.as_mut().unwrap().regions = vec![region.clone()]
    };
    assert_finds(with(denied.clone()), &["unchecked: Region west"]);
    let mut cannot_replicate = denied;
    cannot_replicate.lag_ms = Some(0);
    assert_finds(with(cannot_replicate), &["problem: Region west"]);
}
