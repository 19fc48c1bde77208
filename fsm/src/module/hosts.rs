//! For each node: its assignments, and the operator's answers about its folders.

use std::io;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use muster_proto::limits::FOLDERS_PER_NODE;
use muster_proto::module::{path, to_text};
use muster_proto::v1::{
    AnswerFolderRequest, Assignment, Folder, FolderState, HostReport, Reason, UnassignModuleRequest,
};
use muster_proto::{Error, message};

use super::assignment::StoredAssignment;
use crate::log::record::Content;
use crate::log::{AssignmentRecord, IndexRecord};
use crate::state::FIRST_INDEX;
use crate::step::Step;
use crate::{State, Topic};

#[derive(Clone, Default)]
pub(super) struct Host {
    /// Of the last change to its declaration.
    pub(super) index: u64,
    pub(super) modules: OrdMap<String, StoredAssignment>,
    /// By path, whether it was taken. An answer outlasts the modules that raised the question.
    pub(super) answers: OrdMap<String, bool>,
}

#[derive(Clone)]
pub(crate) struct Hosts {
    /// Lacks a node whose declaration has never changed.
    pub(super) by_node: OrdMap<String, Host>,
    /// Module and node id.
    assigned: OrdSet<(String, String)>,
    pub(crate) index: u64,
}

impl Default for Hosts {
    fn default() -> Self {
        Self { by_node: OrdMap::new(), assigned: OrdSet::new(), index: FIRST_INDEX }
    }
}

/// Each path that an agent asks about, with the module that waits for the answer.
pub(crate) fn asked_folders_of(
    report: &Option<HostReport>,
) -> impl Iterator<Item = (&String, &String)> {
    report.iter().flat_map(|report| &report.asked_folders)
}

pub(super) fn not_assigned() -> Error {
    Reason::NotFound.because("the module is not assigned to that node")
}

impl StoredAssignment {
    /// Without its status.
    pub(super) fn shown(&self, node_id: &str, module: &str) -> Assignment {
        message!(Assignment {
            node_id: node_id.into(),
            module: module.into(),
            revision: self.revision,
            settings: to_text(&*self.settings),
        })
    }

    /// One that has only what release 0.1.0 knows keeps that release's record.
    fn record(&self, node_id: &str, module: &str) -> Content {
        let Self { index, restart_index, stays_at_revision, .. } = *self;
        let assignment = self.shown(node_id, module);
        if index == 0 && stays_at_revision == 0 && self.report.is_none() {
            return Content::Assignment(assignment);
        }
        Content::FullAssignment(AssignmentRecord {
            assignment: Some(assignment),
            index,
            restart_index,
            stays_at_revision,
            report: self.report.as_deref().cloned(),
        })
    }
}

impl Host {
    pub(super) fn answered(&self, node_id: &str) -> impl Iterator<Item = Folder> {
        self.answers.iter().map(move |(path, &is_taken)| {
            let state = if is_taken { FolderState::Taken } else { FolderState::Declined };
            message!(Folder { node_id: node_id.into(), path: path.clone(), state: state.into() })
        })
    }
}

impl Hosts {
    /// The nodes that the module is assigned to.
    pub(super) fn running(
        &self,
        module: &str,
    ) -> impl Iterator<Item = (&String, &StoredAssignment)> {
        let pairs = self.assigned.range((module.to_owned(), String::new())..);
        pairs
            .take_while(move |(own, _)| own == module)
            .filter_map(|(module, id)| Some((id, self.by_node.get(id)?.modules.get(module)?)))
    }

    pub(super) fn assignment(&self, node_id: &str, module: &str) -> Option<&StoredAssignment> {
        self.by_node.get(node_id)?.modules.get(module)
    }

    pub(crate) fn has_modules(&self, node_id: &str) -> bool {
        self.by_node.get(node_id).is_some_and(|host| !host.modules.is_empty())
    }

    pub(super) fn assignment_count(&self) -> usize {
        self.assigned.len()
    }

    pub(crate) fn note_change(&mut self, node_id: &str, step: &mut Step) {
        step.change(Topic::Node(node_id.into()));
        self.index = step.change(Topic::Assignments);
        self.edit(node_id).index = self.index;
    }

    /// The folders that a node asks about have changed, or a module's status has. No declaration has.
    pub(crate) fn note_news(&mut self, step: &mut Step) {
        self.index = step.change(Topic::Assignments);
    }

