//! The operations of a transaction. Each checks first and mutates after.

use muster_proto::limits::{KEY_BYTES, LOCKS_PER_SESSION, RESULT_BYTES};
use muster_proto::v1::failed_operation::Cause;
use muster_proto::v1::{
    FailedOperation, KeyOperation, KeyValue, KeyVerb, Reason, TransactResponse,
};
use muster_proto::{Error, message};

use super::table::bytes_of;
use crate::step::Step;
use crate::{Rights, State, Subject, Verb};

/// What a result counts as, beside its key and its value.
const RESULT_OVERHEAD_BYTES: usize = 64;
/// Larger results must leave half of the table of outcomes to other writes. No lone write's result is larger.
const SMALL_RESULT_BYTES: usize = RESULT_OVERHEAD_BYTES + KEY_BYTES;

enum Stop {
    /// A condition does not hold. That is an answer, and the other operations are still tried.
    Failed(Cause),
    Refused(Error),
}

impl From<Cause> for Stop {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

struct Transaction<'a> {
    state: &'a mut State,
    rights: &'a Rights,
    results: Vec<KeyValue>,
    /// Of all that was read, whether or not the caller may see it.
    read_bytes: usize,
    granted: Vec<String>,
    /// These pass on only at the end, so that a holder can release a key and then delete it.
    freed: Vec<String>,
}

impl State {
    pub(super) fn transact(
        &mut self,
        operations: Vec<KeyOperation>,
        rights: &Rights,
        step: &mut Step,
    ) -> Result<TransactResponse, Error> {
        // A copy makes the next change copy its path, and a lone operation has nothing to undo.
        let before = (operations.len() > 1).then(|| (self.keys.clone(), self.sessions.clone()));
        let mut result = Ok(TransactResponse::default());
        let is_kept = step.tentatively(|step| {
            let transaction = Transaction {
                state: self,
                rights,
                results: Vec::new(),
                read_bytes: 0,
                granted: Vec::new(),
                freed: Vec::new(),
            };
            result = transaction.run(operations, step);
            result.as_ref().is_ok_and(|response| response.failures.is_empty())
        });
        if let Some(before) = before.filter(|_| !is_kept) {
            (self.keys, self.sessions) = before;
        }
        let mut response = result?;
        response.index = step.index();
        Ok(response)
    }
}

