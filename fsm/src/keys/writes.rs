//! The writes that change keys and sessions.

use muster_proto::check::Check;
use muster_proto::limits::{KEY_BYTES, NAME_BYTES, OPERATIONS_PER_TRANSACTION};
use muster_proto::{Quoted, message};

use crate::log::GeneratedFields;
use crate::operation::prelude::*;
use crate::{Subject, Verb};

impl State {
    /// "Not found" goes to whoever may write some session, since an id cannot be guessed.
    fn may_write_session(&self, id: &str, rights: &Rights) -> bool {
        match self.sessions.get(id) {
            Some(session) => rights.may(Verb::Write, Subject::Session(&session.node)),
            None => rights.may_some_session(Verb::Write),
        }
    }
}

impl Operation for TransactRequest {
    const SINCE: Version = VERSION_0_2;

    fn properties(&self) -> Properties<'_> {
        let verbs = || self.operations.iter().map(KeyOperation::verb);
        Properties {
            owner: Owner::Local,
            audit: Audit::Skip,
            cost: if verbs().any(KeyVerb::takes_prefix) { Cost::ByState } else { Cost::ByRequest },
            renews: if verbs().any(KeyVerb::is_write) {
                Renews::Nothing
            } else {
                Renews::OnlyReads
            },
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        let is_allowed = |operation: &KeyOperation| {
            let may = |verb| rights.may(verb, Subject::Key(&operation.key));
            match operation.verb() {
                KeyVerb::GetTree => true,
                KeyVerb::DeleteTree => rights.may_every_key(Verb::Delete, &operation.key),
                KeyVerb::Delete | KeyVerb::DeleteCas => may(Verb::Delete),
                KeyVerb::Wait => {
                    may(Verb::Write) && state.may_write_session(&operation.session, rights)
                }
                verb => may(if verb.is_write() { Verb::Write } else { Verb::Read }),
            }
        };
        // Each decision may read every rule, so `check` is left to refuse a request that has too many.
        let is_too_long = self.operations.len() > OPERATIONS_PER_TRANSACTION;
        rights.require(rights.manages() || is_too_long || self.operations.iter().all(is_allowed))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        Check::check(self, problems);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.transact(self.operations, &context.rights, step)?)
    }
}

impl Operation for CreateSessionRequest {
    const SINCE: Version = VERSION_0_2;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Skip,
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        let node = self.session.as_ref().map_or("", |session| &session.node);
        rights.require(rights.may(Verb::Write, Subject::Session(node)))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        if let Some(session) = &self.session {
            Check::check(session, problems);
        }
    }

    fn generate(&mut self, generator: &Generator) -> Generated {
        Generated::fields(GeneratedFields { id: generator.uuid(), ..Default::default() })
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        let mut session = self.session.unwrap_or_default();
        session.id = context.generated.id;
        let session = Some(Session::clone(&*state.create_session(session, step)?));
        Ok(message!(SessionResponse { index: step.index(), session }))
    }
}

impl Operation for RenewSessionRequest {
    const SINCE: Version = VERSION_0_2;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Skip,
            cost: Cost::ByRequest,
            renews: Renews::Session(&self.id),
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(state.may_write_session(&self.id, rights))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("ID", &self.id);
        problems.plain_text("ID", &self.id, NAME_BYTES);
        if self.key.len() > KEY_BYTES {
            problems.plain_text("Key", &self.key, KEY_BYTES);
        }
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        let ended = || format!("session {} has ended, or never began", Quoted(&self.id));
        let session =
            state.sessions.get(&self.id).ok_or_else(|| Reason::NotFound.because(ended()))?;
        let held = state.keys.get(&self.key).filter(|entry| entry.session == self.id);
        if !self.key.is_empty() && held.is_none() && session.waits_for != self.key {
            let message = format!("the session has lost key {}", Quoted(&self.key));
            return Err(Reason::Conflict.because(message).into());
        }
        let fence = held.map_or(0, |entry| entry.fence);
        Ok(message!(SessionResponse { index: step.index(), session: Some(session.clone()), fence }))
    }
}

impl Operation for DestroySessionRequest {
    const SINCE: Version = VERSION_0_2;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Skip,
            // A session holds a bounded number of keys.
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(state.may_write_session(&self.id, rights))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("ID", &self.id);
        problems.plain_text("ID", &self.id, NAME_BYTES);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        if let Some(session) = state.sessions.remove(&self.id, step) {
            let skips_delay = |key: &str| {
                self.skips_lock_delay && context.rights.may(Verb::Write, Subject::Key(key))
            };
            state.free_keys_of(&session, skips_delay, step);
        }
        Ok(step.written())
    }
}
