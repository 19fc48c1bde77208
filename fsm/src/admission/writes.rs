//! The writes that change initializers, and the objects that they hold.

use muster_proto::check::Check;
use muster_proto::limits::FAILURE_BYTES;

use crate::node::Caller;
use crate::operation::prelude::*;
use crate::{Subject, Verb};

impl Operation for PutInitializerRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        let name = self.initializer.as_ref().map_or("", |initializer| &initializer.name);
        Properties {
            owner: Owner::Local,
            audit: Audit::Subject(name),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Write, Subject::Operator))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        Check::check(self, problems);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.initializers.put(self.initializer.unwrap_or_default(), step)?;
        Ok(step.written())
    }
}

impl Operation for DeleteInitializerRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Subject(&self.name),
            cost: Cost::ByState,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Write, Subject::Operator))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("Name", &self.name);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.delete_initializer(&self.name, step)?;
        Ok(step.written())
    }
}

impl Operation for CompleteRequest {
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
        rights.require(state.may_complete(self, rights))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("Name", &self.initializer);
        if ObjectKind::try_from(self.kind).is_err() {
            problems.invalid("Kind", "must be service or module");
        }
        problems.required("ID", &self.id);
        problems.plain_text("Failure", &self.failure, FAILURE_BYTES);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.complete(&self, step)?;
        Ok(step.written())
    }
}

impl Operation for ExemptNodeRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Subject(&self.id),
            cost: Cost::ByState,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Write, Subject::Operator))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("ID", &self.id);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        let mut stored = state.nodes.find(&self.id)?;
        if context.caller != Caller::NotANode {
            let message = "only an operator may exempt a node, or end that";
            return Err(Reason::Denied.because(message).into());
        }
        stored.edit().exempt = self.enable;
        state.store_node(stored, EventKind::NodeRegistration, step);
        if self.enable {
            let holds: Vec<_> = state.holds.of_node(&self.id).cloned().collect();
            for hold in holds {
                state.remove_from_pending(hold, |_| true, step);
            }
        }
        Ok(step.written())
    }
}
