//! Composes what one node is to have. A pure function of the state.

use std::collections::BTreeSet;

use muster_proto::module::path::{clean, is_within};
use muster_proto::module::*;
use muster_proto::v1::{self, Identity, Node};
use muster_proto::versions::VERSION_0_2;
use muster_proto::{Error, message};

use super::assignment::StoredAssignment;
use super::hosts::Host;
use crate::{Query, Rights, State, Topic};

pub struct GetDeclaration {
    pub node_id: String,
}

impl Query for GetDeclaration {
    type Answer = Option<v1::Declaration>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may_read_node(&self.node_id))
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Node(self.node_id.as_str().into())
    }

    fn index(&self, state: &State) -> u64 {
        let Some(node) = state.nodes.get(&self.node_id) else { return state.nodes.index };
        let changed =
            state.hosts.by_node.get(&node.id).map_or(node.create_index, |host| host.index);
        changed.max(state.restored_index)
    }

    /// No change of a token or a policy alters what a node is told of itself.
    fn index_for(&self, state: &State, rights: &Rights) -> u64 {
        let depends_on_rights = rights.is_checked() && rights.node().is_none();
        self.index(state).max(if depends_on_rights { state.access.rights_index } else { 0 })
    }

    fn answer(&self, state: &State, rights: &Rights) -> Self::Answer {
        let node = state.nodes.get(&self.node_id)?;
        let unchanged = Host::default();
        let host = state.hosts.by_node.get(&node.id).unwrap_or(&unchanged);
        let identities = (node.contract >= IDENTITY_CONTRACT).then(Vec::new);
        let is_at_0_2 = state.version >= VERSION_0_2;
        // Only a node with modules is woken by a new cluster version, so no other may notice it.
        let lists_modules =
            is_at_0_2 && node.contract >= COMPOSE_CONTRACT && !host.modules.is_empty();
        let modules = lists_modules.then(Vec::new);
        let declaration = Declaration { identities, modules, resources: Vec::new() };
        let tool_accounts = BTreeSet::new();
        let mut composer = Composer { node, host, is_at_0_2, declaration, tool_accounts };
        for (revision, manifest, assignment) in state.manifests_of(node, host) {
            if rights.may_read_module_of(&manifest.module, &node.id) {
                let identity =
                    state.identities.get(&manifest.module).filter(|_| manifest.declares_identity());
                composer.add(revision, manifest, assignment, identity);
            }
        }
        let declined_folders = host
            .answers
            .iter()
            .filter(|(_, is_taken)| !**is_taken)
            .map(|(path, _)| path.clone())
            .collect();
        let tool_accounts = composer.tool_accounts.into_iter().collect();
        Some(message!(v1::Declaration {
            document: to_text(&composer.declaration),
            tool_accounts,
            declined_folders
        }))
    }

    fn cost(&self, state: &State) -> usize {
        state.hosts.by_node.get(&self.node_id).map_or(1, |host| 8 * host.modules.len())
    }
}

impl State {
    /// In order of name, each at the revision that the node has. Those that are held are left out, and
    /// so are those that the node cannot run.
    pub(super) fn manifests_of<'a>(
        &'a self,
        node: &'a Node,
        host: &'a Host,
    ) -> impl Iterator<Item = (u64, &'a Manifest, &'a StoredAssignment)> {
        let released = host.modules.iter().filter(|(name, _)| self.holds.list_of(name).is_none());
        released.filter_map(|(name, assignment)| {
            let (revision, manifest) = self.runnable_on(node, name, assignment)?;
            Some((revision, manifest, assignment))
        })
    }
}

struct Composer<'a> {
    node: &'a Node,
    host: &'a Host,
    is_at_0_2: bool,
    declaration: Declaration,
    tool_accounts: BTreeSet<String>,
}

