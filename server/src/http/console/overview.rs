//! The console's first page: the servers, the pools, and the findings of the doctor.

use std::sync::Arc;

use muster_fsm::*;
use muster_proto::Error;
use muster_proto::v1::Reason;
use serde_json::json;

use super::ask;
use crate::doctor::{Evidence, HELD_EXAMINED};
use crate::http::context::RequestContext;
use crate::http::reply::{Content, Reply, Style};
use crate::json::ToJson;
use crate::pipeline::may_see_status;

pub(super) async fn overview(context: RequestContext) -> Reply {
    let pipeline = context.pipeline();
    let style = context.style;
    // The page asks every second, so it does not ask other regions, nor for a status that would be denied.
    let status = async || pipeline.status.get(&context.call, true).await;
    let pending =
        match pipeline.reads.read(&context.call, context.wait()?, Arc::new(Overview)).await {
            // A server that has yet to catch up, or has diverged, can still say how the others are.
            Err(error) if error.reason() == Reason::NotApplied => {
                let evidence = Evidence::of_servers_alone(status().await?, error.to_string());
                return Ok(encode(style, &evidence)
                    .into_read_response(pipeline.cluster.read_meta(0, true)));
            }
            read => read?,
        };
    let meta = pending.meta;
    let status = if may_see_status(pending.rights()) { Some(status().await?) } else { None };
    let content = pending.render(move |evidence| encode(style, &Evidence { status, ..evidence }));
    Ok(content.await?.into_read_response(meta))
}

fn encode(style: Style, evidence: &Evidence) -> Content {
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
}

/// All the evidence that is in the state, as far as the caller may read it.
struct Overview;

fn all_services() -> ListServices {
    ListServices { namespace: "*".into(), include_critical: true, ..Default::default() }
}

fn all_folders() -> ListFolders {
    ListFolders { node_id: String::new() }
}

fn first_held() -> ListHeld {
    ListHeld { initializer: String::new(), limit: HELD_EXAMINED }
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
        let may_read_nodes = ListNodes::default().authorize(state, rights).is_ok();
        let mut evidence = Evidence {
            pools: ask(ListPools, state, rights),
            nodes: may_read_nodes.then(|| state.all_nodes().cloned().collect()),
            services: ask(all_services(), state, rights)
                .filter(|_| rights.may_read_in_some_namespace()),
            assignments: ask(assignments, state, rights).filter(|_| rights.may_read_some_module()),
            folders: ask(all_folders(), state, rights),
            held: ask(first_held(), state, rights),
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
            + first_held().cost(state)
            + examples.cost(state)
    }
}
