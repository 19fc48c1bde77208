//! The answers of an agent about its own services and checks.

use std::collections::BTreeMap;

use muster_filter::{Filter, Row};
use muster_proto::v1::{CheckStatus, Reason, RelayResponse};
use muster_proto::{Error, Quoted};
use serde::Serialize;

use crate::reply::Reply;
use crate::request::Request;
use crate::route::AgentRoute;
use crate::views::{CheckView, ServiceView};

/// What one caller may see of them.
#[derive(Default)]
pub struct OwnCatalog {
    services: Vec<(ServiceView, Vec<CheckView>)>,
    /// They count for the health of each service, even for a caller who is not shown them.
    node_checks: Vec<CheckView>,
    shows_node: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Health<'a> {
    aggregated_status: &'static str,
    service: &'a ServiceView,
    checks: Vec<&'a CheckView>,
}

/// From the best to the worst, each with the HTTP status that stands for it.
const STANDINGS: [(&str, u32); 4] =
    [("passing", 200), ("warning", 429), ("critical", 503), ("maintenance", 503)];

fn worst<'a>(checks: impl Iterator<Item = &'a CheckView>) -> usize {
    let rank = |check: &CheckView| match check.status {
        _ if check.kind == "maintenance" => 3,
        status if status == CheckStatus::Passing.name() => 0,
        status if status == CheckStatus::Warning.name() => 1,
        _ => 2,
    };
    checks.map(rank).max().unwrap_or(0)
}

impl OwnCatalog {
    pub fn set_node(&mut self, checks: Vec<CheckView>, is_shown: bool) {
        self.node_checks = checks;
        self.shows_node = is_shown;
    }

    pub fn add(&mut self, service: ServiceView, checks: Vec<CheckView>) {
        self.services.push((service, checks));
    }

    pub fn answer(
        &self,
        route: &AgentRoute,
        request: &Request,
        wants_text: bool,
    ) -> Result<RelayResponse, Error> {
        let is_pretty = request.has("pretty");
        let (asked, is_by_name) = match route {
            AgentRoute::Service(id) | AgentRoute::HealthById(id) => (id, false),
            AgentRoute::HealthByName(name) => (name, true),
            AgentRoute::Checks => {
                let checks =
                    self.shown_of_node().chain(self.services.iter().flat_map(|(_, own)| own));
                return by_id(checks.map(|check| (&check.id, check)), request);
            }
            _ => {
                return by_id(
                    self.services.iter().map(|(service, _)| (&service.id, service)),
                    request,
                );
            }
        };
        let is_asked =
            |own: &ServiceView| if is_by_name { own.service == *asked } else { own.id == *asked };
        let found: Vec<_> = self.services.iter().filter(|(service, _)| is_asked(service)).collect();
        let Some((first, _)) = found.first() else {
            return Err(
                Reason::NotFound.because(format!("this agent has no service {}", Quoted(asked)))
            );
        };
        if matches!(route, AgentRoute::Service(_)) {
            return Ok(Reply::json(first, is_pretty));
        }
        let all_checks = found.iter().flat_map(|(_, checks)| checks);
        let (standing, status) = STANDINGS[worst(all_checks.chain(&self.node_checks))];
        let all: Vec<_> =
            found.iter().map(|(service, checks)| self.health(service, checks)).collect();
        let reply = match &all[..] {
            _ if wants_text => Reply::text(status, standing),
            [one] if !is_by_name => Reply::json(one, is_pretty),
            _ => Reply::json(&all, is_pretty),
        };
        Ok(RelayResponse { status, ..reply })
    }

    fn shown_of_node(&self) -> impl Iterator<Item = &CheckView> {
        self.node_checks.iter().filter(|_| self.shows_node)
    }

    fn health<'a>(&'a self, service: &'a ServiceView, checks: &'a [CheckView]) -> Health<'a> {
        let (aggregated_status, _) = STANDINGS[worst(checks.iter().chain(&self.node_checks))];
        Health {
            aggregated_status,
            service,
            checks: checks.iter().chain(self.shown_of_node()).collect(),
        }
    }
}

fn by_id<'a, R: Row + Serialize>(
    rows: impl Iterator<Item = (&'a String, &'a R)>,
    request: &Request,
) -> Result<RelayResponse, Error> {
    let filter = Filter::<R>::parse_if_given(request.text("filter"))?;
    let kept =
        rows.filter(|(_, row)| filter.as_ref().is_none_or(|filter| filter.matches(row, &|| true)));
    Ok(Reply::json(&kept.collect::<BTreeMap<_, _>>(), request.has("pretty")))
}
