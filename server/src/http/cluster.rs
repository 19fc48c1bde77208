//! The servers, in Nomad's shapes. A server is named by its rpc address.

use axum::routing::get;
use muster_fsm::{Subject, Verb};
use muster_proto::v1::Reason;
use muster_raft::{Member, Profile};
use serde_json::{Value, json};

use super::api::Routes;
use super::context::RequestContext;
use super::reply::{Content, Reply};
use crate::config::Labels;

/// Nomad's tools expect its current protocol number.
const RAFT_PROTOCOL: &str = "3";

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/v1/status/leader", get(leader))
        .route("/v1/status/peers", get(peers))
        .route("/v1/status/cluster", get(status))
        .route("/v1/regions", get(regions))
        .route("/v1/agent/health", get(health))
        .route("/v1/agent/members", get(members))
        .route("/v1/agent/self", get(agent))
        .route("/v1/operator/raft/configuration", get(raft_configuration))
        .route("/v1/metrics", get(metrics))
}

/// For what this server knows without asking anyone.
fn local(context: &RequestContext, value: &Value) -> Reply {
    let pipeline = &context.pipeline();
    pipeline.authorizer.admit(&context.call)?;
    let meta = pipeline.cluster.read_meta(pipeline.cluster.view().membership_index.max(1), true);
    Ok(context.style.json(value).into_read_response(meta))
}

async fn leader(context: RequestContext) -> Reply {
    let view = context.pipeline().cluster.view();
    local(&context, &json!(view.leader.as_ref().map_or("", |leader| &leader.profile.address)))
}

async fn peers(context: RequestContext) -> Reply {
    let view = context.pipeline().cluster.view();
    local(&context, &view.members.iter().map(|member| member.profile.address.as_str()).collect())
}

async fn regions(context: RequestContext) -> Reply {
    local(&context, &json!(context.pipeline().cluster.known_regions))
}

async fn status(context: RequestContext) -> Reply {
    Ok(context
        .style
        .json(&context.pipeline().status.get(&context.call, false).await?)
        .into_response())
}

async fn metrics(context: RequestContext) -> Reply {
    if !matches!(context.param("format"), None | Some("prometheus")) {
        return Err(Reason::Invalid.because("format: the only one is prometheus").into());
    }
    Ok(Content::new(
        "text/plain; version=0.0.4; charset=utf-8",
        context.pipeline().gauges.scrape(&context.call).await?,
    )
    .into_response())
}

async fn health(context: RequestContext) -> Reply {
    context.pipeline().status.check_health(&context.call).await?;
    Ok(context.style.json(&json!({"server": {"ok": true, "message": "ok"}})).into_response())
}

fn member(profile: &Profile, id: &str, is_alive: bool) -> Value {
    let (host, port) = profile.address.rsplit_once(':').unwrap_or_default();
    json!({
        "Name": profile.name,
        "Addr": host.trim_matches(['[', ']']),
        "Port": port.parse::<u16>().unwrap_or(0),
        "Status": if is_alive { "alive" } else { "failed" },
        "Tags": {
            "id": id,
            "region": profile.region(),
            "dc": profile.datacenter(),
            "port": port,
            "build": profile.version().to_string(),
            "raft_vsn": RAFT_PROTOCOL,
        },
    })
}

async fn members(context: RequestContext) -> Reply {
    let pipeline = &context.pipeline();
    let status = pipeline
        .status
        .survey(&context.call, "AgentMembers", |rights| rights.may(Verb::Read, Subject::Nodes))
        .await?;
    let view = pipeline.cluster.view();
    let members = view.members.iter().map(|known| {
        let id = known.id.to_string();
        member(&known.profile, &id, status.servers.iter().any(|s| s.id == id && s.lag.is_some()))
    });
    let own = pipeline.cluster.profile();
    let answer = json!({
        "ServerName": own.name,
        "ServerRegion": own.region(),
        "ServerDC": own.datacenter(),
        "Members": members.collect::<Value>(),
    });
    local(&context, &answer)
}

async fn agent(context: RequestContext) -> Reply {
    context
        .pipeline()
        .authorizer
        .permit(&context.call, "AgentSelf", |rights| rights.may(Verb::Read, Subject::Agent))
        .await?;
    let own = context.pipeline().cluster.profile();
    let view = context.pipeline().cluster.view();
    let config = json!({
        "NodeName": own.name,
        "Region": own.region(),
        "Datacenter": own.datacenter(),
        "Version": {"Version": own.version().to_string()},
        "Server": {"Enabled": true},
        "ACL": {"Enabled": context.pipeline().authorizer.checks_access},
    });
    let stats = json!({"nomad": {"server": "true", "leader": view.is_leader().to_string()}});
    local(
        &context,
        &json!({"config": config, "member": member(own, &view.me.to_string(), true), "stats": stats}),
    )
}

async fn raft_configuration(context: RequestContext) -> Reply {
    let (view, meta) =
        context.pipeline().reads.read_members(&context.call, context.wait()?).await?;
    let server = |member: &Member| {
        json!({
            "ID": member.id.to_string(),
            "Node": member.profile.name,
            "Address": member.profile.address,
            "Leader": view.leader_id() == Some(member.id),
            "Voter": member.voter,
            "RaftProtocol": RAFT_PROTOCOL,
        })
    };
    let answer =
        json!({"Index": meta.index, "Servers": view.members.iter().map(server).collect::<Value>()});
    Ok(context.style.json(&answer).into_read_response(meta))
}
