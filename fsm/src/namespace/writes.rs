//! The writes that change namespaces.

use muster_proto::limits::NAME_BYTES;

use crate::operation::prelude::*;

impl Operation for PutNamespaceRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Primary,
            audit: Audit::Subject(&self.name),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.manages())
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.label("Name", &self.name, NAME_BYTES);
        problems.description(&self.description);
        problems.row_size("the namespace", self);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.namespaces.put(self, step);
        Ok(step.written())
    }
}

impl Operation for DeleteNamespaceRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Primary,
            audit: Audit::Subject(&self.name),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.manages())
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("Name", &self.name);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.delete_namespace(&self.name, step)?;
        Ok(step.written())
    }
}
