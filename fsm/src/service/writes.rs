//! The writes that change instances.

use muster_proto::check::Check;
use muster_proto::limits::{DESCRIPTION_BYTES, INSTANCES_PER_REQUEST, NAME_BYTES};
use muster_proto::namespace_or_default;

use crate::admission::Key;
use crate::operation::prelude::*;
use crate::{Subject, Verb};

impl Operation for RegisterInstancesRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        let has_ttl = self.instances.iter().any(|row| row.ttl_ms > 0);
        let renews = if has_ttl { Renews::Instances(&self.instances) } else { Renews::Nothing };
        Properties { owner: Owner::Local, audit: Audit::Skip, cost: Cost::ByRequest, renews }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        let may_store_all = || self.instances.iter().all(|row| state.may_store(row, rights));
        rights.require(rights.manages() || (rights.is_valid() && may_store_all()))
    }

    fn check(&self, state: &State, problems: &mut Problems) {
        Check::check(self, problems);
        // `apply` would refuse an unknown namespace next, so listing it now saves the caller a round.
        if !problems.is_empty() && self.instances.len() <= INSTANCES_PER_REQUEST {
            state.check_namespaces(self, problems);
        }
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.register_instances(self, &context, step)?)
    }
}

impl Operation for DeleteInstanceRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Skip,
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.manages() || state.may_delete(&self.namespace, &self.id, rights))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("ID", &self.id);
        problems.label("namespace", namespace_or_default(&self.namespace), NAME_BYTES);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        state.delete_instance(&self, &context.caller, step)?;
        Ok(step.written())
    }
}

impl Operation for DrainInstanceRequest {
    const SINCE: Version = VERSION_0_2;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Subject(&self.id),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        let may_take_out =
            || rights.node().is_none() && state.may_delete(&self.namespace, &self.id, rights);
        rights.require(rights.manages() || may_take_out())
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("ID", &self.id);
        problems.label("namespace", namespace_or_default(&self.namespace), NAME_BYTES);
        problems.plain_text("Reason", &self.reason, DESCRIPTION_BYTES);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        state.drain_instance(self, &context.caller, step)?;
        Ok(step.written())
    }
}

impl State {
    /// The row that it replaces counts too, or any service could be taken over by its ID.
    fn may_store(&self, row: &Instance, rights: &Rights) -> bool {
        let namespace = namespace_or_default(&row.namespace);
        let stored = self.instance(namespace, &row.id);
        let may_write = |row: &Instance| match rights.node() {
            Some(id) => row.node_id == id,
            None => {
                row.node_id.is_empty()
                    && rights.may(Verb::Write, Subject::Service(namespace, &row.service_name))
            }
        };
        may_write(row)
            && stored.as_ref().is_none_or(may_write)
            && self.may_admit_instance(row, stored.as_ref(), rights)
    }

    pub(crate) fn may_delete(&self, namespace: &str, id: &str, rights: &Rights) -> bool {
        let namespace = namespace_or_default(namespace);
        let deletes_by_node = rights.may(Verb::Write, Subject::Nodes);
        match self.instance(namespace, id) {
            Some(row) => {
                let is_by_node = !row.node_id.is_empty()
                    && (deletes_by_node || rights.node() == Some(&row.node_id));
                is_by_node
                    || rights.may(Verb::Delete, Subject::Service(namespace, &row.service_name))
                        && self.may_alter(&Key::instance(namespace, &row.id), rights)
            }
            // "Not found" goes only to one who could have found that out anyway.
            None => {
                let deletes_some = deletes_by_node
                    || rights.node().is_some()
                    || rights.may_some_service(Verb::Delete, namespace);
                rights.may_every_service(Verb::Delete, namespace)
                    || deletes_some && rights.may_every_service(Verb::Read, namespace)
            }
        }
    }
}
