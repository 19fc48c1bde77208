//! Composes what one node is to have. A pure function of the state.

use std::collections::BTreeSet;

use muster_proto::module::path::is_within;
use muster_proto::module::*;
use muster_proto::v1::{self, Identity, Node};
use muster_proto::{Error, message};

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
        let declaration = Declaration { identities, resources: Vec::new() };
        let mut composer = Composer { node, host, declaration, tool_accounts: BTreeSet::new() };
        for (manifest, settings) in state.manifests_of(host) {
            if rights.may_read_module_of(&manifest.module, &node.id) {
                let identity =
                    state.identities.get(&manifest.module).filter(|_| manifest.declares_identity());
                composer.add(manifest, Layout::new(manifest, settings), identity);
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
    /// In order of name, each at the revision that the node has, and without those that are held.
    pub(super) fn manifests_of<'a>(
        &'a self,
        host: &'a Host,
    ) -> impl Iterator<Item = (&'a Manifest, &'a Settings)> {
        host.modules.iter().filter(|(name, _)| self.holds.list_of(name).is_none()).filter_map(
            |(name, assignment)| {
                let (_, manifest) = self.modules.by_name.get(name)?.at(assignment.revision)?;
                Some((manifest, &*assignment.settings))
            },
        )
    }
}

struct Composer<'a> {
    node: &'a Node,
    host: &'a Host,
    declaration: Declaration,
    tool_accounts: BTreeSet<String>,
}

impl Composer<'_> {
    fn add(&mut self, manifest: &Manifest, mut layout: Layout, identity: Option<&Identity>) {
        let identity = identity.filter(|_| self.node.contract >= IDENTITY_CONTRACT);
        if let Some(identities) = &mut self.declaration.identities {
            identities.extend(identity.map(|&Identity { ref account, uid, .. }| ModuleAccount {
                module: manifest.module.clone(),
                name: account.clone(),
                uid,
                gid: uid,
            }));
            self.share_out(manifest, &mut layout, identity);
        }
        let mut directories = layout.directories.iter().cloned().map(Item::Directory);
        let resources = manifest.resources.iter().filter_map(|resource| match resource {
            Resource::Directory { .. } => directories.next(),
            Resource::Container(container) => {
                Some(Item::Container(resolved(container, &layout, identity)))
            }
        });
        let items = layout.accesses.iter().cloned().map(Item::Access).chain(resources);
        self.declaration
            .resources
            .extend(items.map(|item| Declared { module: manifest.module.clone(), item }));
    }

    /// Gives the directories their owner, and the accesses their users.
    fn share_out(&mut self, manifest: &Manifest, layout: &mut Layout, identity: Option<&Identity>) {
        let with_identity = manifest.containers().filter(|container| container.identity.is_some());
        let mounted: Vec<String> = with_identity
            .flat_map(|container| layout.mounts(container))
            .map(|(_, path)| path)
            .collect();
        if let Some(Identity { uid, .. }) = identity {
            let owned: Vec<String> = mounted
                .iter()
                .filter_map(|path| Some(layout.directory_of(path)?.path.clone()))
                .collect();
            for directory in
                layout.directories.iter_mut().filter(|directory| owned.contains(&directory.path))
            {
                directory.owner = Some(format!("{uid}:{uid}"));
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

fn resolved(
    container: &Container<Telling>,
    layout: &Layout,
    identity: Option<&Identity>,
) -> Container<RunsAs> {
    let runs_as =
        |(telling, &Identity { uid, .. }): (&Telling, &Identity)| match telling.variables() {
            Some((user, group)) => {
                RunsAs::Env { user_env: user.into(), group_env: group.into(), uid, gid: uid }
            }
            None => RunsAs::Run { uid, gid: uid },
        };
    Container {
        id: container.id.clone(),
        image: container.image.clone(),
        command: container.command.as_ref().map(|command| command.map(|text| layout.resolve(text))),
        env: container
            .env
            .iter()
            .map(|(name, value)| (name.clone(), layout.resolve(value)))
            .collect(),
        ports: container.ports.clone(),
        volumes: container.volumes.iter().map(|volume| layout.resolve_volume(volume)).collect(),
        identity: container.identity.as_ref().zip(identity).map(runs_as),
    }
}
