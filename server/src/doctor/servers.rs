//! The findings that the status of the servers shows.

use muster_proto::Version;
use muster_proto::v1::{ClusterStatus, RegionStatus, Server};
use muster_proto::versions::cluster_version_of;

use super::Severity::{Problem, Unchecked, Waiting, Warning};
use super::{Finding, word};
use crate::json::time_text;

const MINUTE_MS: u64 = 60_000;
const HOUR_MS: u64 = 60 * MINUTE_MS;
const DAY_MS: u64 = 24 * HOUR_MS;
/// A server has a second to tell its time, so a smaller difference may be only the delay of its answer.
const NOTICEABLE_SKEW_MS: u64 = 2000;
const HARMFUL_SKEW_MS: u64 = MINUTE_MS;
const RENEW_WITHIN_MS: u64 = 30 * DAY_MS;
const URGENT_WITHIN_MS: u64 = 7 * DAY_MS;
/// For a cluster without a schedule. The alert rules have the same limit.
const OLD_BACKUP_MS: u64 = 2 * DAY_MS;

pub(super) fn findings(status: &ClusterStatus) -> Vec<Finding> {
    let mut findings = Vec::new();
    findings.extend(quorum(status));
    for server in &status.servers {
        findings.extend(health(server, status));
        findings.extend(dns(server));
        findings.extend(failed_backup(server));
    }
    findings.extend(clocks(status));
    findings.extend(certificates(status));
    findings.extend(versions(status));
    findings.extend(last_backup(status));
    findings.extend(mass_silence(status));
    findings.extend(status.regions.iter().filter_map(region));
    if status.awaiting_restore {
        let summary = "The cluster refuses writes until a backup is restored.".into();
        findings.push(Waiting.of("restore", summary, "Run `muster snapshot restore FILE`."));
    }
    findings
}

/// A time in the largest unit of which it has at least two.
pub(super) fn roughly(ms: u64) -> String {
    let units = [(DAY_MS, "days"), (HOUR_MS, "hours"), (MINUTE_MS, "minutes")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| ms >= 2 * size).unwrap_or((1000, "seconds"));
    format!("{} {unit}", ms / size)
}

fn has_leader(status: &ClusterStatus) -> bool {
    status.servers.iter().any(|server| server.leader)
}

fn quorum(status: &ClusterStatus) -> Option<Finding> {
    let asked = &status.answered_by;
    if status.servers.is_empty() {
        let summary = format!("Server {asked} has not joined a cluster: {}.", status.obstacle);
        let remedy = "Start the other servers, and compare their --join and --bootstrap-expect.";
        return Some(Problem.of("quorum", summary, remedy));
    }
    let voters = || status.servers.iter().filter(|server| server.voter);
    let all = voters().count();
    if !has_leader(status) {
        let answering = voters().filter(|voter| voter.lag.is_some()).count();
        let summary = format!(
            "Server {asked} knows no leader, so it takes no writes. It reaches {answering} of {all} voters, \
             and {} are needed.",
            all / 2 + 1
        );
        let remedy = "Start the servers that are down, and check the network between their rpc ports. If \
                      most have lost their data, follow \"A lost majority\" in docs/recovery.md.";
        return Some(Problem.of("quorum", summary, remedy));
    }
    let healthy = voters().filter(|voter| voter.is_healthy()).count();
    if healthy > all / 2 + 1 {
        return None;
    }
    let summary = format!(
        "The cluster survives no further failure of a server. Healthy voters: {healthy} of {all}."
    );
    Some(match healthy == all {
        true => Warning.of(
            "tolerance",
            summary,
            "Add servers with --join until there are three or five.",
        ),
        false => Problem.of(
            "tolerance",
            summary,
            "Bring the unhealthy servers back, and stop no other until then.",
        ),
    })
}

