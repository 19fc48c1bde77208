//! From a method and a path to what is asked for. An id may hold slashes, so it is the rest of its path.

use muster_proto::v1::{CheckStatus, Reason};
use muster_proto::{Error, Quoted};

use crate::fields::status_named;
use crate::listing::Table;

/// The features that muster lacks, by the start of their paths.
const LACKING: [(&str, &str); 16] = [
    ("connect/", "Connect"),
    ("agent/connect/", "Connect"),
    ("catalog/connect/", "Connect"),
    ("health/connect/", "Connect"),
    ("health/ingress/", "Connect"),
    ("catalog/gateway-services/", "Connect"),
    ("discovery-chain/", "Connect"),
    ("config", "configuration entries"),
    ("query", "prepared queries"),
    ("event/", "user events"),
    ("coordinate/", "network coordinates"),
    ("peering", "peering"),
    ("namespace", "Consul's namespaces"),
    ("acl/", "Consul's routes for ACLs; use `muster acl`"),
    ("operator/", "Consul's routes for operators; use `muster status` and `muster peer`"),
    ("snapshot", "Consul's snapshots; use `muster snapshot`"),
];

#[derive(Debug, Clone, PartialEq)]
pub enum Route {
    Leader,
    Peers,
    Members,
    Datacenters,
    Read(Table),
    CatalogRegister,
    CatalogDeregister,
    /// What the caller's token may do.
    Authorize,
    Agent(AgentRoute),
    Keys(KeyRoute),
    /// A feature of Consul that muster does not have.
    Lacking(&'static str),
}

/// What concerns the node of the agent that is asked.
#[derive(Debug, Clone, PartialEq)]
pub enum AgentRoute {
    Identity,
    Services,
    Service(String),
    Checks,
    HealthById(String),
    HealthByName(String),
    RegisterService,
    DeregisterService(String),
    RegisterCheck,
    DeregisterCheck(String),
    /// Without a status, the body has it.
    UpdateCheck(String, Option<CheckStatus>),
    ServiceMaintenance(String),
    NodeMaintenance,
}

#[derive(Debug, Clone, PartialEq)]
pub enum KeyRoute {
    /// With a key or a prefix, as are the next two.
    Get(String),
    Put(String),
    Delete(String),
    Transact,
    CreateSession,
    RenewSession(String),
    DestroySession(String),
    Session(String),
    /// Of the node with this name, or of all if it is empty.
    Sessions(String),
}

impl Route {
    /// `path` is decoded.
    pub(crate) fn parse(method: &str, path: &str) -> Result<Self, Error> {
        let unknown = || Reason::NotFound.because(format!("there is no route {}", Quoted(path)));
        let rest = path.strip_prefix("/v1/").ok_or_else(unknown)?;
        if let Some((_, feature)) = LACKING.iter().find(|(start, _)| rest.starts_with(start)) {
            return Ok(Self::Lacking(feature));
        }
        let route = match rest.strip_prefix("kv/").map(str::to_owned) {
            Some(key) if method == "PUT" => Self::Keys(KeyRoute::Put(key)),
            Some(key) if method == "DELETE" => return Ok(Self::Keys(KeyRoute::Delete(key))),
            Some(key) => Self::Keys(KeyRoute::Get(key)),
            None => {
                Self::whole(rest).map(Ok).or_else(|| Self::named(rest)).ok_or_else(unknown)??
            }
        };
        let is_allowed = match route {
            Self::Authorize => matches!(method, "POST" | "PUT"),
            _ => method == if route.is_write() { "PUT" } else { "GET" },
        };
        if !is_allowed {
            let message = format!("{} does not take {}", Quoted(path), Quoted(method));
            return Err(Reason::WrongMethod.because(message));
        }
        Ok(route)
    }

