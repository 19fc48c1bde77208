//! For each node: its assignments, and the operator's answers about its folders.

use std::io;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use muster_proto::check::Problems;
use muster_proto::limits::{FOLDERS_PER_NODE, MODULES_PER_NODE};
use muster_proto::module::{Layout, Settings, path, to_text};
use muster_proto::v1::{
    AnswerFolderRequest, AssignModuleRequest, Assignment, Folder, FolderState, HostReport, Reason,
    RevisionResponse, UnassignModuleRequest,
};
use muster_proto::{Error, message};

use super::{parse_logged, validate};
use crate::log::IndexRecord;
use crate::log::record::Content;
use crate::state::FIRST_INDEX;
use crate::step::Step;
use crate::{State, Topic};

#[derive(Clone, PartialEq)]
pub(crate) struct StoredAssignment {
    /// 0 follows the newest.
    pub(super) revision: u64,
    pub(super) settings: Arc<Settings>,
}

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

impl Host {
    pub(super) fn assignments(&self, node_id: &str) -> impl Iterator<Item = Assignment> {
        self.modules.iter().map(move |(module, assignment)| {
            let settings = to_text(&*assignment.settings);
            message!(Assignment {
                node_id: node_id.into(),
                module: module.clone(),
                revision: assignment.revision,
                settings
            })
        })
    }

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

    /// A node's report asks about other folders. That changes their list, and no declaration.
    pub(crate) fn note_questions(&mut self, step: &mut Step) {
        self.index = step.change(Topic::Assignments);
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

    fn place(&mut self, node_id: String, module: String, assignment: StoredAssignment) {
        self.edit(&node_id).modules.insert(module.clone(), assignment);
        self.assigned.insert((module, node_id));
    }

    pub(crate) fn unassign(
        &mut self,
        request: UnassignModuleRequest,
        step: &mut Step,
    ) -> Result<(), Error> {
        let UnassignModuleRequest { node_id, module } = request;
        let removed = self.assigned.remove(&(module.clone(), node_id.clone()));
        removed
            .ok_or_else(|| Reason::NotFound.because("the module is not assigned to that node"))?;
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
            let assignments = host.assignments(id).map(Content::Assignment);
            std::iter::once(header).chain(assignments).chain(host.answered(id).map(Content::Folder))
        })
    }

    pub(crate) fn load_host(&mut self, record: &IndexRecord) {
        self.edit(&record.name).index = record.index;
    }

    pub(crate) fn load_assignment(&mut self, record: Assignment) -> io::Result<()> {
        let settings = Arc::new(serde_json::from_str(&record.settings)?);
        self.place(
            record.node_id,
            record.module,
            StoredAssignment { revision: record.revision, settings },
        );
        Ok(())
    }

    pub(crate) fn load_folder(&mut self, record: Folder) {
        let is_taken = record.state() == FolderState::Taken;
        self.edit(&record.node_id).answers.insert(record.path, is_taken);
    }
}

impl State {
    pub(crate) fn assign_module(
        &mut self,
        request: AssignModuleRequest,
        step: &mut Step,
    ) -> Result<RevisionResponse, Error> {
        let AssignModuleRequest { node_id, module, revision: asked, settings } = request;
        self.nodes.find(&node_id)?;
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
        let mut problems = Problems::default();
        for (field, noun) in layout.unused_settings() {
            problems.invalid(field, format_args!("revision {revision} has no such {noun}"));
        }
        let warnings = validate(&layout, &mut problems);
        problems.into_result()?;
        let assignment = StoredAssignment { revision: asked, settings };
        let initializers = self.holds.list_of(&module).cloned();
        if old != Some(&assignment) {
            self.hosts.note_change(&node_id, step);
            self.hosts.place(node_id, module, assignment);
        }
        Ok(message!(RevisionResponse { revision, warnings, index: step.index(), initializers }))
    }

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
