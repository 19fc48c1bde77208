//! The one query behind DNS, on servers and on agents.

use muster_proto::v1::resolve_name_request::Subject as Asked;
use muster_proto::v1::{CheckStatus, Health, Instance, NameTarget, Node, ResolveNameRequest};
use muster_proto::{Error, NODE_ADDRESS, namespace_or_default};

use super::space::{Service, Space, Text};
use crate::query::Fingerprint;
use crate::{Query, Rights, State, Topic};

/// Its names are in lower case, and stand for any case.
pub struct ResolveName {
    namespace: String,
    subject: Option<Asked>,
}

#[derive(Debug)]
pub struct Resolution {
    pub exists: bool,
    pub targets: Vec<NameTarget>,
}

impl From<ResolveNameRequest> for ResolveName {
    fn from(mut request: ResolveNameRequest) -> Self {
        if let Some(Asked::Service(name) | Asked::Node(name)) = &mut request.subject {
            name.make_ascii_lowercase();
        }
        let namespace = namespace_or_default(&request.namespace).to_ascii_lowercase();
        Self { namespace, subject: request.subject }
    }
}

impl ResolveName {
    fn services<'a>(
        &'a self,
        name: &'a str,
        state: &'a State,
        rights: &'a Rights,
    ) -> impl Iterator<Item = (&'a Text, &'a Space, &'a Text, &'a Service)> {
        let spaces = state.services.spaces.iter();
        spaces
            .filter(|(namespace, _)| namespace.eq_ignore_ascii_case(&self.namespace))
            .flat_map(|(namespace, space)| {
                space.spelt_like(name).map(move |(name, service)| (namespace, space, name, service))
            })
            .filter(|(namespace, _, name, _)| rights.may_read_service(namespace, name))
    }
}

/// A node reads the address of every instance anyway, so it may resolve the other nodes.
fn nodes<'a>(
    name: &'a str,
    state: &'a State,
    rights: &'a Rights,
) -> impl Iterator<Item = &'a Node> {
    let is_readable = |node: &&Node| rights.node().is_some() || rights.may_read_node(&node.id);
    state.nodes.spelt_like(name).filter(is_readable)
}

fn target_of_instance(instance: Instance) -> NameTarget {
    let while_warned =
        instance.consul.as_ref().filter(|_| instance.grade() == CheckStatus::Warning);
    NameTarget {
        serves: instance.status() == Health::Passing,
        weight: while_warned.map_or(instance.weight(), |consul| consul.warning_weight),
        address: instance.address,
        port: instance.port,
        tags: instance.tags,
        datacenter: instance.datacenter,
    }
}

fn target_of_node(node: &Node) -> NameTarget {
    NameTarget {
        address: node.attributes.get(NODE_ADDRESS).cloned().unwrap_or_default(),
        datacenter: node.datacenter.clone(),
        serves: true,
        ..NameTarget::default()
    }
}

impl Query for ResolveName {
    type Answer = Resolution;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(true)
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        match &self.subject {
            Some(Asked::Service(name)) => Topic::service(&name.as_str().into()),
            Some(Asked::Node(name)) => Topic::NodeName(name.as_str().into()),
            None => Topic::Namespaces,
        }
    }

    fn index(&self, state: &State) -> u64 {
        match &self.subject {
            Some(Asked::Service(_)) => state.services.index,
            Some(Asked::Node(_)) => state.nodes.index,
            None => state.namespaces.index,
        }
    }

    fn fingerprint(&self, state: &State, rights: &Rights) -> Option<Fingerprint> {
        Some(match self.subject.as_ref()? {
            Asked::Service(name) => {
                self.services(name, state, rights).map(|(.., service)| service.index).collect()
            }
            Asked::Node(name) => nodes(name, state, rights).map(|node| node.modify_index).collect(),
        })
    }

    fn answer(&self, state: &State, rights: &Rights) -> Resolution {
        let targets: Vec<NameTarget> = match &self.subject {
            Some(Asked::Service(name)) => self
                .services(name, state, rights)
                .flat_map(|(namespace, space, name, _)| space.instances_of(namespace, name))
                .map(target_of_instance)
                .collect(),
            Some(Asked::Node(name)) => nodes(name, state, rights).map(target_of_node).collect(),
            None => {
                let mut names = state.namespaces.by_name.keys();
                let exists = names.any(|name| {
                    name.eq_ignore_ascii_case(&self.namespace) && rights.may_list(name)
                });
                return Resolution { exists, targets: Vec::new() };
            }
        };
        Resolution { exists: !targets.is_empty(), targets }
    }

    fn cost(&self, state: &State) -> usize {
        let Some(Asked::Service(name)) = &self.subject else { return 1 };
        let all = Rights::UNCHECKED;
        self.services(name, state, &all).map(|(.., service)| service.instances.all()).sum()
    }
}