    fn whole(path: &str) -> Option<Self> {
        Some(match path {
            "status/leader" => Self::Leader,
            "status/peers" => Self::Peers,
            "catalog/datacenters" => Self::Datacenters,
            "catalog/services" => Self::Read(Table::Services),
            "catalog/nodes" => Self::Read(Table::Nodes),
            "catalog/register" => Self::CatalogRegister,
            "catalog/deregister" => Self::CatalogDeregister,
            "internal/acl/authorize" => Self::Authorize,
            "txn" => Self::Keys(KeyRoute::Transact),
            "session/create" => Self::Keys(KeyRoute::CreateSession),
            "session/list" => Self::Keys(KeyRoute::Sessions(String::new())),
            "agent/members" => Self::Members,
            "agent/self" => Self::Agent(AgentRoute::Identity),
            "agent/services" => Self::Agent(AgentRoute::Services),
            "agent/checks" => Self::Agent(AgentRoute::Checks),
            "agent/service/register" => Self::Agent(AgentRoute::RegisterService),
            "agent/check/register" => Self::Agent(AgentRoute::RegisterCheck),
            "agent/maintenance" => Self::Agent(AgentRoute::NodeMaintenance),
            _ => return None,
        })
    }

    /// The routes that end in a name or an id.
    fn named(path: &str) -> Option<Result<Self, Error>> {
        use AgentRoute::*;
        use CheckStatus::{Critical, Passing, Warning};
        type Make = fn(String) -> Route;
        const ROUTES: [(&str, Make); 20] = [
            ("session/renew/", |id| Route::Keys(KeyRoute::RenewSession(id))),
            ("session/destroy/", |id| Route::Keys(KeyRoute::DestroySession(id))),
            ("session/info/", |id| Route::Keys(KeyRoute::Session(id))),
            ("session/node/", |name| Route::Keys(KeyRoute::Sessions(name))),
            ("catalog/service/", |name| Route::Read(Table::Instances(name))),
            ("catalog/node/", |name| Route::Read(Table::Node(name))),
            ("catalog/node-services/", |name| Route::Read(Table::NodeServices(name))),
            ("health/service/", |name| Route::Read(Table::Health(name))),
            ("health/checks/", |name| Route::Read(Table::ChecksOfService(name))),
            ("health/node/", |name| Route::Read(Table::ChecksOfNode(name))),
            ("agent/health/service/id/", |id| Route::Agent(HealthById(id))),
            ("agent/health/service/name/", |name| Route::Agent(HealthByName(name))),
            ("agent/service/deregister/", |id| Route::Agent(DeregisterService(id))),
            ("agent/service/maintenance/", |id| Route::Agent(ServiceMaintenance(id))),
            ("agent/service/", |id| Route::Agent(Service(id))),
            ("agent/check/deregister/", |id| Route::Agent(DeregisterCheck(id))),
            ("agent/check/pass/", |id| Route::Agent(UpdateCheck(id, Some(Passing)))),
            ("agent/check/warn/", |id| Route::Agent(UpdateCheck(id, Some(Warning)))),
            ("agent/check/fail/", |id| Route::Agent(UpdateCheck(id, Some(Critical)))),
            ("agent/check/update/", |id| Route::Agent(UpdateCheck(id, None))),
        ];
        if let Some(state) = path.strip_prefix("health/state/") {
            let status = (state != "any").then(|| status_named("the state", state)).transpose();
            return Some(status.map(|status| Self::Read(Table::ChecksIn(status))));
        }
        let (make, name) =
            ROUTES.iter().find_map(|(start, make)| Some((make, path.strip_prefix(start)?)))?;
        if name.is_empty() {
            return Some(Err(Reason::Invalid.because("the path lacks the name or id at its end")));
        }
        Some(Ok(make(name.to_owned())))
    }

    /// Whether it reads the replicated state, and so can wait for a change.
    pub fn can_block(&self) -> bool {
        use KeyRoute::*;
        matches!(self, Self::Read(_) | Self::Keys(Get(_) | Session(_) | Sessions(_)))
    }

    pub fn is_write(&self) -> bool {
        use AgentRoute::*;
        match self {
            Self::CatalogRegister | Self::CatalogDeregister => true,
            Self::Keys(_) => !self.can_block(),
            Self::Agent(route) => !matches!(
                route,
                Identity | Services | Service(_) | Checks | HealthById(_) | HealthByName(_)
            ),
            _ => false,
        }
    }
}