impl Transaction<'_> {
    fn run(
        mut self,
        operations: Vec<KeyOperation>,
        step: &mut Step,
    ) -> Result<TransactResponse, Error> {
        let mut failures = Vec::new();
        for (position, operation) in (0..).zip(&operations) {
            match self.perform(operation, step) {
                Ok(()) => {}
                Err(Stop::Refused(error)) => return Err(error),
                Err(Stop::Failed(cause)) => {
                    let key = operation.key.clone();
                    failures.push(message!(FailedOperation { position, key, cause: cause.into() }));
                }
            }
        }
        if !failures.is_empty() {
            return Ok(message!(TransactResponse { failures }));
        }
        let is_write = operations.iter().any(|operation| operation.verb().is_write());
        if self.read_bytes > SMALL_RESULT_BYTES && is_write && self.state.outcomes.is_half_full() {
            let message = "too many recent writes with large results are remembered; slow down";
            return Err(Reason::NotApplied.because(message));
        }
        for key in &self.freed {
            self.state.pass_on(key, step);
        }
        Ok(message!(TransactResponse { results: self.results }))
    }

    fn perform(&mut self, operation: &KeyOperation, step: &mut Step) -> Result<(), Stop> {
        let KeyOperation { key, index, session, .. } = operation;
        let stored = self.state.keys.get(key);
        let existing = stored.ok_or(Cause::KeyMissing);
        let at_index =
            || Some(existing?).filter(|own| own.modify_index == *index).ok_or(Cause::IndexDiffers);
        let held = || stored.filter(|own| own.session == *session).ok_or(Cause::NotHeld);
        let result = match operation.verb() {
            KeyVerb::Cas if *index == 0 && stored.is_some() => return Err(Cause::KeyExists.into()),
            KeyVerb::Set | KeyVerb::Cas => {
                if *index > 0 {
                    at_index()?;
                }
                let entry = self.written(stored, operation)?;
                self.state.keys.store(entry, step).without_value()
            }
            KeyVerb::Lock => self.lock(operation, step)?,
            KeyVerb::Unlock => {
                held()?;
                let entry = self.written(stored, operation)?;
                self.free(key, step)?;
                self.state.release(entry, step).without_value()
            }
            KeyVerb::Wait => return self.wait(key, session, step),
            KeyVerb::Get => existing?.clone(),
            KeyVerb::GetOrEmpty => self.state.entry_or_new(key),
            KeyVerb::GetTree => return Ok(self.get_tree(key)?),
            KeyVerb::CheckIndex => at_index()?.without_value(),
            KeyVerb::CheckSession => held()?.without_value(),
            KeyVerb::CheckNotExists => {
                return stored.map_or(Ok(()), |_| Err(Cause::KeyExists.into()));
            }
            KeyVerb::DeleteCas if stored.is_some() => {
                at_index()?;
                return self.delete(key, step);
            }
            KeyVerb::Delete | KeyVerb::DeleteCas => return self.delete(key, step),
            KeyVerb::DeleteTree => {
                let keys: Vec<_> =
                    self.state.keys.starting_with(key).map(|own| own.key.clone()).collect();
                return keys.iter().try_for_each(|key| self.delete(key, step));
            }
            _ => return Err(Cause::Unspecified.into()),
        };
        count_read(&mut self.read_bytes, &result)?;
        self.results.push(result);
        Ok(())
    }

    /// The key's entry with the operation's value and flags. It is not stored yet.
    fn written(
        &self,
        stored: Option<&KeyValue>,
        operation: &KeyOperation,
    ) -> Result<KeyValue, Error> {
        let new = || message!(KeyValue { key: operation.key.clone() });
        let mut entry = stored.cloned().unwrap_or_else(new);
        // The request's bytes may be a slice of a whole log entry, which they must not keep alive.
        entry.value = operation.value.to_vec().into();
        entry.flags = operation.flags;
        self.state.keys.check_room(stored, &entry)?;
        Ok(entry)
    }

    fn lock(&mut self, operation: &KeyOperation, step: &mut Step) -> Result<KeyValue, Stop> {
        let KeyOperation { key, session, .. } = operation;
        self.state.sessions.get(session).ok_or(Cause::SessionMissing)?;
        let entry = self.written(self.state.keys.get(key), operation)?;
        if entry.session == *session {
            return Ok(self.state.keys.store(entry, step).without_value());
        }
        if self.state.keys.delays.contains_key(&**key) {
            return Err(Cause::LockDelay.into());
        }
        if !entry.session.is_empty() || self.state.sessions.first_waiting_for(key).is_some() {
            return Err(Cause::HeldByAnother.into());
        }
        self.check_may_hold_more(session)?;
        self.note_grant(key)?;
        Ok(self.state.grant(entry, session, step).without_value())
    }

    fn wait(&mut self, key: &str, session: &str, step: &mut Step) -> Result<(), Stop> {
        self.state.sessions.get(session).ok_or(Cause::SessionMissing)?;
        let entry = self.state.entry_or_new(key);
        if entry.session == session {
            return Ok(());
        }
        self.state.keys.check_room(self.state.keys.get(key), &entry)?;
        self.check_may_hold_more(session)?;
        if self.state.is_free(key) && self.state.sessions.first_waiting_for(key).is_none() {
            self.note_grant(key)?;
            self.state.grant(entry, session, step);
        } else {
            self.state.sessions.set_wait(session, key, step);
        }
        Ok(())
    }

    fn delete(&mut self, key: &str, step: &mut Step) -> Result<(), Stop> {
        if self.state.keys.get(key).is_some_and(|entry| !entry.session.is_empty()) {
            self.free(key, step)?;
        }
        self.state.keys.remove(key, step);
        Ok(())
    }

    fn get_tree(&mut self, prefix: &str) -> Result<(), Error> {
        // The limit on what is read would otherwise tell which hidden keys exist.
        if !self.rights.may_some_key(Verb::Read, prefix) {
            return Ok(());
        }
        for entry in self.state.keys.starting_with(prefix) {
            count_read(&mut self.read_bytes, entry)?;
            if self.rights.may(Verb::Read, Subject::Key(&entry.key)) {
                self.results.push(entry.clone());
            }
        }
        Ok(())
    }

    fn check_may_hold_more(&self, session: &str) -> Result<(), Error> {
        if self.state.keys.held_by(session).count() < LOCKS_PER_SESSION {
            return Ok(());
        }
        Err(Reason::TooLarge.because(format!("a session holds at most {LOCKS_PER_SESSION} locks")))
    }

    fn note_grant(&mut self, key: &str) -> Result<(), Cause> {
        if self.granted.iter().any(|own| own == key) {
            return Err(Cause::GrantedTwice);
        }
        self.granted.push(key.into());
        Ok(())
    }

    /// Call this just before a held key is released or deleted.
    fn free(&mut self, key: &str, step: &Step) -> Result<(), Cause> {
        let is_granted = self.granted.iter().any(|own| own == key);
        if is_granted && self.state.sessions.first_waiting_for(key).is_some() {
            return Err(Cause::GrantedTwice);
        }
        self.freed.push(key.into());
        self.state.delay_if_asked(key, step);
        Ok(())
    }
}

/// Results are stored for retries, and pass through the leader, so they must stay small.
fn count_read(read_bytes: &mut usize, entry: &KeyValue) -> Result<(), Error> {
    *read_bytes += RESULT_OVERHEAD_BYTES + bytes_of(entry);
    if *read_bytes <= RESULT_BYTES {
        return Ok(());
    }
    Err(Reason::TooLarge.because(format!(
        "a transaction reads at most {} MiB; read the keys by their prefix instead",
        RESULT_BYTES >> 20
    )))
}
