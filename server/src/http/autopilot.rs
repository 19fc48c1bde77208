//! The servers' health, in the shape of Nomad's autopilot.

use std::time::Duration;

use axum::http::StatusCode;
use muster_fsm::{Rights, Subject, Verb};
use muster_proto::v1::{ClusterStatus, Server};
use serde_json::{Value, json};

use super::context::RequestContext;
use super::reply::Reply;
use super::route::Route;
use crate::json::time_text;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/operator/autopilot/health", health)
            .does("Get the health of the servers, in Nomad's form")
            .gives::<Value>()
            .reporting_health(),
    ]
}

/// As in Nomad, the status is 429 while any server is unhealthy, and the body is the same.
async fn health(context: RequestContext) -> Reply {
    let pipeline = context.pipeline();
    let may_read = |rights: &Rights| rights.may(Verb::Read, Subject::Operator);
    let status = pipeline.status.survey(&context.call, "AutopilotHealth", may_read).await?;
    let leader = status.servers.iter().find(|server| server.leader);
    let is_healthy = leader.is_some() && status.servers.iter().all(Server::is_healthy);
    let now = pipeline.clock.unix_time();
    let answer = json!({
        "Healthy": is_healthy,
        "FailureTolerance": status.failure_tolerance(),
        "Leader": leader.map_or("", |leader| &leader.id),
        "Voters": voter_ids(&status),
        "Servers": status.servers.iter().map(|server| server_health(server, now)).collect::<Value>(),
    });
    let meta = pipeline.cluster.read_meta(status.index.max(1), true);
    let mut response = context.style.json(&answer).into_read_response(meta);
    if !is_healthy {
        *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    }
    Ok(response)
}

fn voter_ids(status: &ClusterStatus) -> Value {
    status.servers.iter().filter(|server| server.voter).map(|server| &*server.id).collect()
}

fn server_health(server: &Server, now: Duration) -> Value {
    let stable_since = now.saturating_sub(Duration::from_millis(server.stable_ms));
    json!({
        "ID": server.id,
        "Name": server.name,
        "Address": server.rpc_address,
        "SerfStatus": if server.lag.is_some() { "alive" } else { "failed" },
        "Version": server.version,
        "Leader": server.leader,
        "LastContact": format!("{}ms", server.last_contact_ms),
        "LastTerm": server.term,
        "LastIndex": server.log_entries,
        "Healthy": server.is_healthy(),
        "Voter": server.voter,
        "StableSince": time_text(stable_since.as_millis() as u64),
        "Problem": server.problem,
    })
}
