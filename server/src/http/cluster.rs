//! The servers, in Nomad's shapes. A server is named by its rpc address.

use muster_fsm::{Subject, Verb};
use muster_proto::v1::{ClusterStatus, Reason};
use muster_raft::{Member, Profile};
use serde_json::{Value, json};

use super::context::RequestContext;
use super::reply::{Content, Reply};
use super::route::{Media, Route};
use crate::config::Labels;

/// Nomad's tools expect its current protocol number.
const RAFT_PROTOCOL: &str = "3";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/status/leader", leader)
            .does("Get the leader's rpc address")
            .gives::<String>(),
        Route::get("/v1/status/peers", peers)
            .does("List the servers' rpc addresses")
            .gives::<Vec<String>>(),
        Route::get("/v1/status/cluster", status)
            .does("Get the status of the cluster")
            .gives::<ClusterStatus>(),
        Route::get("/v1/regions", regions).does("List the regions").gives::<Vec<String>>(),
        Route::get("/v1/agent/health", health)
            .does("Check that this server votes and has caught up")
            .gives::<Value>(),
        Route::get("/v1/agent/members", members)
            .does("List the servers, in Nomad's form")
            .gives::<Value>(),
        Route::get("/v1/agent/self", agent)
            .does("Describe this server, in Nomad's form")
            .gives::<Value>(),
        Route::read("/v1/operator/raft/configuration", raft_configuration)
            .does("List Raft's members, in Nomad's form")
            .gives::<Value>(),
        Route::get("/v1/metrics", metrics)
            .does("Get this server's metrics, in Prometheus's form")
            .gives_raw(Media::Text),
    ]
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
