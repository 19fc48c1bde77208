//! The writes that change nodes.

use muster_proto::Quoted;
use muster_proto::check::Check;
use muster_proto::limits::{DESCRIPTION_BYTES, NAME_BYTES};

use super::Caller;
use crate::operation::prelude::*;
use crate::{Subject, Verb};

impl Operation for RegisterNodeRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Skip,
            // A change to a node rewrites or deletes each of its instances.
            cost: Cost::ByState,
            renews: Renews::RegisteredNode,
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        let is_itself =
            rights.is_node(&self.id) && !state.nodes.is_anothers_name(&self.name, &self.id);
        rights.require(is_itself || rights.may(Verb::Register, Subject::Nodes))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        Check::check(self, problems);
    }

    fn generate(&mut self, generator: &Generator) -> Generated {
        let (mut fields, secret) = generator.id_and_secret(&mut self.secret);
        fields.datacenter = generator.origin.datacenter.to_owned();
        Generated { fields: Some(fields), secret }
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.register_node(self, context.generated, &context.caller, step)?)
    }
}

impl Operation for HeartbeatRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Skip,
            // A change to a node rewrites or deletes each of its instances.
            cost: Cost::ByState,
            renews: Renews::Heartbeat(&self.id),
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.manages() || rights.is_node(&self.id))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("ID", &self.id);
        problems.plain_text("Session", &self.session, NAME_BYTES);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        let stored = state.nodes.find(&self.id)?;
        if !context.caller.is_node(&self.id) {
            let message = format!("a heartbeat of node {} needs its secret", Quoted(&self.id));
            return Err(Reason::Denied.because(message).into());
        }
        stored.check_session(&self.session)?;
        let ready = stored.with_status(NodeStatus::Ready, state.clock_ms);
        state.store_node(ready, EventKind::NodeRegistration, step);
        let index = state.index_of_node_and_instances(&self.id);
        Ok(HeartbeatResponse { index, ..Default::default() })
    }
}

impl Operation for DrainNodeRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Subject(&self.id),
            // A change to a node rewrites or deletes each of its instances.
            cost: Cost::ByState,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Write, Subject::Nodes))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("ID", &self.id);
        problems.plain_text("Reason", &self.reason, DESCRIPTION_BYTES);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        let mut stored = state.nodes.find(&self.id)?;
        if context.caller != Caller::NotANode {
            let message = "only an operator may drain a node, or end its drain";
            return Err(Reason::Denied.because(message).into());
        }
        stored.edit().drained = self.enable;
        stored.edit().drain_reason = if self.enable { self.reason } else { String::new() };
        state.store_node(stored, EventKind::NodeDrain, step);
        Ok(step.written())
    }
}

impl Operation for DeleteNodeRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Subject(&self.id),
            // A change to a node rewrites or deletes each of its instances.
            cost: Cost::ByState,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.is_node(&self.id) || rights.may(Verb::Write, Subject::Nodes))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("ID", &self.id);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        state.nodes.find(&self.id)?;
        context.caller.check_may_delete(&self.id)?;
        state.remove_node(&self.id, step);
        Ok(step.written())
    }
}