/// Without a leader no server can be replaced or removed, and those that answer are not to blame.
fn health(server: &Server, status: &ClusterStatus) -> Option<Finding> {
    let has_leader = has_leader(status);
    let voters = || status.servers.iter().filter(|voter| voter.voter);
    let others = voters().filter(|other| other.name != server.name && other.lag.is_some());
    let is_needed = others.count() <= voters().count() / 2;
    let Server { name, rpc_address, problem, .. } = server;
    let remedy = if server.is_healthy() || (!has_leader && server.lag.is_some() && !server.diverged)
    {
        return None;
    } else if !has_leader {
        format!(
            "Keep its data directory. See that it runs, and check the network to {rpc_address}."
        )
    } else if server.lag.is_none() {
        format!(
            "Start it, or check the network to {rpc_address} and its certificate. If it is gone for good, start \
             a server with its name and an empty data directory, or run `muster peer remove {}`.",
            word(name)
        )
    } else if server.diverged && is_needed {
        "Leave it running, since the quorum needs its vote. Bring the other servers back first."
            .into()
    } else if server.diverged {
        "Stop it, move its data directory aside, and start it again. Replace one server at a time."
            .into()
    } else {
        "Check its disk, its load and its network to the other servers. Its log says more.".into()
    };
    // Release 0.1.0 names no problem.
    let problem = if problem.is_empty() { "does not answer" } else { problem };
    Some(Problem.of("server", format!("Server {name} {problem}."), remedy))
}

fn clocks(status: &ClusterStatus) -> Vec<Finding> {
    let finding = |summary, skew| {
        let remedy = "Synchronize the hosts' clocks, as with chrony. Tokens and certificates expire by them.";
        let severity = if skew >= HARMFUL_SKEW_MS { Problem } else { Warning };
        severity.of("clock", summary, remedy)
    };
    let skew = |server: &Server| server.clock_ahead_ms.unsigned_abs();
    let told: Vec<&Server> = status.servers.iter().filter(|server| has_told(server)).collect();
    let wrong = || told.iter().filter(|server| skew(server) >= NOTICEABLE_SKEW_MS);
    let Some(most) = wrong().map(|server| skew(server)).max() else { return Vec::new() };
    // Unless most clocks agree, nothing tells which of them is right.
    if wrong().count() * 2 >= told.len() {
        let names: Vec<&str> = told.iter().map(|server| &*server.name).collect();
        return vec![finding(
            format!("The clocks of {} differ by {}.", names.join(", "), roughly(most)),
            most,
        )];
    }
    let one = |server: &&Server| {
        let side = if server.clock_ahead_ms > 0 { "ahead of" } else { "behind" };
        let skew = skew(server);
        finding(
            format!("The clock of server {} is {} {side} the others.", server.name, roughly(skew)),
            skew,
        )
    };
    wrong().map(one).collect()
}

/// Whether it has told its time and its backups. A silent server has not, nor has one of release 0.1.0.
fn has_told(server: &Server) -> bool {
    server.term > 0
}

fn dns(Server { name, dns_problem, .. }: &Server) -> Option<Finding> {
    let summary = format!("DNS on server {name} can resolve no service: {dns_problem}.");
    let remedy = "Put a token that may read services into a file, as docs/security.md shows, and start the \
                  server with --dns-token-file. If it has that flag already, SIGHUP makes it read the file again.";
    (!dns_problem.is_empty()).then(|| Problem.of("dns", summary, remedy))
}

fn failed_backup(Server { name, backup_error, .. }: &Server) -> Option<Finding> {
    let summary = format!("The last scheduled backup of server {name} has failed: {backup_error}.");
    let remedy = match backup_error.starts_with("No cluster leader") {
        true => "The server tries again by itself once it has a leader.",
        false => {
            "See that its --backup-dir is a directory that is mounted, has room and may be written by the \
             server. The server then tries again by itself."
        }
    };
    (!backup_error.is_empty()).then(|| Problem.of("backup", summary, remedy))
}

