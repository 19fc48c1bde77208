use std::collections::BTreeMap;

use muster_proto::module::{IDENTITY_CONTRACT, Layout, to_text};
use muster_proto::v1::{Assignment, Folder, Module};
use muster_proto::{Error, message};

use super::Stored;
use super::hosts::{Host, asked_folders_of};
use crate::{Query, Rights, State, Subject, Topic, Verb};

impl State {
    fn shown_module(&self, stored: &Stored, revision: u64, with_manifest: bool) -> Option<Module> {
        let (revision, manifest) = stored.at(revision)?;
        let identity =
            self.identities.get(&manifest.module).filter(|_| manifest.declares_identity());
        Some(message!(Module {
            name: manifest.module.clone(),
            revision,
            manifest: if with_manifest { to_text(manifest) } else { String::new() },
            uid: identity.map(|identity| identity.uid),
            revisions: stored.revisions.keys().copied().collect(),
            create_index: stored.create_index,
            modify_index: stored.modify_index,
            initializers: self.holds.list_of(&manifest.module).cloned(),
        }))
    }

    /// All of them, if `node_id` is empty.
    fn hosts_like<'a>(&'a self, node_id: &'a str) -> impl Iterator<Item = (&'a String, &'a Host)> {
        let from = self.hosts.by_node.range(node_id.to_owned()..);
        from.take_while(move |(id, _)| node_id.is_empty() || *id == node_id)
    }
}

pub struct GetModule {
    pub name: String,
    /// 0 means the newest.
    pub revision: u64,
    pub include_held: bool,
}

impl Query for GetModule {
    type Answer = Option<Module>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Read, Subject::Module(&self.name)))
    }

    fn topic(&self) -> Topic {
        Topic::Modules
    }

    fn index(&self, state: &State) -> u64 {
        state
            .modules
            .by_name
            .get(&self.name)
            .map_or(state.modules.index, |stored| stored.modify_index)
    }

    fn answer(&self, state: &State, _: &Rights) -> Option<Module> {
        let module =
            state.shown_module(state.modules.by_name.get(&self.name)?, self.revision, true);
        module.filter(|module| self.include_held || module.initializers.is_none())
    }
}

pub struct ListModules {
    pub include_held: bool,
}

impl Query for ListModules {
    type Answer = Vec<Module>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may_read_some_module())
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Modules
    }

    fn index(&self, state: &State) -> u64 {
        state.modules.index
    }

    fn answer(&self, state: &State, rights: &Rights) -> Vec<Module> {
        let readable = state
            .modules
            .by_name
            .iter()
            .filter(|(name, _)| rights.may(Verb::Read, Subject::Module(name)));
        let modules = readable.filter_map(|(_, stored)| state.shown_module(stored, 0, false));
        modules.filter(|module| self.include_held || module.initializers.is_none()).collect()
    }

    fn cost(&self, state: &State) -> usize {
        state.modules.count()
    }
}

/// A field that is empty stands for any.
pub struct ListAssignments {
    pub node_id: String,
    pub module: String,
}

impl Query for ListAssignments {
    type Answer = Vec<Assignment>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may_read_node(&self.node_id))
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Assignments
    }

    fn index(&self, state: &State) -> u64 {
        state.hosts.index
    }

    fn answer(&self, state: &State, rights: &Rights) -> Vec<Assignment> {
        let mut found = Vec::new();
        for (id, host) in state.hosts_like(&self.node_id) {
            let is_wanted = |module: &str| {
                (self.module.is_empty() || module == self.module)
                    && rights.may_read_module_of(module, id)
            };
            for (module, stored) in host.modules.iter().filter(|(name, _)| is_wanted(name)) {
                let mut assignment = stored.shown(id, module);
                assignment.status =
                    state.nodes.get(id).map(|node| state.status_of(node, module, stored));
                found.push(assignment);
            }
        }
        found
    }

    fn cost(&self, state: &State) -> usize {
        state.hosts.assignment_count()
    }
}

pub struct ListFolders {
    /// Empty for every node's.
    pub node_id: String,
}

impl Query for ListFolders {
    type Answer = Vec<Folder>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(
            rights.may(Verb::Read, Subject::Operator) || rights.may_read_node(&self.node_id),
        )
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Assignments
    }

    fn index(&self, state: &State) -> u64 {
        state.hosts.index
    }

    /// Nobody is asked about a node whose contract could not carry the answer.
    fn answer(&self, state: &State, rights: &Rights) -> Vec<Folder> {
        let folders_of = |(id, host): (&String, &Host)| {
            let mut by_path: BTreeMap<_, _> =
                host.answered(id).map(|folder| (folder.path.clone(), folder)).collect();
            let node = state.nodes.get(id).filter(|node| node.contract >= IDENTITY_CONTRACT);
            let manifests = node.into_iter().flat_map(|node| state.manifests_of(node, host));
            for (_, manifest, assignment) in manifests {
                let accesses = Layout::new(manifest, &assignment.settings).accesses;
                let directories = node
                    .into_iter()
                    .flat_map(|node| asked_folders_of(&node.report))
                    .filter(|(_, module)| **module == manifest.module)
                    .map(|(path, _)| path.clone());
                for path in accesses.into_iter().map(|access| access.path).chain(directories) {
                    let asked = |path: &String| {
                        message!(Folder { node_id: id.clone(), path: path.clone() })
                    };
                    let modules = &mut by_path.entry(path).or_insert_with_key(asked).modules;
                    if modules.last() != Some(&manifest.module)
                        && rights.may_read_module_of(&manifest.module, id)
                    {
                        modules.push(manifest.module.clone());
                    }
                }
            }
            by_path.into_values()
        };
        state.hosts_like(&self.node_id).flat_map(folders_of).collect()
    }

    fn cost(&self, state: &State) -> usize {
        if self.node_id.is_empty() {
            return 4 * state.hosts.assignment_count() + state.hosts.by_node.len();
        }
        let host = state.hosts.by_node.get(&self.node_id);
        host.map_or(1, |host| 4 * host.modules.len() + host.answers.len())
    }
}
