//! What is wrong with a cluster, and what to do about it.
//!
//! `muster doctor` and the console's overview each gather the [`Evidence`] through ordinary reads, and
//! both draw their findings from it here. Nothing here reads or changes anything.

mod causes;
mod fleet;
mod servers;

use std::borrow::Cow;
use std::sync::Arc;

use muster_proto::v1::*;

use crate::json::object;
pub use causes::causes;

/// Of one kind of finding, this many are named. The rest are counted.
const NAMED: usize = 5;
/// The held objects that are looked at.
pub const HELD_EXAMINED: u32 = 1000;

/// Each part is `None` if the caller may not read it.
#[derive(Default)]
pub struct Evidence {
    pub status: Option<ClusterStatus>,
    pub pools: Option<Vec<Pool>>,
    /// In order of id.
    pub nodes: Option<Vec<Arc<Node>>>,
    /// Critical instances count too.
    pub services: Option<Vec<ServiceSummary>>,
    /// The answers to [`Self::requests_for_examples`].
    pub critical_instances: Vec<Instance>,
    pub assignments: Option<Vec<Assignment>>,
    pub folders: Option<Vec<Folder>>,
    pub held: Option<Vec<HeldObject>>,
    /// Why nothing but the status could be read.
    pub obstacle: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Something does not work, or is about to stop working.
    Problem,
    /// Something stands still until the operator acts.
    Waiting,
    Warning,
    /// The caller's token may not read what a check needs.
    Unchecked,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Problem => "problem",
            Self::Waiting => "waiting",
            Self::Warning => "warning",
            Self::Unchecked => "unchecked",
        }
    }
}

#[derive(Debug)]
pub struct Finding {
    pub severity: Severity,
    /// The name of the check, such as `clock`.
    pub check: &'static str,
    pub summary: String,
    pub remedy: String,
    /// The namespace and name of a service, the id of a node or the name of a module, if it is about one.
    pub subject: Vec<String>,
}

object!(Finding, |finding| {
    Severity: &'a str = finding.severity.name(),
    Check: &'a str = finding.check,
    Summary: &'a str = &finding.summary,
    Remedy: &'a str = &finding.remedy,
    Subject: &'a [String] = &finding.subject,
});

impl Severity {
    fn of(self, check: &'static str, summary: String, remedy: impl Into<String>) -> Finding {
        Finding { severity: self, check, summary, remedy: remedy.into(), subject: Vec::new() }
    }
}

impl Finding {
    fn about(self, subject: &[&str]) -> Self {
        Self { subject: subject.iter().map(|&part| part.to_owned()).collect(), ..self }
    }
}

impl Evidence {
    /// For a cluster whose state cannot be read, because of `obstacle`.
    pub fn of_servers_alone(status: ClusterStatus, obstacle: String) -> Self {
        Self { status: Some(status), obstacle: Some(obstacle), ..Self::default() }
    }

    /// The findings, with the gravest first.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.status.as_ref().map(servers::findings).unwrap_or_default();
        findings.extend(fleet::findings(self));
        findings.extend(self.unchecked());
        findings.sort_by_key(|finding| finding.severity);
        findings
    }

    /// For each failing service that a finding will name, the request for one of its critical instances.
    pub fn requests_for_examples(&self) -> Vec<GetServiceRequest> {
        let request = |service: &ServiceSummary| GetServiceRequest {
            namespace: service.namespace.clone(),
            name: service.name.clone(),
            filter: "Status == critical".into(),
            per_page: 1,
            include_critical: true,
            ..Default::default()
        };
        let named = |are_down| self.failing_services(are_down).take(NAMED);
        named(true).chain(named(false)).map(request).collect()
    }

    /// The services with a critical instance that have no passing one, or else those that have one.
    fn failing_services(&self, are_down: bool) -> impl Iterator<Item = &ServiceSummary> {
        let all = self.services.iter().flatten();
        all.filter(move |service| service.critical > 0 && (service.passing == 0) == are_down)
    }

    fn node(&self, id: &str) -> Option<&Node> {
        let nodes = self.nodes.as_ref()?;
        Some(&nodes[nodes.binary_search_by(|node| node.id.as_str().cmp(id)).ok()?])
    }

    fn node_name<'a>(&'a self, id: &'a str) -> &'a str {
        self.node(id).map_or(id, |node| &node.name)
    }

    fn unchecked(&self) -> Option<Finding> {
        if let Some(obstacle) = &self.obstacle {
            let summary =
                format!("Only the servers were checked, as nothing else can be read: {obstacle}.");
            return Some(Severity::Problem.of(
                "state",
                summary,
                "Mend the servers first, or ask another server.",
            ));
        }
        let parts = [
            ("servers", self.status.is_none()),
            ("pools", self.pools.is_none()),
            ("nodes", self.nodes.is_none()),
            ("services", self.services.is_none()),
            ("modules", self.assignments.is_none()),
            ("folders", self.folders.is_none()),
            ("held objects", self.held.is_none()),
        ];
        let denied: Vec<_> = parts.iter().filter(|part| part.1).map(|part| part.0).collect();
        let summary = format!("This token may not read the {}.", denied.join(", "));
        let remedy = "Use a token whose policy has `read` for `operator`, `node`, `namespace \"*\"` and \
                      `module_prefix \"\"`.";
        (!denied.is_empty()).then(|| Severity::Unchecked.of("access", summary, remedy))
    }
}

/// A finding for each of the first few `items`, and one that counts the rest. `others` completes "N more …".
fn first_few<T>(
    mut items: impl Iterator<Item = T>,
    finding: impl Fn(T) -> Finding,
    others: &str,
    listing: &str,
) -> Vec<Finding> {
    let mut findings: Vec<Finding> = items.by_ref().take(NAMED).map(finding).collect();
    let rest = items.count();
    if let Some(last) = findings.last().filter(|_| rest > 0) {
        let remedy = format!("`muster {listing}` lists them.");
        findings.push(last.severity.of(last.check, format!("{rest} more {others}."), remedy));
    }
    findings
}

/// A name as one word of a command that may be pasted into a shell.
fn word(name: &str) -> Cow<'_, str> {
    shlex::try_quote(name).unwrap_or(Cow::Borrowed("NAME"))
}

#[cfg(test)]
mod tests;