fn last_backup(status: &ClusterStatus) -> Option<Finding> {
    if status.time_ms == 0 || status.awaiting_restore || !status.servers.iter().any(has_told) {
        return None;
    }
    let servers = || status.servers.iter();
    let interval = servers().map(|server| server.backup_interval_ms).filter(|&ms| ms > 0).min();
    let newest = servers().map(|server| server.last_backup_ms).max().unwrap_or(0);
    let age = status.time_ms.saturating_sub(newest);
    if age <= interval.map_or(OLD_BACKUP_MS, |ms| ms.saturating_mul(2).max(MINUTE_MS)) {
        return None;
    }
    let summary = match newest {
        0 => "No server that answers knows of a backup.".into(),
        _ => format!("The last backup is {} old.", roughly(age)),
    };
    let remedy = match interval {
        Some(_) => "Look at the log and the --backup-dir of the servers that have one.",
        None => "Start a server with --backup-dir, or run `muster snapshot save FILE` every day.",
    };
    Some(Warning.of("backup", summary, remedy))
}

fn certificates(status: &ClusterStatus) -> Vec<Finding> {
    let expiring = |what: String, at: u64, remedy: &str| {
        let left = at.saturating_sub(status.time_ms);
        let when =
            if left == 0 { "has expired".into() } else { format!("expires in {}", roughly(left)) };
        let summary = format!("{what} {when}, at {}.", time_text(at)?);
        let severity = if left < URGENT_WITHIN_MS { Problem } else { Warning };
        (left < RENEW_WITHIN_MS).then(|| severity.of("certificate", summary, remedy))
    };
    let own = status.servers.iter().filter_map(|server| {
        let remedy = "Run `muster tls init --dir DIR --renew`, copy the new files to the servers and agents, \
                      and send each SIGHUP.";
        expiring(format!("The certificate of server {}", server.name), server.certificate_expiry_ms, remedy)
    });
    let authorities = status.servers.iter().map(|server| server.authority_expiry_ms);
    let authority = authorities.filter(|&at| at > 0).min().and_then(|at| {
        let remedy = "Change the authority, as \"Certificates\" in docs/security.md describes.";
        expiring("The certificate authority".into(), at, remedy)
    });
    own.chain(authority).collect()
}

fn versions(status: &ClusterStatus) -> Option<Finding> {
    let first = &status.servers.first()?.version;
    if status.servers.iter().any(|server| server.version != *first) {
        let each =
            status.servers.iter().map(|server| format!("{} has {}", server.name, server.version));
        let summary =
            format!("The servers' versions differ: {}.", each.collect::<Vec<_>>().join(", "));
        let remedy = "Finish the upgrade, one server at a time. A server with --compat-version reports that version.";
        return Some(Warning.of("version", summary, remedy));
    }
    let running: Version = first.parse().ok()?;
    let newest = cluster_version_of(&env!("CARGO_PKG_VERSION").parse().ok()?);
    let summary = format!("The servers have version {running}, so what {newest} adds is off.");
    let remedy = "Upgrade them, and then restart them one at a time without --compat-version.";
    (running < newest).then(|| Warning.of("version", summary, remedy))
}

fn mass_silence(status: &ClusterStatus) -> Option<Finding> {
    let summary = format!(
        "{} nodes have fallen silent at once. Their instances stay in the answers for up to {} more.",
        status.silent_nodes_held,
        roughly(status.hold_left_ms)
    );
    let remedy = "Check the network between the agents and the servers.";
    (status.silent_nodes_held > 0).then(|| Problem.of("silence", summary, remedy))
}

fn region(RegionStatus { name, lag_ms, last_error, .. }: &RegionStatus) -> Option<Finding> {
    // A secondary that is denied by its primary has a lag.
    if lag_ms.is_none() && last_error.starts_with("Permission denied") {
        let summary = format!("Region {name} does not let this token read its status.");
        return Some(Unchecked.of(
            "region",
            summary,
            "Use a global token, or run the check in that region.",
        ));
    }
    let summary = match lag_ms {
        _ if !last_error.is_empty() => format!("Region {name} has trouble: {last_error}"),
        Some(lag @ MINUTE_MS..) => {
            format!("Region {name} is {} behind its primary.", roughly(*lag))
        }
        _ => return None,
    };
    let remedy =
        "Check the link between the regions. docs/regions.md says how to settle a difference.";
    Some(Problem.of("region", summary, remedy))
}