impl Composer<'_> {
    fn add(
        &mut self,
        revision: u64,
        manifest: &Manifest,
        assignment: &StoredAssignment,
        identity: Option<&Identity>,
    ) {
        let mut layout = Layout::new(manifest, &assignment.settings);
        let run_as = assignment.settings.run_as.as_ref().and_then(|text| text.parse().ok());
        let run_as: Option<Account> = run_as.filter(|_| manifest.declares_identity());
        let identity =
            identity.filter(|_| self.node.contract >= IDENTITY_CONTRACT && run_as.is_none());
        let account = run_as.or(identity.map(|own| Account { uid: own.uid, gid: own.uid }));
        if let Some(identities) = &mut self.declaration.identities {
            identities.extend(identity.map(|&Identity { ref account, uid, .. }| ModuleAccount {
                module: manifest.module.clone(),
                name: account.clone(),
                uid,
                gid: uid,
            }));
            self.share_out(&mut layout, identity, account);
        }
        if let Some(modules) = &mut self.declaration.modules {
            let placed = |(name, secret): (&String, &Secret)| {
                (name.clone(), Secret { file: clean(&layout.resolve(&secret.file)) })
            };
            modules.push(DeclaredModule {
                module: manifest.module.clone(),
                revision,
                assignment_index: assignment.index,
                restart_index: assignment.restart_index,
                stopped: assignment.settings.stopped,
                run_as,
                secrets: manifest.secrets.iter().map(placed).collect(),
                networks: manifest.networks.clone(),
            });
        }
        let mut directories = layout.directories.iter().cloned().map(Item::Directory);
        let resources = manifest.resources.iter().filter_map(|resource| match resource {
            Resource::Directory { .. } => directories.next(),
            Resource::Container(container) => {
                Some(Item::Container(self.container(container, &layout, account).into()))
            }
        });
        let items = layout.accesses.iter().cloned().map(Item::Access).chain(resources);
        let declared: Vec<_> =
            items.map(|item| Declared { module: manifest.module.clone(), item }).collect();
        self.declaration.resources.extend(declared);
    }

    fn container<'a>(
        &self,
        container: &'a Container<Telling>,
        layout: &Layout<'a>,
        account: Option<Account>,
    ) -> Container<RunsAs> {
        let runs_as = |(telling, Account { uid, gid }): (&Telling, _)| match telling.variables() {
            Some((user, group)) => {
                RunsAs::Env { user_env: user.into(), group_env: group.into(), uid, gid }
            }
            None => RunsAs::Run { uid, gid },
        };
        // Every server of a cluster must give the same declaration, and release 0.1.0 quotes no path.
        let command = container.command.as_ref().map(|command| match self.is_at_0_2 {
            true => layout.resolve_command(command),
            false => command.map(|text| layout.resolve(text)),
        });
        let identity = container.identity.as_ref().zip(account).map(runs_as);
        Container { command, ..layout.place(container, identity) }
    }

    /// Gives the directories their owner, and the accesses their users. An account that stands in for
    /// the identity is no user, since it has its rights already.
    fn share_out(
        &mut self,
        layout: &mut Layout,
        identity: Option<&Identity>,
        owner: Option<Account>,
    ) {
        let manifest = layout.manifest;
        let with_identity = manifest.containers().filter(|container| container.identity.is_some());
        let mounted: Vec<String> = with_identity
            .flat_map(|container| layout.mounts(container))
            .map(|(_, path)| path)
            .collect();
        if let Some(owner) = owner {
            let owned: Vec<String> = mounted
                .iter()
                .filter_map(|path| Some(layout.directory_of(path)?.path.clone()))
                .collect();
            for directory in
                layout.directories.iter_mut().filter(|directory| owned.contains(&directory.path))
            {
                directory.owner = Some(owner.to_string());
            }
        }
        let runner = manifest
            .tools
            .as_ref()
            .map(|tools| tools.runs_as.as_ref().unwrap_or(&self.node.tool_runner));
        self.tool_accounts.extend(runner.filter(|name| !name.is_empty()).cloned());
        let runner = runner
            .and_then(|name| Some((name, *self.node.accounts.get(name).filter(|&&uid| uid > 0)?)));
        for access in &mut layout.accesses {
            let user = |name: &String, uid, from| User {
                identity: name.clone(),
                uid,
                r#use: access.mode,
                from,
            };
            let own = identity.filter(|_| mounted.iter().any(|path| is_within(path, &access.path)));
            let runner = runner.filter(|(name, _)| own.is_none_or(|own| own.account != **name));
            let users = [
                own.map(|own| user(&own.account, own.uid, Through::Container)),
                runner.map(|(name, uid)| user(name, uid, Through::ToolRunner)),
            ];
            access.users = Some(users.into_iter().flatten().collect());
            access.taken = Some(self.host.answers.get(&access.path) == Some(&true));
        }
    }
}
