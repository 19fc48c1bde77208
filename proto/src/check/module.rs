use super::{Check, Problems};
use crate::Quoted;
use crate::limits::{FAILURE_BYTES, HOST_ACCOUNTS, REPORT_LINES};
use crate::module::{Manifest, Settings, is_host_account, path};
use crate::v1::*;

impl Check for PutModuleRequest {
    fn check(&self, problems: &mut Problems) {
        problems.required("Name", &self.name);
        Manifest::read(&self.manifest, &self.name, problems);
        super::admission::check_list("initializers", self.initializers.as_ref(), problems);
    }
}

impl Check for DeleteModuleRequest {
    fn check(&self, problems: &mut Problems) {
        problems.required("Name", &self.name);
    }
}

impl Check for AssignModuleRequest {
    fn check(&self, problems: &mut Problems) {
        problems.required("NodeID", &self.node_id);
        problems.required("Module", &self.module);
        Settings::read(self.settings(), problems);
    }
}

impl Check for UnassignModuleRequest {
    fn check(&self, problems: &mut Problems) {
        problems.required("NodeID", &self.node_id);
        problems.required("Module", &self.module);
    }
}

impl Check for AnswerFolderRequest {
    fn check(&self, problems: &mut Problems) {
        problems.required("NodeID", &self.node_id);
        if let Err(cause) = path::check(&self.path) {
            problems.invalid("Path", cause);
        }
    }
}

/// What a node says for the sake of its modules.
pub(super) fn check_host_facts(node: &RegisterNodeRequest, problems: &mut Problems) {
    let runner =
        Some(&node.tool_runner).filter(|name| !name.is_empty()).map(|name| ("ToolRunner", name));
    for (field, name) in node.accounts.keys().map(|name| ("Accounts", name)).chain(runner) {
        if !is_host_account(name) {
            problems.invalid(field, format_args!("{} is not the name of an account", Quoted(name)));
        }
    }
    if node.accounts.len() > HOST_ACCOUNTS {
        problems.invalid("Accounts", format_args!("are more than {HOST_ACCOUNTS}"));
    }
    let Some(report) = &node.report else { return };
    for (field, lines) in [
        ("Problems", &report.problems),
        ("Warnings", &report.warnings),
        ("Changes", &report.changes),
    ] {
        if lines.len() > REPORT_LINES {
            problems.invalid(
                format_args!("Report.{field}"),
                format_args!("are more than {REPORT_LINES}"),
            );
        }
        for line in lines {
            problems.plain_text(format_args!("Report.{field}"), line, FAILURE_BYTES);
        }
    }
}
