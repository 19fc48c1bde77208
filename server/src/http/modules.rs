//! Modules, assignments, declarations and folders.

use muster_fsm::{GetDeclaration, GetModule, ListAssignments, ListFolders, ListModules};
use muster_proto::v1::*;

use super::ask::{Ask, Named, Payload};
use super::reply::Reply;
use crate::json::{self, AssignmentBody, FolderBody};

pub(super) async fn put(ask: Ask, Named(name): Named<String>, Payload(body): Payload) -> Reply {
    ask.allow_only(&["initializers"])?;
    let initializers = ask
        .param("initializers")
        .map(|names| Initializers::of(names.split(',').filter(|name| !name.is_empty())));
    ask.write(PutModuleRequest { name, manifest: json::text(&body)?.into(), initializers }).await
}

pub(super) async fn delete(ask: Ask, Named(name): Named<String>) -> Reply {
    ask.allow_only(&[])?;
    ask.write(DeleteModuleRequest { name }).await
}

pub(super) async fn get(ask: Ask, Named(name): Named<String>) -> Reply {
    let query =
        GetModule { name, revision: ask.number("revision")?, include_held: ask.includes_held()? };
    ask.read(query, |style, found| style.json_or(found, "module not found")).await
}

pub(super) async fn list(ask: Ask) -> Reply {
    let query = ListModules { include_held: ask.includes_held()? };
    ask.read(query, |style, modules| style.json(&modules)).await
}

pub(super) async fn assign(
    ask: Ask,
    Named((node_id, module)): Named<(String, String)>,
    Payload(body): Payload,
) -> Reply {
    ask.allow_only(&[])?;
    ask.write(json::decode::<AssignmentBody>(&body)?.of(node_id, module)).await
}

pub(super) async fn unassign(ask: Ask, Named((node_id, module)): Named<(String, String)>) -> Reply {
    ask.allow_only(&[])?;
    ask.write(UnassignModuleRequest { node_id, module }).await
}

pub(super) async fn list_assignments(ask: Ask) -> Reply {
    let query = ListAssignments { node_id: ask.text("node"), module: ask.text("module") };
    ask.read(query, |style, assignments| style.json(&assignments)).await
}

pub(super) async fn get_declaration(ask: Ask, Named(node_id): Named<String>) -> Reply {
    ask.read(GetDeclaration { node_id }, |style, found| {
        style.document_or(found.map(|found| found.document), "node not found")
    })
    .await
}

pub(super) async fn answer_folder(
    ask: Ask,
    Named(node_id): Named<String>,
    Payload(body): Payload,
) -> Reply {
    ask.allow_only(&[])?;
    let FolderBody { path, taken } = json::decode(&body)?;
    ask.write(AnswerFolderRequest { node_id, path, taken }).await
}

pub(super) async fn list_folders(ask: Ask) -> Reply {
    let query = ListFolders { node_id: ask.text("node") };
    ask.read(query, |style, folders| style.json(&folders)).await
}
