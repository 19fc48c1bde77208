//! Who may make each write. The match is exhaustive, so a new write does not compile without its rule.

use muster_proto::v1::{
    AssignModuleRequest, DeleteInstanceRequest, DeleteTokenRequest, Instance, PutTokenRequest,
    Reason, UnassignModuleRequest,
};
use muster_proto::{Error, namespace_or_default};

use super::Subject::{Identity, Module, Nodes, Operator, Service};
use super::Verb::{Delete, Read, Register, Write};
use super::{Rights, commands};
use crate::State;
use crate::admission::Key;
use crate::log::write::Request;
use crate::log::{self, Warrant};

pub(super) fn disabled() -> Error {
    Reason::Invalid.because("ACL support disabled")
}

impl State {
    /// What `apply` would say first, for a leader to keep what is refused out of the log.
    pub fn authorize(
        &self,
        write: &log::Write,
        rights: &Rights,
        warrant: Option<&Warrant>,
    ) -> Result<(), Error> {
        write
            .request
            .as_ref()
            .map_or(Ok(()), |request| self.authorize_request(request, rights, warrant))
    }

    pub(crate) fn authorize_request(
        &self,
        request: &Request,
        rights: &Rights,
        warrant: Option<&Warrant>,
    ) -> Result<(), Error> {
        let is_own = |id: &str| rights.node() == Some(id);
        let is_allowed = match request {
            Request::RegisterInstances(request) => {
                rights.manages()
                    || rights.is_valid()
                        && request.instances.iter().all(|row| self.may_store(row, rights))
            }
            Request::DeleteInstance(request) => {
                rights.manages() || self.may_delete(request, rights)
            }
            Request::RegisterNode(request) => {
                rights.may(Register, Nodes)
                    || is_own(&request.id)
                        && !self.nodes.is_anothers_name(&request.name, &request.id)
            }
            Request::Heartbeat(request) => rights.manages() || is_own(&request.id),
            Request::DeleteNode(request) => rights.may(Write, Nodes) || is_own(&request.id),
            Request::DrainNode(_) => rights.may(Write, Nodes),
            // Forcing may give out a number that a lost cluster had issued.
            Request::EnsureIdentity(request) => {
                rights.may(Write, Identity(&request.name))
                    && (!request.force || rights.may(Write, Operator))
            }
            Request::RetireIdentity(request) => rights.may(Write, Identity(&request.name)),
            Request::PutModule(request) => {
                rights.may(Write, Module(&request.name)) && self.may_admit_module(request, rights)
            }
            Request::DeleteModule(request) => {
                rights.may(Delete, Module(&request.name))
                    && self.may_alter(&Key::module(&request.name), rights)
            }
            Request::Complete(request) => self.may_complete(request, rights),
            Request::AssignModule(AssignModuleRequest { module, .. })
            | Request::UnassignModule(UnassignModuleRequest { module, .. }) => {
                rights.may(Write, Module(module)) && rights.may(Write, Nodes)
            }
            Request::PutPool(_)
            | Request::ResumePool(_)
            | Request::ImportIdentities(_)
            | Request::AnswerFolder(_)
            | Request::PutInitializer(_)
            | Request::DeleteInitializer(_)
            | Request::ExemptNode(_) => rights.may(Write, Operator),
            Request::PutNamespace(_) | Request::DeleteNamespace(_) | Request::Restore(_) => {
                rights.manages()
            }
            Request::Bootstrap(_) => return self.check_bootstrap(warrant.ok_or_else(disabled)?),
            Request::PutToken(_)
            | Request::DeleteToken(_)
            | Request::PutPolicy(_)
            | Request::DeletePolicy(_)
            | Request::PutRole(_)
            | Request::DeleteRole(_) => {
                warrant.ok_or_else(disabled)?;
                rights.manages()
            }
        };
        match request {
            _ if !is_allowed => Err(rights.denial()),
            // Refused here, a secret that was given for an accessor stays out of the log.
            Request::DeleteToken(DeleteTokenRequest { accessor_id })
            | Request::PutToken(PutTokenRequest { accessor_id, .. })
                if !accessor_id.is_empty() && !self.access.tokens.contains_key(accessor_id) =>
            {
                Err(commands::not_found("token"))
            }
            _ => Ok(()),
        }
    }

    fn check_bootstrap(&self, warrant: &Warrant) -> Result<(), Error> {
        match self.access.bootstrap_index {
            index if index == 0 || index == warrant.bootstrap_reset_index => Ok(()),
            index => Err(Reason::Invalid
                .because(format!("ACL bootstrap already done (reset index: {index})"))),
        }
    }

    /// The row that it replaces counts too, or any service could be taken over by its ID.
    fn may_store(&self, row: &Instance, rights: &Rights) -> bool {
        let namespace = namespace_or_default(&row.namespace);
        let stored = self.instance(namespace, &row.id);
        let may_write = |row: &Instance| match rights.node() {
            Some(id) => row.node_id == id,
            None => {
                row.node_id.is_empty() && rights.may(Write, Service(namespace, &row.service_name))
            }
        };
        may_write(row)
            && stored.as_ref().is_none_or(may_write)
            && self.may_admit_instance(row, stored.as_ref(), rights)
    }

    fn may_delete(&self, request: &DeleteInstanceRequest, rights: &Rights) -> bool {
        let namespace = namespace_or_default(&request.namespace);
        let deletes_by_node = rights.may(Write, Nodes);
        match self.instance(namespace, &request.id) {
            Some(row) => {
                let is_by_node = !row.node_id.is_empty()
                    && (deletes_by_node || rights.node() == Some(&row.node_id));
                is_by_node
                    || rights.may(Delete, Service(namespace, &row.service_name))
                        && self.may_alter(&Key::instance(namespace, &row.id), rights)
            }
            // "Not found" goes only to one who could have found that out anyway.
            None => {
                let deletes_some = deletes_by_node
                    || rights.node().is_some()
                    || rights.may_some_service(Delete, namespace);
                rights.may_every_service(Delete, namespace)
                    || deletes_some && rights.may_every_service(Read, namespace)
            }
        }
    }
}
