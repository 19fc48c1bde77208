//! The servers, in Nomad's shapes. A server is named by its rpc address.

use muster_fsm::{Subject, Verb};
use muster_proto::v1::Reason;
use muster_raft::{Member, Profile};
use serde_json::{Value, json};

use super::ask::Ask;
use super::reply::{Content, Reply};
use crate::config::Labels;

/// Nomad's tools expect its current protocol number.
const RAFT_PROTOCOL: &str = "3";

/// For what this server knows without asking anyone.
fn local(ask: &Ask, value: &Value) -> Reply {
    let pipeline = &ask.api.pipeline;
    pipeline.admit(&ask.call)?;
    let meta = pipeline.meta(pipeline.view().membership_index.max(1), true);
    Ok(ask.style.json(value).into_read_response(meta))
}

pub(super) async fn leader(ask: Ask) -> Reply {
    let view = ask.api.pipeline.view();
    local(&ask, &json!(view.leader.as_ref().map_or("", |leader| &leader.profile.address)))
}

pub(super) async fn peers(ask: Ask) -> Reply {
    let view = ask.api.pipeline.view();
    local(&ask, &view.members.iter().map(|member| member.profile.address.as_str()).collect())
}

pub(super) async fn regions(ask: Ask) -> Reply {
    local(&ask, &json!(ask.api.pipeline.known_regions()))
}

pub(super) async fn status(ask: Ask) -> Reply {
    Ok(ask.style.json(&ask.api.pipeline.status(&ask.call, false).await?).into_response())
}

pub(super) async fn metrics(ask: Ask) -> Reply {
    if !matches!(ask.param("format"), None | Some("prometheus")) {
        return Err(Reason::Invalid.because("format: the only one is prometheus").into());
    }
    Ok(Content::new(
        "text/plain; version=0.0.4; charset=utf-8",
        ask.api.pipeline.scrape(&ask.call).await?,
    )
    .into_response())
}

pub(super) async fn health(ask: Ask) -> Reply {
    ask.api.pipeline.check_health(&ask.call).await?;
    Ok(ask.style.json(&json!({"server": {"ok": true, "message": "ok"}})).into_response())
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

pub(super) async fn members(ask: Ask) -> Reply {
    let pipeline = &ask.api.pipeline;
    let status = pipeline
        .survey(&ask.call, "AgentMembers", |rights| rights.may(Verb::Read, Subject::Nodes))
        .await?;
    let view = pipeline.view();
    let members = view.members.iter().map(|known| {
        let id = known.id.to_string();
        member(&known.profile, &id, status.servers.iter().any(|s| s.id == id && s.lag.is_some()))
    });
    let own = pipeline.profile();
    let answer = json!({
        "ServerName": own.name,
        "ServerRegion": own.region(),
        "ServerDC": own.datacenter(),
        "Members": members.collect::<Value>(),
    });
    local(&ask, &answer)
}

pub(super) async fn agent(ask: Ask) -> Reply {
    ask.api
        .pipeline
        .permit(&ask.call, "AgentSelf", |rights| rights.may(Verb::Read, Subject::Agent))
        .await?;
    let (own, view) = (ask.api.pipeline.profile(), ask.api.pipeline.view());
    let config = json!({
        "NodeName": own.name,
        "Region": own.region(),
        "Datacenter": own.datacenter(),
        "Version": {"Version": own.version().to_string()},
        "Server": {"Enabled": true},
        "ACL": {"Enabled": ask.api.pipeline.checks_access()},
    });
    let stats = json!({"nomad": {"server": "true", "leader": view.is_leader().to_string()}});
    local(
        &ask,
        &json!({"config": config, "member": member(own, &view.me.to_string(), true), "stats": stats}),
    )
}

pub(super) async fn raft_configuration(ask: Ask) -> Reply {
    let (view, meta) = ask.api.pipeline.read_members(&ask.call, ask.wait()?).await?;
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
    Ok(ask.style.json(&answer).into_read_response(meta))
}
