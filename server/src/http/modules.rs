//! Modules, assignments, declarations and folders.

use axum::routing::get;
use muster_fsm::{GetDeclaration, GetModule, ListAssignments, ListFolders, ListModules};
use muster_proto::v1::*;
use serde::Deserialize;

use super::api::{Routes, write};
use super::context::{PathParams, Payload, RequestContext};
use super::reply::Reply;
use crate::json::{self, AssignmentBody, ReportsBody};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/v1/modules", get(list_modules))
        .route("/v1/module/{name}", write(put_module).get(get_module).delete(delete_module))
        .route("/v1/node/{id}/module/{name}", write(assign).delete(unassign))
        .route("/v1/node/{id}/module/{name}/restart", write(restart))
        .route("/v1/node/{id}/modules/status", write(report))
        .route("/v1/assignments", get(list_assignments))
        .route("/v1/node/{id}/declaration", get(get_declaration))
        .route("/v1/folders", get(list_folders))
        .route("/v1/node/{id}/folder", write(answer_folder))
}

async fn put_module(
    context: RequestContext,
    PathParams(name): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    context.allow_only(&["initializers", "dry_run"])?;
    let initializers = context
        .param("initializers")
        .map(|names| Initializers::of(names.split(',').filter(|name| !name.is_empty())));
    let manifest = json::text(&body)?.into();
    let dry_run = context.flag("dry_run")?;
    context.write(PutModuleRequest { name, manifest, initializers, dry_run }).await
}

async fn delete_module(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    context.allow_only(&[])?;
    context.write(DeleteModuleRequest { name }).await
}

async fn get_module(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    let query = GetModule {
        name,
        revision: context.number("revision")?,
        include_held: context.includes_held()?,
    };
    context.read(query, |style, found| style.json_or(found, "module not found")).await
}

async fn list_modules(context: RequestContext) -> Reply {
    context.narrow_only_by(&[])?;
    let query = ListModules { include_held: context.includes_held()? };
    context.read(query, |style, modules| style.json(&modules)).await
}

async fn assign(
    context: RequestContext,
    PathParams((node_id, module)): PathParams<(String, String)>,
    Payload(body): Payload,
) -> Reply {
    context.allow_only(&[])?;
    context.write(json::decode::<AssignmentBody>(&body)?.of(node_id, module)).await
}

async fn unassign(
    context: RequestContext,
    PathParams((node_id, module)): PathParams<(String, String)>,
) -> Reply {
    context.allow_only(&[])?;
    context.write(UnassignModuleRequest { node_id, module }).await
}

async fn restart(
    context: RequestContext,
    PathParams((node_id, module)): PathParams<(String, String)>,
) -> Reply {
    context.allow_only(&[])?;
    context.write(RestartModuleRequest { node_id, module }).await
}

async fn report(
    context: RequestContext,
    PathParams(node_id): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    context.allow_only(&[])?;
    context.write(json::decode::<ReportsBody>(&body)?.of(node_id)?).await
}

async fn list_assignments(context: RequestContext) -> Reply {
    context.narrow_only_by(&["node", "module"])?;
    let query = ListAssignments { node_id: context.text("node"), module: context.text("module") };
    context.read(query, |style, assignments| style.json(&assignments)).await
}

async fn get_declaration(
    context: RequestContext,
    PathParams(node_id): PathParams<String>,
) -> Reply {
    context
        .read(GetDeclaration { node_id }, |style, found| {
            style.document_or(found.map(|found| found.document), "node not found")
        })
        .await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct FolderBody {
    path: String,
    taken: bool,
}

async fn answer_folder(
    context: RequestContext,
    PathParams(node_id): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    context.allow_only(&[])?;
    let FolderBody { path, taken } = json::decode(&body)?;
    context.write(AnswerFolderRequest { node_id, path, taken }).await
}

async fn list_folders(context: RequestContext) -> Reply {
    context.narrow_only_by(&["node"])?;
    let query = ListFolders { node_id: context.text("node") };
    context.read(query, |style, folders| style.json(&folders)).await
}
