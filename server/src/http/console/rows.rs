//! The console's tables. The server searches and pages, so that a browser gets only what it shows.

use std::sync::Arc;

use muster_fsm::*;
use muster_proto::v1::*;
use muster_proto::{Error, Quoted};
use serde_json::{Value, json};

use super::{ask, subject};
use crate::doctor::causes;
use crate::http::context::RequestContext;
use crate::http::reply::Reply;
use crate::json::ToJson;

const PAGE_ROWS: usize = 50;
const SEARCH_BYTES: usize = 800;

pub(super) async fn rows(context: RequestContext) -> Reply {
    let search = Search {
        text: context.text("search"),
        offset: context.number("offset")?,
        limit: PAGE_ROWS,
    };
    if search.text.len() > SEARCH_BYTES {
        return Err(Reason::Invalid
            .because(format!("search: is longer than {SEARCH_BYTES} bytes"))
            .into());
    }
    let request = TableRequest { search, only_failing: context.flag("failing")? };
    let [node_id, module] = ["node", "module"].map(|name| context.text(name));
    match &*context.text("table") {
        "instances" => {
            let TableRequest { search, only_failing } = request.clone();
            let query = SearchInstances { search, within: subject(&context), only_failing };
            request.answer(context, query, instances).await
        }
        "services" => {
            // As Nomad's does, the list would be empty for a caller without rights, and not denied.
            let any = SearchInstances {
                search: Search::default(),
                within: Within::All,
                only_failing: false,
            };
            context.pipeline().reads.read(&context.call, context.wait()?, Arc::new(any)).await?;
            let query = ListServices {
                namespace: "*".into(),
                include_critical: true,
                ..Default::default()
            };
            request.answer(context, query, services).await
        }
        "nodes" => request.answer(context, ListNodes::default(), nodes).await,
        "modules" => request.answer(context, ListModules { include_held: true }, modules).await,
        "assignments" => {
            request.answer(context, ListAssignments { node_id, module }, assignments).await
        }
        "folders" => request.answer(context, ListFolders { node_id }, folders).await,
        "identities" => request.answer(context, ListIdentities, identities).await,
        "pools" => request.answer(context, ListPools, pools).await,
        "held" => {
            request.answer(context, ListHeld { initializer: String::new(), limit: 0 }, held).await
        }
        "keys" => request.answer(context, all_keys(), keys).await,
        "locks" => request.answer(context, all_keys(), locks).await,
        "sessions" => request.answer(context, ListSessions { node: String::new() }, sessions).await,
        other => Err(Reason::Invalid
            .because(format!("table: there is none named {}", Quoted(other)))
            .into()),
    }
}

/// One key, with its value.
pub(super) async fn key(context: RequestContext) -> Reply {
    let query = GetKey { key: context.text("key") };
    context.read(query, |style, found| style.json_or(found, "key not found")).await
}

fn all_keys() -> ListKeys {
    ListKeys { prefix: String::new(), omits_values: true }
}

#[derive(Clone)]
struct TableRequest {
    search: Search,
    only_failing: bool,
}

/// What a table is drawn from.
struct Source<'a> {
    request: &'a TableRequest,
    state: &'a State,
    rights: &'a Rights,
}

/// A query of the API, whose answer is paged and joined with what else the caller may read.
struct Table<Q> {
    request: TableRequest,
    query: Q,
    draw: fn(&Q, &Source) -> Value,
}

impl TableRequest {
    async fn answer<Q: Query>(
        self,
        context: RequestContext,
        query: Q,
        draw: fn(&Q, &Source) -> Value,
    ) -> Reply {
        context.read(Table { request: self, query, draw }, |style, page| style.json(&page)).await
    }
}

impl<Q: Query> Query for Table<Q> {
    type Answer = Value;

    fn operation() -> &'static str {
        Q::operation()
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        self.query.authorize(state, rights)
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        self.query.topic()
    }

    /// The joins read other tables, so any change may change the answer.
    fn index(&self, state: &State) -> u64 {
        state.index()
    }

    fn answer(&self, state: &State, rights: &Rights) -> Value {
        (self.draw)(&self.query, &Source { request: &self.request, state, rights })
    }

    fn cost(&self, state: &State) -> usize {
        self.query.cost(state)
    }
}

impl Source<'_> {
    fn all<Q: Query>(&self, query: &Q) -> Q::Answer {
        query.answer(self.state, self.rights)
    }

    fn node(&self, id: &str) -> Option<Node> {
        ask(GetNode { id: id.into() }, self.state, self.rights).flatten()
    }

    fn node_name(&self, id: &str) -> String {
        self.node(id).map_or_else(|| id.into(), |node| node.name)
    }

    fn with_node_name(&self, row: &impl ToJson, node_id: &str) -> Value {
        let mut row = as_in_the_api(row);
        row["NodeName"] = self.node_name(node_id).into();
        row
    }

    /// The page of the `rows` whose `words` hold the text that is searched for.
    fn page<'r, T: 'r>(
        &self,
        rows: impl IntoIterator<Item = &'r T>,
        words: impl Fn(&T) -> String,
        shown: impl Fn(&T) -> Value,
    ) -> Value {
        let search = &self.request.search;
        let is_found = |row: &&T| search.text.is_empty() || search.finds_in(words(row));
        let (total, page) = search.page(rows.into_iter().filter(is_found));
        paged(total, page.into_iter().map(shown).collect())
    }
}

