//! `muster status`

use std::time::Duration;

use anyhow::Result;
use muster_client::{ClusterStatus, Reason, RegionStatus, Server};
use muster_proto::format_duration;

use crate::output::{fields, print, table};
use crate::remote::Remote;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Keep running, and print again after each change
    #[arg(long)]
    watch: bool,
    /// Print nothing, and fail unless the server is a voter, has a leader and has caught up
    #[arg(long, conflicts_with = "watch")]
    check: bool,
}

pub(crate) async fn run(args: Args, remote: Remote) -> Result<()> {
    if args.check {
        return Ok(remote.client.check_health().await.map(drop)?);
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
    let diverged = status.servers.iter().filter(|server| server.diverged).map(|server| {
        format!(
            "\nThe state of {} differs from the majority's. Move its data directory aside, and start it again.\n",
            server.name
        )
    });
    format!("{summary}\n{servers}{regions}{notice}{}", diverged.collect::<String>())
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
