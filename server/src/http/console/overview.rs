//! The console's first page: the servers, the pools, and the findings of the doctor.

use std::sync::Arc;

use muster_fsm::*;
use muster_proto::Error;
use serde_json::json;

use super::ask;
use crate::doctor::{Evidence, HELD_EXAMINED};
use crate::http::context::RequestContext;
use crate::http::reply::Reply;
use crate::json::ToJson;
use crate::pipeline::may_see_status;

pub(super) async fn overview(context: RequestContext) -> Reply {
    let pipeline = context.pipeline();
    let pending = pipeline.reads.read(&context.call, context.wait()?, Arc::new(Overview)).await?;
    let meta = pending.meta;
    // The page asks again and again, and each denial would be logged.
    let status = match may_see_status(pending.rights()) {
        true => Some(pipeline.status.get(&context.call, false).await?),
        false => None,
    };
    let style = context.style;
    let encode = move |evidence| {
        let evidence = Evidence { status, ..evidence };
        let services = || evidence.services.iter().flatten();
        style.json(&json!({
            "Status": evidence.status.to_json(),
            "Pools": evidence.pools.to_json(),
            "Findings": evidence.findings().to_json(),
            "Nodes": evidence.nodes.as_ref().map(Vec::len),
            "Services": evidence.services.as_ref().map(Vec::len),
            "Passing": services().map(|own| u64::from(own.passing)).sum::<u64>(),
            "Critical": services().map(|own| u64::from(own.critical)).sum::<u64>(),
        }))
    };
    Ok(pending.render(encode).await?.into_read_response(meta))
}

/// All the evidence that is in the state, as far as the caller may read it.
struct Overview;

fn all_services() -> ListServices {
    ListServices { namespace: "*".into(), include_critical: true, ..Default::default() }
}

fn all_folders() -> ListFolders {
    ListFolders { node_id: String::new() }
}

impl Query for Overview {
    type Answer = Evidence;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(
            may_see_status(rights)
                || rights.may_read_in_some_namespace()
                || rights.may(Verb::Read, Subject::Nodes),
        )
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Events
    }

    fn index(&self, state: &State) -> u64 {
        state.index()
    }

    fn answer(&self, state: &State, rights: &Rights) -> Evidence {
        let assignments = ListAssignments { node_id: String::new(), module: String::new() };
        let held = ListHeld { initializer: String::new(), limit: HELD_EXAMINED };
        let may_read_nodes = ListNodes::default().authorize(state, rights).is_ok();
        let mut evidence = Evidence {
            pools: ask(ListPools, state, rights),
            nodes: may_read_nodes.then(|| state.all_nodes().cloned().collect()),
            services: ask(all_services(), state, rights)
                .filter(|_| rights.may_read_in_some_namespace()),
            assignments: ask(assignments, state, rights),
            folders: ask(all_folders(), state, rights),
            held: ask(held, state, rights),
            ..Evidence::default()
        };
        for request in evidence.requests_for_examples() {
            let page =
                GetService::try_from(request).ok().and_then(|query| ask(query, state, rights));
            evidence.critical_instances.extend(page.into_iter().flat_map(|page| page.instances));
        }
        evidence
    }

    fn cost(&self, state: &State) -> usize {
        let examples =
            SearchInstances { search: Search::default(), within: Within::All, only_failing: true };
        all_services().cost(state)
            + all_folders().cost(state)
            + ListNodes::default().cost(state)
            + examples.cost(state)
    }
}
