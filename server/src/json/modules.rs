//! Modules, assignments and folders. The documents inside them keep their own spelling.

use std::collections::BTreeMap;

use muster_proto::v1::*;
use muster_proto::{Error, Quoted, message};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::to_json::{Json, object};

/// `null` for one that was left out.
pub fn document(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct AssignmentBody {
    revision: Option<u64>,
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    settings: Option<Box<RawValue>>,
}

impl AssignmentBody {
    /// It replaces the whole assignment, so no settings are none.
    pub(crate) fn of(self, node_id: String, module: String) -> AssignModuleRequest {
        let settings = Some(self.settings.map(|raw| raw.get().to_owned()).unwrap_or_default());
        AssignModuleRequest { node_id, module, revision: self.revision.unwrap_or(0), settings }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(crate) struct ReportsBody {
    reports: Vec<ModuleReportBody>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct ModuleReportBody {
    module: String,
    revision: u64,
    assignment_index: u64,
    status: StatusBody,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct StatusBody {
    state: String,
    #[serde(default)]
    reason: String,
    #[serde(default)]
    revision: u64,
}

impl ReportsBody {
    pub(crate) fn of(self, node_id: String) -> Result<ReportModulesRequest, Error> {
        let report = |ModuleReportBody { module, revision, assignment_index, status }| {
            let mut states = (0..).map_while(|number| ModuleState::try_from(number).ok());
            let state = states.find(|state| state.name() == status.state).ok_or_else(|| {
                let name = Quoted(&status.state);
                Reason::Invalid.because(format!("State: {name} is no state of a module"))
            })?;
            let status = Some(ModuleStatus::new(state, status.reason, status.revision));
            Ok(message!(ModuleReport { module, revision, assignment_index, status }))
        };
        let reports = self.reports.into_iter().map(report).collect::<Result<_, Error>>()?;
        Ok(ReportModulesRequest { node_id, reports })
    }
}

object!(RevisionResponse, |stored| {
    Revision: u64 = stored.revision,
    Warnings: &'a [String] = &stored.warnings,
    Index: u64 = stored.index,
    #[serde(skip_serializing_if = "Option::is_none")]
    Initializers: Option<Json<'a, Initializers>> = stored.initializers.as_ref().map(Json),
});

object!(Module, |module| {
    Name: &'a str = &module.name,
    Revision: u64 = module.revision,
    Revisions: &'a [u64] = &module.revisions,
    UID: Option<u32> = module.uid,
    Manifest: Value = document(&module.manifest),
    #[serde(skip_serializing_if = "Option::is_none")]
    Initializers: Option<Json<'a, Initializers>> = module.initializers.as_ref().map(Json),
    CreateIndex: u64 = module.create_index,
    ModifyIndex: u64 = module.modify_index,
});

object!(Assignment, |assignment| {
    NodeID: &'a str = &assignment.node_id,
    Module: &'a str = &assignment.module,
    Revision: u64 = assignment.revision,
    Settings: Value = document(&assignment.settings),
    #[serde(skip_serializing_if = "Option::is_none")]
    Status: Option<Json<'a, ModuleStatus>> = assignment.status.as_ref().map(Json),
});

object!(ModuleStatus, |status| {
    State: &'a str = status.state().name(),
    Reason: &'a str = &status.reason,
    Revision: u64 = status.revision,
});

object!(Folder, |folder| {
    NodeID: &'a str = &folder.node_id,
    Path: &'a str = &folder.path,
    State: &'a str = folder.state().name(),
    Modules: &'a [String] = &folder.modules,
});

object!(HostReport, |report| {
    State: &'a str = report.state(),
    DeclarationIndex: u64 = report.declaration_index,
    Problems: &'a [String] = &report.problems,
    Warnings: &'a [String] = &report.warnings,
    Changes: &'a [String] = &report.changes,
    AskedFolders: &'a BTreeMap<String, String> = &report.asked_folders,
});