fn paged(total: usize, rows: Value) -> Value {
    json!({"Total": total, "PageSize": PAGE_ROWS, "Rows": rows})
}

fn as_in_the_api(row: &impl ToJson) -> Value {
    json!(row.to_json())
}

fn instances(query: &SearchInstances, source: &Source) -> Value {
    let FoundInstances { total, page, passing, warning, critical } = source.all(query);
    let shown = |instance: &Instance| {
        let mut row = source.with_node_name(instance, &instance.node_id);
        row["Grade"] = instance.grade().name().into();
        row["Causes"] = causes(instance, source.node(&instance.node_id).as_ref()).into();
        let module = GetModule { name: instance.job_id.clone(), revision: 0, include_held: true };
        row["IsOfModule"] = ask(module, source.state, source.rights).flatten().is_some().into();
        row
    };
    let mut answer = paged(total, page.iter().map(shown).collect());
    answer["Health"] = json!([passing, warning, critical]);
    answer
}

fn services(query: &ListServices, source: &Source) -> Value {
    let mut all = source.all(query);
    all.retain(|own| !source.request.only_failing || own.critical > 0 || own.warning > 0);
    let shown = |ServiceSummary { name, namespace, tags, passing, warning, critical, .. }: &_| {
        json!({
            "ServiceName": name, "Namespace": namespace, "Tags": tags,
            "Passing": passing, "Warning": warning, "Critical": critical,
        })
    };
    source.page(&all, |own| format!("{} {} {}", own.name, own.namespace, own.tags.join(" ")), shown)
}

/// The query has only authorized the caller. Its answer would copy every node.
fn nodes(_: &ListNodes, source: &Source) -> Value {
    let is_failing = |node: &Node| {
        node.status() == NodeStatus::Down
            || node.drained
            || node.checks.iter().any(|check| check.status() != CheckStatus::Passing)
            || node.report.as_ref().is_some_and(|report| !report.problems.is_empty())
    };
    let all = source.state.all_nodes().map(|node| &**node);
    let mut all: Vec<&Node> =
        all.filter(|node| !source.request.only_failing || is_failing(node)).collect();
    all.sort_unstable_by_key(|node| &node.name);
    let words =
        |own: &Node| format!("{} {} {} {}", own.name, own.id, own.datacenter, own.status().name());
    source.page(all, words, as_in_the_api)
}

fn modules(query: &ListModules, source: &Source) -> Value {
    source.page(&source.all(query), |own| own.name.clone(), as_in_the_api)
}

fn assignments(query: &ListAssignments, source: &Source) -> Value {
    // The position in the chart's passing, warning and critical.
    let grade = |own: &Assignment| match own.status.as_ref().map(ModuleStatus::state) {
        Some(ModuleState::Running) => 0,
        Some(ModuleState::HeldUp | ModuleState::Unhealthy | ModuleState::CrashLooping) => 2,
        _ => 1,
    };
    let mut all = source.all(query);
    all.sort_by_key(|own| std::cmp::Reverse(grade(own)));
    let words = |own: &Assignment| format!("{} {}", own.module, source.node_name(&own.node_id));
    let mut answer = source.page(&all, words, |own| source.with_node_name(own, &own.node_id));
    answer["Health"] = (0..3).map(|at| all.iter().filter(|own| grade(own) == at).count()).collect();
    answer
}

fn folders(query: &ListFolders, source: &Source) -> Value {
    let mut all = source.all(query);
    // Those that wait for an answer come first.
    all.sort_by_key(|own| own.state);
    let words = |own: &Folder| {
        let node = source.node_name(&own.node_id);
        format!("{} {node} {} {}", own.path, own.state().name(), own.modules.join(" "))
    };
    source.page(&all, words, |own| source.with_node_name(own, &own.node_id))
}

fn identities(query: &ListIdentities, source: &Source) -> Value {
    source.page(
        &source.all(query),
        |own| format!("{} {} {}", own.account, own.uid, own.pool),
        as_in_the_api,
    )
}

fn pools(query: &ListPools, source: &Source) -> Value {
    source.page(&source.all(query), |own| own.name.clone(), as_in_the_api)
}

fn held(query: &ListHeld, source: &Source) -> Value {
    let all: Vec<Held> = source.all(query).into_iter().filter_map(|object| object.held).collect();
    let words = |own: &Held| {
        let list = own.initializers.clone().unwrap_or_default();
        format!("{} {} {} {list}", own.name, own.id, own.namespace)
    };
    source.page(&all, words, as_in_the_api)
}

fn keys(query: &ListKeys, source: &Source) -> Value {
    source.page(&source.all(query), |own| own.key.clone(), as_in_the_api)
}

fn locks(query: &ListKeys, source: &Source) -> Value {
    let mut all = source.all(query);
    all.retain(|entry| !entry.session.is_empty());
    let shown = |entry: &KeyValue| {
        let holder = ask(GetSession { id: entry.session.clone() }, source.state, source.rights);
        let mut row = as_in_the_api(entry);
        row["Holder"] = as_in_the_api(&holder.flatten());
        row
    };
    source.page(&all, |own| format!("{} {}", own.key, own.session), shown)
}

fn sessions(query: &ListSessions, source: &Source) -> Value {
    source.page(
        &source.all(query),
        |own| format!("{} {} {}", own.id, own.name, own.node),
        as_in_the_api,
    )
}
