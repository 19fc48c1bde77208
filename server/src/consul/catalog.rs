//! The catalog and health.

use std::sync::Arc;
use std::time::Duration;

use muster_consul::{
    CatalogDeregistration, CatalogRegistration, Listing, NODELESS, Reply, Request, Route,
    Selection, Table,
};
use muster_fsm::log::{CatalogDeregister, CatalogRegister, PlacedCheck};
use muster_fsm::{CatalogRead, ListServices, MayGoOn, Query, Scope};
use muster_proto::Error;
use muster_proto::v1::{Instance, Node, Reason, RelayResponse};
use tokio::time::{Instant, sleep};

use super::Consul;
use crate::answer_cache::{Cached, Key};
use crate::call::Call;
use crate::pipeline::Wait;

/// Follows a change that was no news to a watcher, so that a busy catalog does not keep it spinning.
const PAUSE_AFTER_NO_NEWS: Duration = Duration::from_millis(20);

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

impl Cached for Listing {
    fn bytes(&self) -> usize {
        self.reply.body.len()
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

    /// A query's index covers more than one request keeps of it. So a watcher whose last answer is still
    /// in the cache waits on while the new answer is the same.
    async fn read<Q: Query>(
        &self,
        call: &Call,
        request: &Request,
        query: Q,
        render: impl FnOnce(Q::Answer) -> Listing + Clone + Send + 'static,
    ) -> Result<RelayResponse, Error> {
        let query = Arc::new(query);
        let deadline = Instant::now() + request.wait;
        let mut wait =
            Wait { index: request.index, limit: request.wait, stale: request.accepts_old_answer() };
        let mut seen = None;
        loop {
            let pending = self.pipeline.reads.read(call, wait, query.clone()).await?;
            let meta = pending.meta;
            let mut key = Key {
                path: request.path.clone(),
                params: request.shaping_params(),
                index: request.index,
                audience: pending.audience(),
            };
            if request.index > 0 && seen.is_none() {
                seen = self.answers.get(&key).map(|listing| listing.digest);
            }
            key.index = meta.index;
            let encoding = async {
                let mut listing = pending.render(render.clone()).await?;
                listing.reply.body = self.pipeline.capacity.count_answer(listing.reply.body)?;
                Ok(listing)
            };
            let listing = self.answers.get_or(key, encoding).await?;
            let is_no_news = meta.index > wait.index && seen == Some(listing.digest);
            if !is_no_news || Instant::now() >= deadline {
                return Ok(RelayResponse { meta: Some(meta), ..listing.reply });
            }
            drop(listing); // A waiter must keep no answer alive.
            sleep(PAUSE_AFTER_NO_NEWS).await;
            wait.index = meta.index;
            // A limit of zero would mean the longest.
            wait.limit = deadline.duration_since(Instant::now()).max(Duration::from_millis(1));
        }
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
