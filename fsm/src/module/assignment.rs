//! One module on one node: the revision that it stands at, and whether the node can run it.

use std::sync::Arc;

use muster_proto::check::Problems;
use muster_proto::limits::MODULES_PER_NODE;
use muster_proto::module::{COMPOSE_CONTRACT, Layout, Manifest, Settings};
use muster_proto::v1::{
    AssignModuleRequest, ModuleReport, Node, Reason, RestartModuleRequest, RevisionResponse,
};
use muster_proto::versions::VERSION_0_2;
use muster_proto::{Error, Quoted, message};

use super::hosts::not_assigned;
use super::{parse_logged, validate};
use crate::State;
use crate::step::Step;

/// At cluster version 0.1.0, all but the first two fields keep their defaults.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct StoredAssignment {
    /// 0 follows the newest.
    pub(super) revision: u64,
    pub(super) settings: Arc<Settings>,
    /// The index of its last change, a restart included.
    pub(super) index: u64,
    pub(super) restart_index: u64,
    /// Unless this is 0, the newest revision needs more than the node's contract. The node keeps this
    /// revision until its agent is upgraded, since the agent would otherwise remove the module.
    pub(super) stays_at_revision: u64,
    pub(super) report: Option<Arc<ModuleReport>>,
}

impl StoredAssignment {
    /// The revision that `node` is given. 0 means the newest.
    pub(super) fn revision_for(&self, node: &Node) -> u64 {
        if self.is_left_behind(node) { self.stays_at_revision } else { self.revision }
    }

    pub(super) fn is_left_behind(&self, node: &Node) -> bool {
        self.stays_at_revision > 0 && node.contract < COMPOSE_CONTRACT
    }
}

/// A node that cannot run all of a module is given none of it.
pub(super) fn can_run(node: &Node, manifest: &Manifest, settings: &Settings) -> bool {
    node.contract >= COMPOSE_CONTRACT
        || !(manifest.needs_compose_contract() || settings.needs_compose_contract())
}

pub(super) fn old_agent(node: &Node) -> String {
    format!(
        "the agent of node {} has contract {}, and this needs {COMPOSE_CONTRACT}; upgrade that agent",
        Quoted(&node.name),
        node.contract
    )
}

impl State {
    /// The revision of `module` that an assignment gives to `node`, whether or not the node can run it.
    pub(super) fn revision_on(
        &self,
        node: &Node,
        module: &str,
        assignment: &StoredAssignment,
    ) -> Option<(u64, &Manifest)> {
        self.modules.by_name.get(module)?.at(assignment.revision_for(node))
    }

    /// As [`Self::revision_on`], but `None` if the node cannot run that revision.
    pub(super) fn runnable_on(
        &self,
        node: &Node,
        module: &str,
        assignment: &StoredAssignment,
    ) -> Option<(u64, &Manifest)> {
        let found = self.revision_on(node, module, assignment);
        found.filter(|(_, manifest)| can_run(node, manifest, &assignment.settings))
    }

    pub(crate) fn assign_module(
        &mut self,
        request: AssignModuleRequest,
        step: &mut Step,
    ) -> Result<RevisionResponse, Error> {
        let AssignModuleRequest { node_id, module, revision: asked, settings } = request;
        let node = self.nodes.find(&node_id)?.node;
        let (revision, manifest) = self.modules.find(&module)?.at(asked).ok_or_else(|| {
            Reason::NotFound.because(format!(
                "module {module:?} has no revision {asked}; `muster module show` lists them"
            ))
        })?;
        let host = self.hosts.by_node.get(&node_id).cloned().unwrap_or_default();
        let old = host.modules.get(&module);
        if old.is_none() && host.modules.len() >= MODULES_PER_NODE {
            return Err(Reason::Conflict
                .because(format!("a node takes at most {MODULES_PER_NODE} modules")));
        }
        let settings = match settings {
            Some(settings) => Arc::new(parse_logged(&settings)?),
            None => old.map(|old| old.settings.clone()).unwrap_or_default(),
        };
        let layout = Layout::new(manifest, &settings);
        let is_unchanged =
            old.is_some_and(|old| (old.revision, &old.settings) == (asked, &settings));
        let warnings = self.judge_assignment(&node, &layout, revision, old, is_unchanged)?;
        let initializers = self.holds.list_of(&module).cloned();
        if !is_unchanged {
            self.hosts.note_change(&node_id, step);
            let index = if self.version >= VERSION_0_2 { step.index() } else { 0 };
            let kept = old.cloned().unwrap_or_default();
            let assignment =
                StoredAssignment { revision: asked, settings, index, stays_at_revision: 0, ..kept };
            self.hosts.place(node_id, module, assignment);
        }
        Ok(message!(RevisionResponse { revision, warnings, index: step.index(), initializers }))
    }

