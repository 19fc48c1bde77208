//! Modules: storing them, assigning them, and answering for the folders that they use.

use muster_proto::v1::modules_client::ModulesClient;
use muster_proto::v1::*;

use crate::writes::send;
use crate::{Client, Error};

/// A module to store.
#[derive(Debug, Clone)]
pub struct ModuleSpec(PutModuleRequest);

impl ModuleSpec {
    /// With its manifest in JSON.
    pub fn new(name: impl Into<String>, manifest: impl Into<String>) -> Self {
        Self(PutModuleRequest {
            name: name.into(),
            manifest: manifest.into(),
            ..Default::default()
        })
    }

    /// As [`Registration::initializers`](crate::Registration::initializers).
    #[must_use]
    pub fn initializers(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(PutModuleRequest { initializers: Some(Initializers::of(names)), ..self.0 })
    }

    /// Has the cluster answer as if it stored the module, and change nothing. This needs cluster
    /// version 0.2.0.
    #[must_use]
    pub fn dry_run(self) -> Self {
        Self(PutModuleRequest { dry_run: true, ..self.0 })
    }
}

/// A module to put on a node.
#[derive(Debug, Clone)]
pub struct AssignmentSpec(AssignModuleRequest);

impl AssignmentSpec {
    /// It follows the module's newest revision, and keeps any settings that it has.
    pub fn new(node_id: impl Into<String>, module: impl Into<String>) -> Self {
        Self(AssignModuleRequest {
            node_id: node_id.into(),
            module: module.into(),
            ..Default::default()
        })
    }

    /// Holds the node at this revision. 0 follows the newest.
    #[must_use]
    pub fn revision(self, revision: u64) -> Self {
        Self(AssignModuleRequest { revision, ..self.0 })
    }

    /// Replaces its settings with this JSON document.
    #[must_use]
    pub fn settings(self, json: impl Into<String>) -> Self {
        Self(AssignModuleRequest { settings: Some(json.into()), ..self.0 })
    }
}

impl Client {
    /// Stores a manifest as the module's next revision.
    ///
    /// ```no_run
    /// use muster_client::{AssignmentSpec, ModuleSpec};
    ///
    /// # async fn example(client: muster_client::Client, node_id: &str) -> Result<(), muster_client::Error> {
    /// let manifest = r#"{"resources": [
    ///     {"id": "app", "type": "container", "image": "films:1", "identity": {"user": "run"}}]}"#;
    /// client.put_module(ModuleSpec::new("films", manifest)).await?;
    /// client.assign_module(AssignmentSpec::new(node_id, "films")).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn put_module(&self, module: ModuleSpec) -> Result<RevisionResponse, Error> {
        send!(self, ModulesClient::put_module, module.0)
    }

    /// Deletes a module that is assigned to no node. Its identity stays.
    pub async fn delete_module(&self, name: &str) -> Result<u64, Error> {
        Ok(send!(self, ModulesClient::delete_module, DeleteModuleRequest { name: name.into() })?
            .index)
    }

    /// Adds a module to a node's declaration, or changes its revision or settings there.
    pub async fn assign_module(
        &self,
        assignment: AssignmentSpec,
    ) -> Result<RevisionResponse, Error> {
        send!(self, ModulesClient::assign_module, assignment.0)
    }

    /// Takes a module out of a node's declaration. Its data stays on the host.
    pub async fn unassign_module(&self, node_id: &str, module: &str) -> Result<u64, Error> {
        let request = UnassignModuleRequest { node_id: node_id.into(), module: module.into() };
        Ok(send!(self, ModulesClient::unassign_module, request)?.index)
    }

    /// Has the node make the module's containers anew, so that they read their files again.
    pub async fn restart_module(&self, node_id: &str, module: &str) -> Result<u64, Error> {
        let request = RestartModuleRequest { node_id: node_id.into(), module: module.into() };
        Ok(send!(self, ModulesClient::restart_module, request)?.index)
    }

    /// Says what has become of a node's modules, as its agent does. This needs the node's secret.
    pub async fn report_modules(
        &self,
        node_id: &str,
        reports: impl IntoIterator<Item = ModuleReport>,
    ) -> Result<u64, Error> {
        let request = ReportModulesRequest {
            node_id: node_id.into(),
            reports: reports.into_iter().collect(),
        };
        Ok(send!(self, ModulesClient::report_modules, request)?.index)
    }

    /// Lets the node's agent give its modules their rights on a shared folder.
    pub async fn take_folder(&self, node_id: &str, path: &str) -> Result<u64, Error> {
        self.answer_folder(node_id, path, true).await
    }

    /// Has the node's agent leave a shared folder alone, and take back any rights that it gave.
    pub async fn decline_folder(&self, node_id: &str, path: &str) -> Result<u64, Error> {
        self.answer_folder(node_id, path, false).await
    }

    async fn answer_folder(&self, node_id: &str, path: &str, taken: bool) -> Result<u64, Error> {
        let request = AnswerFolderRequest { node_id: node_id.into(), path: path.into(), taken };
        Ok(send!(self, ModulesClient::answer_folder, request)?.index)
    }
}
