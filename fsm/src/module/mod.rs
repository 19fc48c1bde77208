//! Modules: the revisions of their manifests, where they are assigned, and what each node is told.
//!
//! Two things hold after every command. A revision that declares an identity has its number, and
//! each assignment's settings suit the revision that it stands at. A declaration can therefore be
//! composed on demand, and cannot fail.

mod assignment;
mod collisions;
mod declaration;
mod hosts;
mod queries;
mod status;
mod writes;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use imbl::OrdMap;
use muster_proto::check::Problems;
use muster_proto::limits::{MODULES, REVISIONS_KEPT};
use muster_proto::module::{Layout, Manifest, Settings, to_text};
use muster_proto::v1::{EnsureIdentityRequest, PutModuleRequest, Reason, RevisionResponse};
use muster_proto::versions::VERSION_0_2;
use muster_proto::{Error, Quoted, message};

pub use declaration::GetDeclaration;
pub(crate) use hosts::{Hosts, asked_folders_of};
pub use queries::{GetModule, ListAssignments, ListFolders, ListModules};
pub(crate) use writes::requirement_of_document;

use self::assignment::{can_run, old_agent};
use crate::admission::Key;
use crate::log::RevisionRecord;
use crate::operation::{Context, Rejection};
use crate::state::FIRST_INDEX;
use crate::step::Step;
use crate::{State, Topic};

#[derive(Clone, Default)]
struct Stored {
    revisions: OrdMap<u64, Arc<Manifest>>,
    create_index: u64,
    modify_index: u64,
}

#[derive(Clone)]
pub(crate) struct Modules {
    by_name: OrdMap<String, Stored>,
    pub(crate) index: u64,
}

impl Default for Modules {
    fn default() -> Self {
        Self { by_name: OrdMap::new(), index: FIRST_INDEX }
    }
}

impl Stored {
    /// 0 means the newest.
    fn at(&self, revision: u64) -> Option<(u64, &Manifest)> {
        let found = match revision {
            0 => self.revisions.iter().next_back(),
            _ => self.revisions.get_key_value(&revision),
        };
        found.map(|(&revision, manifest)| (revision, &**manifest))
    }
}

