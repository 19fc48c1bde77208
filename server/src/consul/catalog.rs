//! The catalog and health.

use std::sync::Arc;

use muster_consul::{
    CatalogDeregistration, CatalogRegistration, NODELESS, Reply, Request, Route, Selection, Table,
};
use muster_fsm::log::{CatalogDeregister, CatalogRegister, PlacedCheck};
use muster_fsm::{CatalogRead, ListServices, MayGoOn, Scope};
use muster_proto::Error;
use muster_proto::v1::{Instance, Node, Reason, RelayResponse};

use super::Consul;
use crate::call::Call;

/// A request about the replicated state.
pub(super) enum Work {
    Read(Table),
    Register(Box<CatalogRegistration>),
    Deregister(CatalogDeregistration),
}

impl Work {
    /// Also returns the datacenter that the request names. That of a body wins over the parameter.
    pub(super) fn of(request: &Request) -> Result<(String, Option<Self>), Error> {
        let (in_body, work) = match &request.route {
            Route::Read(table) => (String::new(), Some(Self::Read(table.clone()))),
            Route::CatalogRegister => {
                let body = CatalogRegistration::of_body(&request.body)?;
                (body.datacenter.clone(), Some(Self::Register(body.into())))
            }
            Route::CatalogDeregister => {
                let body = CatalogDeregistration::of_body(&request.body)?;
                (body.datacenter.clone(), Some(Self::Deregister(body)))
            }
            _ => (String::new(), None),
        };
        Ok((if in_body.is_empty() { request.text("dc").to_owned() } else { in_body }, work))
    }
}

impl Consul {
    pub(super) async fn perform(
        &self,
        call: Call,
        request: &Request,
        work: Work,
        datacenter: Option<String>,
    ) -> Result<RelayResponse, Error> {
        let writes = &self.pipeline.writes;
        match work {
            Work::Read(table) => return self.list(&call, request, table, datacenter).await,
            Work::Register(body) if body.node == NODELESS => {
                return Err(Reason::Invalid.because(format!("Node: {NODELESS:?} is reserved")));
            }
            Work::Register(body) => writes.write(call, registration(*body, datacenter)).await?,
            Work::Deregister(CatalogDeregistration { node, service_id, check_id, .. }) => {
                let node = if node == NODELESS { String::new() } else { node };
                writes.write(call, CatalogDeregister { node, service_id, check_id }).await?
            }
        };
        Ok(Reply::json(&true, false))
    }

    async fn list(
        &self,
        call: &Call,
        request: &Request,
        table: Table,
        datacenter: Option<String>,
    ) -> Result<RelayResponse, Error> {
        let selection = Arc::new(Selection::new(&table, request, datacenter)?);
        if selection.takes_summaries() {
            let query =
                ListServices { include_critical: true, denies_nobody: true, ..Default::default() };
            return self.read(call, request, query, move |all| selection.of_summaries(&all)).await;
        }
        let scope = match table {
            Table::Instances(name) | Table::Health(name) | Table::ChecksOfService(name) => {
                Scope::Service(name.to_ascii_lowercase().into())
            }
            Table::Node(name) | Table::NodeServices(name) | Table::ChecksOfNode(name) => {
                Scope::Node(name)
            }
            Table::Nodes => Scope::Nodes,
            Table::Services | Table::ChecksIn(_) => Scope::Everything,
        };
        let row_cost = selection.cost();
        let list = move |nodes: &[Arc<Node>], instances: Vec<Instance>, may_go_on: MayGoOn| {
            selection.list(nodes, instances, may_go_on)
        };
        self.read(call, request, CatalogRead { scope, list, row_cost }, |listing| listing).await
    }
}

fn registration(body: CatalogRegistration, datacenter: Option<String>) -> CatalogRegister {
    let placed = |(service_id, check)| PlacedCheck { service_id, check: Some(check) };
    CatalogRegister {
        node: body.node,
        node_id: body.node_id,
        address: body.address,
        datacenter: datacenter.unwrap_or_default(),
        node_meta: body.node_meta,
        skips_node_update: body.skips_node_update,
        service: body.service,
        checks: body.checks.into_iter().map(placed).collect(),
    }
}
