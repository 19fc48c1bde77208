//! One module's part of a declaration.

use muster_proto::module::{
    Container, Declaration, Declared, DeclaredModule, Item, OwnDirectory, RunsAs, Volume,
};

use crate::modules::{Deployment, Member};

pub(super) struct Module<'a> {
    /// At cluster version 0.1.0 this has only the name.
    pub(super) declared: DeclaredModule,
    pub(super) resources: &'a [Declared],
}

impl<'a> Module<'a> {
    /// In order of name.
    pub(super) fn all(declaration: &'a Declaration) -> Vec<Self> {
        let mut modules = std::collections::BTreeMap::new();
        for declared in declaration.modules.iter().flatten() {
            modules.insert(&declared.module, Self { declared: declared.clone(), resources: &[] });
        }
        for resources in declaration.resources.chunk_by(|a, b| a.module == b.module) {
            let name = &resources[0].module;
            let declared = DeclaredModule { module: name.clone(), ..Default::default() };
            modules.entry(name).or_insert(Self { declared, resources }).resources = resources;
        }
        modules.into_values().collect()
    }

    pub(super) fn name(&self) -> &str {
        &self.declared.module
    }

    pub(super) fn containers(&self) -> impl Iterator<Item = &'a Container<RunsAs>> + use<'a> {
        self.resources.iter().filter_map(|resource| match &resource.item {
            Item::Container(container) => Some(&**container),
            _ => None,
        })
    }

    pub(super) fn directories(&self) -> impl Iterator<Item = &'a OwnDirectory> + use<'a> {
        self.resources.iter().filter_map(|resource| match &resource.item {
            Item::Directory(directory) => Some(directory),
            _ => None,
        })
    }

    /// The host's paths that its containers mount as volumes.
    pub(super) fn mounted(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let volumes = self.containers().flat_map(|container| &container.volumes);
        volumes.filter_map(|volume| Volume::parse(volume)?.host_path())
    }

    /// The path of each secret that `container` uses, with its path in there.
    pub(super) fn secrets_of(
        &self,
        container: &Container<RunsAs>,
    ) -> impl Iterator<Item = (&str, String)> {
        container.extras.secrets.iter().filter_map(|own| {
            Some((&*self.declared.secrets.get(&own.source)?.file, own.path_in_container()))
        })
    }

    /// A container whose end another waits for must not be started again.
    pub(super) fn restart_policy<'c>(&self, container: &'c Container<RunsAs>) -> &'c str {
        let mut waits =
            self.containers().filter_map(|own| own.extras.depends_on.get(&container.id));
        let is_awaited = waits.any(|wait| {
            wait.get("condition").is_some_and(|own| own == "service_completed_successfully")
        });
        let given = container.extras.passed_on.get("restart").and_then(|policy| policy.as_str());
        given.unwrap_or(if is_awaited { "no" } else { "unless-stopped" })
    }

    /// What it would be once started, but for what only the host can tell.
    pub(super) fn deployment(&self) -> Deployment {
        let member = |container: &Container<RunsAs>| Member {
            id: container.id.clone(),
            services: container.extras.services.clone(),
            may_finish: !matches!(self.restart_policy(container), "always" | "unless-stopped"),
            was_created: false,
        };
        let containers = self.containers().map(member).collect();
        Deployment { revision: self.declared.revision, containers, ..Deployment::default() }
    }
}

#[cfg(test)]
impl<'a> From<&'a Declaration> for Module<'a> {
    fn from(declaration: &'a Declaration) -> Self {
        Self::all(declaration).remove(0)
    }
}
