//! What has become of a module on a node: the agent's report, unless the cluster knows better.

use std::sync::Arc;

use muster_proto::module::COMPOSE_CONTRACT;
use muster_proto::v1::{ModuleState, ModuleStatus, Node, NodeStatus, ReportModulesRequest};
use muster_proto::versions::VERSION_0_2;

use super::assignment::{StoredAssignment, old_agent};
use crate::State;
use crate::step::Step;

impl State {
    pub(super) fn status_of(
        &self,
        node: &Node,
        module: &str,
        assignment: &StoredAssignment,
    ) -> ModuleStatus {
        use ModuleState::{HeldUp, Starting, Unknown};
        let report = assignment.report.as_deref();
        let reported = report.and_then(|report| report.status.as_ref());
        let started = reported.map_or(0, |status| status.revision);
        let status = |state, reason: &str| ModuleStatus::new(state, reason, started);
        if self.version < VERSION_0_2 {
            return status(Unknown, "agents report from cluster version 0.2.0 on");
        }
        if self.holds.list_of(module).is_some() {
            return status(HeldUp, "initializers hold the module; see `muster initializer held`");
        }
        let Some((revision, _)) = self.runnable_on(node, module, assignment) else {
            return ModuleStatus::new(HeldUp, old_agent(node), 0);
        };
        if assignment.is_left_behind(node) {
            let reason = format!("it stays at revision {revision}, since {}", old_agent(node));
            return ModuleStatus::new(HeldUp, reason, revision);
        }
        if node.contract < COMPOSE_CONTRACT {
            return ModuleStatus::new(Unknown, "the node's agent is too old to report", 0);
        }
        if node.status() == NodeStatus::Down {
            return status(Unknown, "the node is down");
        }
        let is_current = report.is_some_and(|own| {
            (own.revision, own.assignment_index) == (revision, assignment.index)
        });
        match reported {
            Some(reported) if is_current => reported.clone(),
            _ => status(Starting, &format!("the agent has yet to apply revision {revision}")),
        }
    }

    pub(super) fn report_modules(&mut self, request: ReportModulesRequest, step: &mut Step) {
        for report in request.reports {
            let Some(old) = self.hosts.assignment(&request.node_id, &report.module) else {
                continue;
            };
            if old.report.as_deref() != Some(&report) {
                let module = report.module.clone();
                let assignment = StoredAssignment { report: Some(Arc::new(report)), ..old.clone() };
                self.hosts.note_news(step);
                self.hosts.place(request.node_id.clone(), module, assignment);
            }
        }
    }
}
