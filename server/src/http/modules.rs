//! Modules, assignments, declarations and folders.

use muster_fsm::{GetDeclaration, GetModule, ListAssignments, ListFolders, ListModules};
use muster_proto::v1::*;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::context::{PathParams, Payload, RequestContext};
use super::reply::Reply;
use super::route::Route;
use crate::json::{self, AssignmentBody, ReportsBody};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::read("/v1/modules", list_modules)
            .does("List the modules, without their manifests")
            .with(&["include_uninitialized"])
            .gives::<Vec<Module>>(),
        Route::read("/v1/module/{name}", get_module)
            .does("Get a revision of a module")
            .with(&["revision", "include_uninitialized"])
            .gives::<Module>(),
        Route::write("/v1/module/{name}", put_module)
            .does("Store a manifest as a module's next revision")
            .with(&["initializers", "dry_run"])
            .takes::<Map<String, Value>>()
            .gives::<RevisionResponse>(),
        Route::delete("/v1/module/{name}", delete_module)
            .does("Delete a module that is not assigned"),
        Route::write("/v1/node/{id}/module/{name}", assign)
            .does("Assign a module to a node")
            .takes::<AssignmentBody>()
            .gives::<RevisionResponse>(),
        Route::delete("/v1/node/{id}/module/{name}", unassign).does("Take a module off a node"),
        Route::write("/v1/node/{id}/module/{name}/restart", restart)
            .does("Have a node make a module's containers anew"),
        Route::write("/v1/node/{id}/modules/status", report)
            .does("Report on a node's modules, with its secret")
            .takes::<ReportsBody>(),
        Route::read("/v1/assignments", list_assignments)
            .does("List the assignments and their states")
            .with(&["node", "module"])
            .gives::<Vec<Assignment>>(),
        Route::read("/v1/node/{id}/declaration", get_declaration)
            .does("Get what a node is to have")
            .gives::<Value>(),
        Route::read("/v1/folders", list_folders)
            .does("List the shared folders")
            .with(&["node"])
            .gives::<Vec<Folder>>(),
        Route::write("/v1/node/{id}/folder", answer_folder)
            .does("Take or decline a folder")
            .takes::<FolderBody>(),
    ]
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

#[derive(Deserialize, JsonSchema)]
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