    /// Returns the warnings, if `layout` can take the place of `old` on `node`.
    fn judge_assignment(
        &self,
        node: &Node,
        layout: &Layout,
        revision: u64,
        old: Option<&StoredAssignment>,
        is_unchanged: bool,
    ) -> Result<Vec<String>, Error> {
        let mut problems = Problems::default();
        if self.version < VERSION_0_2 {
            for (field, noun) in layout.unused_settings() {
                problems.invalid(field, format_args!("revision {revision} has no such {noun}"));
            }
            let warnings = validate(layout, &mut problems);
            return problems.into_result().map(|()| warnings);
        }
        let mut warnings = validate(layout, &mut problems);
        // A later revision may need the setting, and cannot be stored until its followers have it.
        let unused = layout.unused_settings().take(muster_proto::limits::REPORT_LINES);
        warnings.extend(unused.map(|(field, noun)| {
            format!("{field}: revision {revision} has no such {noun}; it is kept for a later one")
        }));
        if !layout.settings.containers.is_empty() {
            warnings.extend(layout.unexpanded_variables());
            layout.check_own_ports(&mut problems);
        }
        let module = &layout.manifest.module;
        self.check_collisions(node, layout, &mut problems);
        if !can_run(node, layout.manifest, layout.settings) {
            match old.and_then(|old| self.runnable_on(node, module, old)) {
                Some(_) if !is_unchanged => problems.add(Reason::Conflict, "node", old_agent(node)),
                _ => warnings.push(format!("node: {}", old_agent(node))),
            }
        }
        problems.into_result().map(|()| warnings)
    }

    pub(crate) fn restart_module(
        &mut self,
        RestartModuleRequest { node_id, module }: RestartModuleRequest,
        step: &mut Step,
    ) -> Result<(), Error> {
        let node = self.nodes.find(&node_id)?.node;
        let old = self.hosts.assignment(&node_id, &module).ok_or_else(not_assigned)?.clone();
        if node.contract < COMPOSE_CONTRACT {
            return Err(Reason::Conflict.because(old_agent(&node)));
        }
        if old.settings.stopped {
            let message =
                "the module's settings keep it stopped there; assign it without `stopped`";
            return Err(Reason::Conflict.because(message));
        }
        self.hosts.note_change(&node_id, step);
        let index = step.index();
        self.hosts.place(node_id, module, StoredAssignment { index, restart_index: index, ..old });
        Ok(())
    }

    /// Call this before `manifest` becomes the newest revision.
    pub(super) fn leave_old_agents_behind(&mut self, manifest: &Manifest) {
        let module = &manifest.module;
        let followers = self.hosts.running(module).filter(|(_, own)| own.revision == 0);
        let changed = followers.filter_map(|(id, own)| {
            let node = self.nodes.get(id)?;
            let present = self.runnable_on(node, module, own);
            let kept = present.filter(|_| !can_run(node, manifest, &own.settings));
            let stays_at_revision = kept.map_or(0, |(revision, _)| revision);
            (stays_at_revision != own.stays_at_revision)
                .then(|| (id.clone(), StoredAssignment { stays_at_revision, ..own.clone() }))
        });
        for (id, assignment) in changed.collect::<Vec<_>>() {
            self.hosts.place(id, module.clone(), assignment);
        }
    }

    /// The files of a module that runs belong to its identity, whose account must therefore stay.
    pub(crate) fn check_identity_is_unused(&self, name: &str) -> Result<(), Error> {
        let users = self.hosts.running(name).filter(|(id, assignment)| {
            let found =
                self.nodes.get(id).and_then(|node| self.revision_on(node, name, assignment));
            found.is_some_and(|(_, manifest)| manifest.declares_identity())
        });
        match users.count() {
            nodes @ 1.. if self.version >= VERSION_0_2 => Err(Reason::Conflict.because(format!(
                "module {name:?} runs as this identity (nodes: {nodes}); unassign the module first"
            ))),
            _ => Ok(()),
        }
    }
}
