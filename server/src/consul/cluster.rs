//! The routes about the servers, and about the caller's rights.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_consul::{AgentRoute, Identity, MemberView, Request, RightAsked, RightGiven, Route};
use muster_fsm::{CheckRights, ListNodes, Right, Subject, Verb};
use muster_proto::v1::{Node, NodeStatus, Reason};
use muster_proto::{Error, NODE_ADDRESS, Quoted, namespace_or_default};
use serde_json::{Value, json};

use super::Consul;
use crate::call::Call;
use crate::config::Labels;
use crate::pipeline::Wait;

impl Consul {
    pub(super) async fn describe(&self, call: &Call, request: &Request) -> Result<Value, Error> {
        let view = self.pipeline.cluster.view();
        match &request.route {
            Route::Leader => Ok(json!(view.leader.as_ref().map_or("", |own| &own.profile.address))),
            Route::Peers => {
                Ok(view.members.iter().map(|own| own.profile.address.as_str()).collect())
            }
            Route::Datacenters => {
                let mut names = self.datacenters();
                names.extend(self.other_regions.keys().cloned());
                Ok(json!(names))
            }
            Route::Members => self.members(call).await,
            Route::Authorize => self.authorize(call, RightAsked::all_in(&request.body)?).await,
            Route::Agent(AgentRoute::Identity) => self.identity(call).await,
            Route::Agent(AgentRoute::Services | AgentRoute::Checks) => Ok(json!({})),
            route if route.is_write() => Err(Reason::Invalid.because(
                "this is a server, which has no services of its own; register with an agent's \
                 --consul-addr, or with /v1/catalog/register",
            )),
            _ => Err(Reason::NotFound.because("a server has no services of its own")),
        }
    }

    async fn identity(&self, call: &Call) -> Result<Value, Error> {
        let authorizer = &self.pipeline.authorizer;
        authorizer
            .permit(call, "AgentSelf", |rights| rights.may(Verb::Read, Subject::Agent))
            .await?;
        let cluster = &self.pipeline.cluster;
        let profile = cluster.profile();
        let member = server(&profile.name, &profile.address, profile.datacenter(), true);
        let node_id = &cluster.view().me.to_string();
        Ok(Identity { member, node_id, meta: &BTreeMap::new() }.to_json())
    }

    async fn members(&self, call: &Call) -> Result<Value, Error> {
        let query = Arc::new(ListNodes::default());
        let nodes = self.pipeline.reads.read(call, Wait::default(), query).await?;
        let status = self.pipeline.status.survey(call, "Members", |_| true).await?;
        let render = move |nodes: Vec<Node>| {
            let servers = status.servers.iter();
            let servers = servers
                .map(|own| server(&own.name, &own.rpc_address, &own.datacenter, own.lag.is_some()));
            let agents = nodes.iter().filter(|node| !node.is_external).map(|node| MemberView {
                name: &node.name,
                address: node.attributes.get(NODE_ADDRESS).map_or("", String::as_str),
                port: 0,
                datacenter: &node.datacenter,
                is_server: false,
                is_alive: node.status() == NodeStatus::Ready,
            });
            servers.chain(agents).map(|member| member.to_json()).collect()
        };
        nodes.render(render).await
    }

    async fn authorize(&self, call: &Call, all: Vec<RightAsked>) -> Result<Value, Error> {
        let query = CheckRights(all.iter().map(right).collect::<Result<_, _>>()?);
        let checked = self.pipeline.authorizer.checks_access;
        let allowed = if checked {
            let pending = self.pipeline.reads.read(call, Wait::default(), Arc::new(query)).await?;
            pending.render(|allowed| allowed).await?
        } else {
            vec![true; all.len()]
        };
        let given =
            all.into_iter().zip(allowed).map(|(asked, allow)| RightGiven { asked, allow, checked });
        Ok(json!(given.collect::<Vec<_>>()))
    }
}

fn server<'a>(
    name: &'a str,
    address: &'a str,
    datacenter: &'a str,
    is_alive: bool,
) -> MemberView<'a> {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    let address = host.trim_matches(['[', ']']);
    MemberView {
        name,
        address,
        port: port.parse().unwrap_or(0),
        datacenter,
        is_server: true,
        is_alive,
    }
}

fn right(asked: &RightAsked) -> Result<Right, Error> {
    let unknown = |text| Reason::Invalid.because(format!("{} is unknown to muster", Quoted(text)));
    let verb = match &*asked.access {
        "read" => Verb::Read,
        "write" => Verb::Write,
        other => return Err(unknown(other)),
    };
    let subject: for<'a> fn(&'a str, &'a str) -> Subject<'a> = match &*asked.resource {
        "service" => |namespace, name| Subject::Service(namespace, name),
        "key" => |_, key| Subject::Key(key),
        "session" => |_, node| Subject::Session(node),
        "node" => |_, _| Subject::Nodes,
        "agent" => |_, _| Subject::Agent,
        other => return Err(unknown(other)),
    };
    let namespace = namespace_or_default(&asked.namespace).to_owned();
    Ok(Right { verb, subject, namespace, name: asked.segment.clone() })
}
