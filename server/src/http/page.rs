//! The web page: its files, and the rows that it shows. Those are no part of the API.

use std::sync::Arc;

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::Redirect;
use axum::routing::get;
use muster_fsm::*;
use muster_proto::Quoted;
use muster_proto::v1::{HeldObject, Reason, ServiceSummary};
use serde_json::{Value, json};

use super::api::Routes;
use super::context::RequestContext;
use super::reply::{Content, Reply, Style};
use crate::json::ToJson;
use crate::pipeline::Wait;

const PAGE_ROWS: usize = 50;
const SEARCH_BYTES: usize = 800;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; form-action 'none'; frame-ancestors 'none'; base-uri 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 4] = [
    ("/ui/", "text/html; charset=utf-8", include_str!("../../ui/index.html")),
    ("/ui/style.css", "text/css; charset=utf-8", include_str!("../../ui/style.css")),
    ("/ui/app.js", SCRIPT, include_str!("../../ui/app.js")),
    ("/ui/tables.js", SCRIPT, include_str!("../../ui/tables.js")),
];

/// The files hold no data, so they need no token.
pub(super) fn routes() -> Routes {
    let onward = get(async || Redirect::temporary("ui/"));
    let mut routes = Routes::new().route("/", onward.clone()).route("/ui", onward);
    for (path, media_type, text) in FILES {
        let headers = [
            (CONTENT_TYPE, media_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        routes = routes.route(path, get(async move || (headers, text)));
    }
    routes.route("/ui/rows", get(rows))
}

async fn rows(context: RequestContext) -> Reply {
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
    match &*context.text("table") {
        "servers" => servers(context, &search).await,
        "instances" => {
            context
                .read(search, |style, (total, page)| encode(style, total, json!(page.to_json())))
                .await
        }
        "services" => {
            // As Nomad's does, the list would be empty for a caller without rights, and not denied.
            let any = Arc::new(Search { text: String::new(), offset: 0, limit: 0 });
            context.pipeline().reads.read(&context.call, Wait::default(), any).await?;
            let query = ListServices {
                namespace: "*".into(),
                include_critical: true,
                ..Default::default()
            };
            let words = |own: &ServiceSummary| {
                format!("{} {} {}", own.name, own.namespace, own.tags.join(" "))
            };
            context.read(query, move |style, all| paged(style, &search, &all, words, service)).await
        }
        "nodes" => {
            let query = ListNodes::default();
            list(context, search, query, |own| {
                format!("{} {} {} {}", own.name, own.id, own.datacenter, own.status().name())
            })
            .await
        }
        "identities" => {
            list(context, search, ListIdentities, |own| {
                format!("{} {} {}", own.account, own.uid, own.pool)
            })
            .await
        }
        "pools" => list(context, search, ListPools, |own| own.name.clone()).await,
        "held" => {
            list(context, search, ListHeld { initializer: String::new(), limit: 0 }, words_of_held)
                .await
        }
        "folders" => {
            let words = |own: &muster_proto::v1::Folder| {
                format!(
                    "{} {} {} {}",
                    own.path,
                    own.node_id,
                    own.state().name(),
                    own.modules.join(" ")
                )
            };
            context
                .read(ListFolders { node_id: String::new() }, move |style, mut all| {
                    // Those that wait for an answer come first.
                    all.sort_by_key(|own| own.state);
                    paged(style, &search, &all, words, as_in_the_api)
                })
                .await
        }
        other => Err(Reason::Invalid
            .because(format!("table: there is none named {}", Quoted(other)))
            .into()),
    }
}

/// It has no index, since lag is not in the state.
async fn servers(context: RequestContext, search: &Search) -> Reply {
    let all = context.pipeline().status.get(&context.call, true).await?.servers;
    let content = paged(
        context.style,
        search,
        &all,
        |own| format!("{} {} {}", own.name, own.rpc_address, own.datacenter),
        as_in_the_api,
    );
    Ok(content.into_read_response(context.pipeline().cluster.read_meta(0, true)))
}

async fn list<T: ToJson + 'static>(
    context: RequestContext,
    search: Search,
    query: impl Query<Answer = Vec<T>>,
    words: fn(&T) -> String,
) -> Reply {
    context.read(query, move |style, all| paged(style, &search, &all, words, as_in_the_api)).await
}

fn paged<T>(
    style: Style,
    search: &Search,
    all: &[T],
    words: fn(&T) -> String,
    shown: fn(&T) -> Value,
) -> Content {
    let (total, page) =
        search.page(all.iter().filter(|row| search.text.is_empty() || search.finds_in(words(row))));
    encode(style, total, page.into_iter().map(shown).collect())
}

fn encode(style: Style, total: usize, rows: Value) -> Content {
    style.json(&json!({"Total": total, "PageSize": PAGE_ROWS, "Rows": rows}))
}

fn as_in_the_api(row: &impl ToJson) -> Value {
    json!(row.to_json())
}

fn service(
    ServiceSummary { name, namespace, tags, passing, critical, .. }: &ServiceSummary,
) -> Value {
    json!({"ServiceName": name, "Namespace": namespace, "Tags": tags, "Passing": passing, "Critical": critical})
}

fn words_of_held(object: &HeldObject) -> String {
    let held = object.held.clone().unwrap_or_default();
    format!(
        "{} {} {} {}",
        held.name,
        held.id,
        held.namespace,
        held.initializers.unwrap_or_default()
    )
}
