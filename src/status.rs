//! `muster status`

use std::time::Duration;

use anyhow::Result;
use muster_client::{ClusterStatus, Reason, RegionStatus, Server};
use muster_proto::format_duration;
use serde_json::json;

use crate::output::{fields, print, table};
use crate::peer::find_in;
use crate::remote::Remote;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Keep running, and print again after each change
    #[arg(long)]
    watch: bool,
    /// Print nothing, and fail unless the server is a voter, has a leader and has caught up
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    /// Exit with 0 if the cluster keeps its quorum without this server, and with 4 if it does not
    #[arg(long, value_name = "SERVER", conflicts_with_all = ["watch", "check"])]
    safe_to_stop: Option<String>,
}

pub(crate) async fn run(args: Args, remote: Remote) -> Result<()> {
    if args.check {
        return Ok(remote.client.pinned().check_health().await.map(drop)?);
    }
    if let Some(server) = args.safe_to_stop {
        return require_safe_to_stop(&remote, &server).await;
    }
    let mut shown = String::new();
    loop {
        let status = remote.client.status().await?;
        let text = remote.render(&status, || report(&status))?;
        if text != shown {
            print(&text)?;
            shown = text;
        }
        if !args.watch {
            return require_leader(&status);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn require_safe_to_stop(remote: &Remote, wanted: &str) -> Result<()> {
    let status = remote.client.status().await?;
    // A server that has yet to join knows no members.
    if status.servers.is_empty() {
        require_leader(&status)?;
    }
    let Server { id, name, .. } = find_in(&status, wanted)?;
    let unsafe_to_stop =
        |cause| Reason::Conflict.because(format!("it is not safe to stop {name}: {cause}"));
    require_leader(&status).map_err(|error| unsafe_to_stop(error.to_string()))?;
    let voters = || status.servers.iter().filter(|server| server.voter);
    let quorum = voters().count() / 2 + 1;
    let left = voters().filter(|voter| voter.id != id && voter.is_healthy()).count();
    let outlook = format!("healthy voters without it: {left}, and the quorum is {quorum}");
    if left < quorum {
        let lines: Vec<String> = [outlook].into_iter().chain(problems(&status)).collect();
        return Err(unsafe_to_stop(lines.join("\n")).into());
    }
    let answer = json!({"ID": id, "Name": name, "HealthyVotersLeft": left, "Quorum": quorum});
    remote.show(&answer, || format!("it is safe to stop {name}: {outlook}\n"))
}

/// A line for each server that is unhealthy.
fn problems(status: &ClusterStatus) -> impl Iterator<Item = String> {
    let unhealthy = status.servers.iter().filter(|server| !server.is_healthy());
    unhealthy.map(|server| match &*server.problem {
        // Release 0.1.0 names no problem.
        "" => format!("Server {} does not answer.", server.name),
        problem if server.diverged => format!(
            "Server {} {problem}. Move its data directory aside, and start it again.",
            server.name
        ),
        problem => format!("Server {} {problem}.", server.name),
    })
}

fn tolerance(status: &ClusterStatus) -> String {
    match status.failure_tolerance {
        None => "unknown".into(),
        Some(0) => "no further failure of a server".into(),
        Some(1) => "the failure of 1 more server".into(),
        Some(count) => format!("the failure of {count} more servers"),
    }
}

fn require_leader(status: &ClusterStatus) -> Result<()> {
    let message = match &*status.obstacle {
        _ if status.servers.iter().any(|server| server.leader) => return Ok(()),
        "" => format!("{} knows no leader", status.answered_by),
        obstacle => format!("{} has not joined: {obstacle}", status.answered_by),
    };
    Err(Reason::NotApplied.because(message).into())
}

fn report(status: &ClusterStatus) -> String {
    let leader = status.servers.iter().find(|server| server.leader);
    let summary = fields([
        ("Cluster", status.cluster_id.clone()),
        ("Version", status.cluster_version.clone()),
        (
            "Leader",
            leader
                .map_or("none".into(), |server| format!("{} (term {})", server.name, status.term)),
        ),
        ("Survives", tolerance(status)),
        ("Answered by", status.answered_by.clone()),
    ]);
    let servers = table(
        ["SERVER", "ADDRESS", "ROLE", "VERSION", "LAG", "ID"],
        status.servers.iter().map(row),
    );
    let notice =
        if status.awaiting_restore { "\nWrites wait for `muster snapshot restore`.\n" } else { "" };
    let regions = match &status.regions[..] {
        [] => String::new(),
        all => format!(
            "\n{}",
            table(["REGION", "FOLLOWS", "LAG", "LAST ERROR"], all.iter().map(region_row))
        ),
    };
    let problems: String = problems(status).map(|line| format!("\n{line}\n")).collect();
    format!("{summary}\n{servers}{regions}{notice}{problems}{}", mass_silence(status))
}

fn mass_silence(status: &ClusterStatus) -> String {
    if status.silent_nodes_held == 0 {
        return String::new();
    }
    format!(
        "\n{} nodes have fallen silent at once. Their instances stay in the answers for up to {} more. \
         Check the network around the servers.\n",
        status.silent_nodes_held,
        format_duration(Duration::from_secs(status.hold_left_ms.div_ceil(1000))),
    )
}

fn region_row(region: &RegionStatus) -> [String; 4] {
    let RegionStatus { name, primary_region, lag_ms, last_error, .. } = region.clone();
    [
        name,
        primary_region,
        lag_ms.map(|ms| format_duration(Duration::from_millis(ms))).unwrap_or_default(),
        last_error,
    ]
}

fn row(server: &Server) -> [String; 6] {
    let Server { name, rpc_address, version, id, lag, leader, voter, .. } = server.clone();
    let role = match (leader, voter) {
        _ if server.diverged => "diverged",
        (true, _) => "leader",
        (_, true) => "follower",
        _ => "learner",
    };
    [
        name,
        rpc_address,
        role.into(),
        version,
        lag.map_or("unreachable".into(), |lag| lag.to_string()),
        id,
    ]
}
