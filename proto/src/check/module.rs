use super::{Check, Problems};
use crate::Quoted;
use crate::limits::{ASKED_FOLDERS, FAILURE_BYTES, HOST_ACCOUNTS, MODULES_PER_NODE, REPORT_LINES};
use crate::module::{is_host_account, is_module_name, path};
use crate::v1::*;

impl Check for ReportModulesRequest {
    fn check(&self, problems: &mut Problems) {
        problems.required("NodeID", &self.node_id);
        if self.reports.len() > MODULES_PER_NODE {
            return problems.invalid("Reports", format_args!("are more than {MODULES_PER_NODE}"));
        }
        for (at, report) in self.reports.iter().enumerate() {
            if !is_module_name(&report.module) {
                let cause = format_args!("{} is no module's name", Quoted(&report.module));
                problems.invalid(format_args!("Reports[{at}].Module"), cause);
            }
            let field = format_args!("Reports[{at}].Status");
            match &report.status {
                Some(status) => problems.plain_text(field, &status.reason, FAILURE_BYTES),
                None => problems.invalid(field, "is required"),
            }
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
    check_asked_folders(report, problems);
}

fn check_asked_folders(report: &HostReport, problems: &mut Problems) {
    let field = "Report.AskedFolders";
    if report.asked_folders.len() > ASKED_FOLDERS {
        return problems.invalid(field, format_args!("are more than {ASKED_FOLDERS}"));
    }
    for (folder, module) in &report.asked_folders {
        if path::check(folder).is_err() || path::clean(folder) != *folder {
            problems.invalid(field, format_args!("{} is no clean absolute path", Quoted(folder)));
        }
        if !is_module_name(module) {
            problems.invalid(field, format_args!("{} is no module's name", Quoted(module)));
        }
    }
}