    /// A new cluster version gives declarations more to say.
    pub(crate) fn note_change_of_all(&mut self, step: &mut Step) {
        for (id, _) in self.by_node.clone().iter().filter(|(_, host)| !host.modules.is_empty()) {
            self.note_change(id, step);
        }
    }

    /// Gives a new node the assignments and the answers of the node whose name it takes over.
    pub(crate) fn pass_on(&mut self, old_id: &str, new_id: &str, step: &mut Step) {
        let Some(host) = self.by_node.get(old_id).cloned() else { return };
        self.assigned.extend(host.modules.keys().map(|module| (module.clone(), new_id.to_owned())));
        self.by_node.insert(new_id.into(), host);
        self.note_change(new_id, step);
    }

    /// Wakes the module's nodes whose assignment `is_affected`, and no others.
    pub(super) fn note_change_to(
        &mut self,
        module: &str,
        is_affected: fn(&StoredAssignment) -> bool,
        step: &mut Step,
    ) {
        let affected = self.running(module).filter(|(_, assignment)| is_affected(assignment));
        for id in affected.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.note_change(&id, step);
        }
    }

    fn edit(&mut self, node_id: &str) -> &mut Host {
        self.by_node.entry(node_id.into()).or_default()
    }

    pub(super) fn place(&mut self, node_id: String, module: String, assignment: StoredAssignment) {
        self.edit(&node_id).modules.insert(module.clone(), assignment);
        self.assigned.insert((module, node_id));
    }

    pub(crate) fn unassign(
        &mut self,
        request: UnassignModuleRequest,
        step: &mut Step,
    ) -> Result<(), Error> {
        let UnassignModuleRequest { node_id, module } = request;
        self.assigned.remove(&(module.clone(), node_id.clone())).ok_or_else(not_assigned)?;
        self.edit(&node_id).modules.remove(&module);
        self.note_change(&node_id, step);
        Ok(())
    }

    pub(crate) fn forget(&mut self, node_id: &str, step: &mut Step) {
        let Some(host) = self.by_node.remove(node_id) else { return };
        for module in host.modules.keys() {
            self.assigned.remove(&(module.clone(), node_id.into()));
        }
        self.index = step.change(Topic::Assignments);
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Content> {
        self.by_node.iter().flat_map(|(id, host)| {
            let header = Content::Host(IndexRecord { name: id.clone(), index: host.index });
            let assignments = host.modules.iter().map(move |(module, own)| own.record(id, module));
            std::iter::once(header).chain(assignments).chain(host.answered(id).map(Content::Folder))
        })
    }

    pub(crate) fn load_host(&mut self, record: &IndexRecord) {
        self.edit(&record.name).index = record.index;
    }

    pub(crate) fn load_assignment(&mut self, record: AssignmentRecord) -> io::Result<()> {
        let AssignmentRecord { assignment, index, restart_index, stays_at_revision, report } =
            record;
        let Assignment { node_id, module, revision, settings, .. } = assignment.unwrap_or_default();
        let settings = Arc::new(serde_json::from_str(&settings)?);
        let report = report.map(Arc::new);
        let assignment = StoredAssignment {
            revision,
            settings,
            index,
            restart_index,
            stays_at_revision,
            report,
        };
        self.place(node_id, module, assignment);
        Ok(())
    }

    pub(crate) fn load_folder(&mut self, record: Folder) {
        let is_taken = record.state() == FolderState::Taken;
        self.edit(&record.node_id).answers.insert(record.path, is_taken);
    }
}

impl State {
    /// It may come before the question, so that a host can be prepared.
    pub(crate) fn answer_folder(
        &mut self,
        request: AnswerFolderRequest,
        step: &mut Step,
    ) -> Result<(), Error> {
        let node_id = request.node_id;
        let path = path::clean(&request.path);
        self.nodes.find(&node_id)?;
        let answers =
            self.hosts.by_node.get(&node_id).map(|host| host.answers.clone()).unwrap_or_default();
        match answers.get(&path) {
            Some(&old) if old == request.taken => {}
            None if answers.len() >= FOLDERS_PER_NODE => {
                return Err(Reason::Conflict
                    .because(format!("a node keeps at most {FOLDERS_PER_NODE} answers")));
            }
            _ => {
                self.hosts.note_change(&node_id, step);
                self.hosts.edit(&node_id).answers.insert(path, request.taken);
            }
        }
        Ok(())
    }
}