impl Modules {
    fn find(&self, name: &str) -> Result<&Stored, Error> {
        self.by_name.get(name).ok_or_else(|| Reason::NotFound.because("module not found"))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub(crate) fn count(&self) -> usize {
        self.by_name.len()
    }

    pub(crate) fn reindex(&mut self, index: u64) {
        self.index = index;
        let reindexed =
            |(name, stored): (String, Stored)| (name, Stored { modify_index: index, ..stored });
        self.by_name = std::mem::take(&mut self.by_name).into_iter().map(reindexed).collect();
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = RevisionRecord> {
        self.by_name.values().flat_map(|stored| {
            stored.revisions.iter().map(|(&revision, manifest)| RevisionRecord {
                manifest: to_text(&**manifest),
                revision,
                create_index: stored.create_index,
                modify_index: stored.modify_index,
            })
        })
    }

    pub(crate) fn load(&mut self, record: RevisionRecord) -> io::Result<()> {
        let manifest: Manifest = serde_json::from_str(&record.manifest)?;
        let stored = self.by_name.entry(manifest.module.clone()).or_default();
        stored.create_index = record.create_index;
        stored.modify_index = record.modify_index;
        stored.revisions.insert(record.revision, manifest.into());
        Ok(())
    }
}

/// Without the cause, whose wording is a library's and may differ between servers.
fn parse_logged<T: serde::de::DeserializeOwned>(document: &str) -> Result<T, Error> {
    serde_json::from_str(document).map_err(|_| Reason::Invalid.because("the document is malformed"))
}

/// Notes why `layout` cannot be assigned, and returns the warnings.
fn validate(layout: &Layout, problems: &mut Problems) -> Vec<String> {
    for id in layout.unplaced() {
        let cause = format_args!("has no path; give it one in the settings, as accesses.{id}.path");
        problems.invalid(format_args!("access {}", Quoted(id)), cause);
    }
    layout.validate(problems)
}

impl State {
    pub(crate) fn put_module(
        &mut self,
        request: PutModuleRequest,
        context: &Context,
        step: &mut Step,
    ) -> Result<RevisionResponse, Rejection> {
        let name = request.name;
        let manifest = parse_logged::<Manifest>(&request.manifest)?;
        let settings = Settings::default();
        let layout = Layout::new(&manifest, &settings);
        let mut warnings = layout.validate(&mut Problems::default());
        if self.version >= VERSION_0_2 {
            warnings.extend(layout.unexpanded_variables());
        }
        let old = self.modules.by_name.get(&name);
        if old.is_none() && self.modules.count() >= MODULES {
            let message = format!("there are {MODULES} modules; delete one first");
            return Err(Reason::Conflict.because(message).into());
        }
        let is_created = old.is_none();
        let mut problems = Problems::default();
        self.initializers.check_list(
            "initializers",
            request.initializers.as_ref().filter(|_| is_created),
            &mut problems,
        );
        problems.into_result()?;
        let mut stored = old.cloned().unwrap_or_default();
        let (mut revision, is_new) =
            stored.at(0).map_or((0, true), |(newest, own)| (newest, *own != manifest));
        if is_new {
            warnings.extend(self.check_followers(&manifest)?);
        }
        let claim = EnsureIdentityRequest { name: name.clone(), ..Default::default() };
        let claim = manifest.declares_identity().then_some(claim);
        if request.dry_run {
            // Only the primary can tell whether a secondary's module would get a number.
            if let Some(claim) = claim.filter(|_| self.secondary.is_none()) {
                self.identities.check_can_ensure(claim)?;
            }
            let revision = revision.saturating_add(is_new.into());
            return Ok(message!(RevisionResponse { revision, warnings, index: step.index() }));
        }
        if let Some(claim) = claim {
            self.check_has_number(&claim)?;
            self.identities.ensure(claim, step)?;
        }
        if is_new {
            revision = revision.saturating_add(1);
            self.modules.index = step.change(Topic::Modules);
            stored.modify_index = self.modules.index;
            if is_created {
                stored.create_index = self.modules.index;
            }
            self.leave_old_agents_behind(&manifest);
            let assignments = self.hosts.running(&name);
            let assigned: BTreeSet<u64> =
                assignments.flat_map(|(_, own)| [own.revision, own.stays_at_revision]).collect();
            let is_kept =
                |(old, _): &(u64, _)| revision - old < REVISIONS_KEPT || assigned.contains(old);
            stored.revisions = stored
                .revisions
                .into_iter()
                .filter(is_kept)
                .chain([(revision, manifest.into())])
                .collect();
            if self.holds.list_of(&name).is_none() {
                self.hosts.note_change_to(&name, |assignment| assignment.revision == 0, step);
            }
            self.modules.by_name.insert(name.clone(), stored);
            self.admit_module(&name, is_created, request.initializers, context, step);
        }
        Ok(message!(RevisionResponse {
            revision,
            warnings,
            index: step.index(),
            initializers: self.holds.list_of(&name).cloned()
        }))
    }

    /// Its hold has changed, or has ended.
    pub(crate) fn note_change_of_module(&mut self, name: &str, step: &mut Step) {
        self.modules.index = step.change(Topic::Modules);
        if let Some(stored) = self.modules.by_name.get_mut(name) {
            stored.modify_index = self.modules.index;
        }
        if self.holds.list_of(name).is_none() {
            self.hosts.note_change_to(name, |_| true, step);
        }
    }

    /// The nodes that follow the newest revision are assigned `manifest` by its being stored.
    fn check_followers(&self, manifest: &Manifest) -> Result<BTreeSet<String>, Error> {
        let mut conflicts = Problems::default();
        let mut warnings = BTreeSet::new();
        for (node_id, assignment) in
            self.hosts.running(&manifest.module).filter(|(_, assignment)| assignment.revision == 0)
        {
            let layout = Layout::new(manifest, &assignment.settings);
            let mut problems = Problems::default();
            validate(&layout, &mut problems);
            let room = muster_proto::limits::REPORT_LINES.saturating_sub(warnings.len());
            if let Some(node) = self.nodes.get(node_id).filter(|_| self.version >= VERSION_0_2) {
                if !assignment.settings.containers.is_empty() {
                    layout.check_own_ports(&mut problems);
                }
                self.check_collisions(node, &layout, &mut problems);
                if room > 0 && !can_run(node, manifest, &assignment.settings) {
                    warnings.insert(format!("a node stays as it is: {}", old_agent(node)));
                }
            }
            for (field, cause) in problems.into_listed() {
                let way_out = "or hold the node at its revision by assigning that";
                conflicts.add(
                    Reason::Conflict,
                    format_args!(
                        "node {}, {field}",
                        Quoted(self.nodes.get(node_id).map_or(node_id, |node| &node.name))
                    ),
                    format_args!("{cause}, {way_out}"),
                );
            }
            let unused = layout.unused_settings().take(room);
            warnings.extend(unused.map(|(field, noun)| {
                format!("{field}: is in a node's settings, and the module has no such {noun}")
            }));
        }
        conflicts.into_result().map(|()| warnings)
    }

    pub(crate) fn delete_module(&mut self, name: &str, step: &mut Step) -> Result<(), Error> {
        self.modules.find(name)?;
        if let nodes @ 1.. = self.hosts.running(name).count() {
            let message =
                format!("module {name:?} is still assigned (nodes: {nodes}); unassign it first");
            return Err(Reason::Conflict.because(message));
        }
        self.remove_hold(&Key::module(name), step);
        self.modules.by_name.remove(name);
        self.modules.index = step.change(Topic::Modules);
        Ok(())
    }
}
