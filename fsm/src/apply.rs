//! The one way in which the state changes.

use muster_proto::v1::{Reason, WriteResponse};
use muster_proto::{Error, Version};
use prost::Message;

use crate::admission::Creator;
use crate::log::command::Action;
use crate::log::write::Request;
use crate::log::{Command, Outcome, RaiseVersion, SecondaryRecord, Stamp, outcome};
use crate::node::Caller;
use crate::region::Secondary;
use crate::step::{Effects, Step};
use crate::{Rights, State, Topic, Unreadable};

/// What a write is performed with, beside its request.
struct Circumstances {
    caller: Caller,
    rights: Rights,
    stamp: Stamp,
    unix_ms: u64,
}

impl State {
    /// Applies a command, adds to `effects`, and returns its encoded [`Outcome`]. `supported`
    /// decides only whether to stop, never what a command does.
    pub fn apply(
        &mut self,
        mut command: Command,
        supported: &Version,
        effects: &mut Effects,
    ) -> Result<Vec<u8>, Unreadable> {
        let mut step = Step::after(self.index, effects);
        self.clock_ms = self.clock_ms.max(command.clock_ms);
        let (generates_secret, mut outcome) = (command.generates_secret(), None);
        match command.action.take().ok_or_else(Unreadable::command)? {
            Action::Write(write) => {
                let request = write.request.ok_or_else(Unreadable::command)?;
                outcome = Some(self.write(request, command, generates_secret, &mut step));
            }
            Action::Expiry(expiry) => self.expire(&expiry, &mut step),
            Action::Timeouts(timeouts) => self.time_out(timeouts.room, &mut step),
            Action::Replicate(replicate) => self.replicate(replicate, &mut step)?,
            Action::RaiseVersion(raise) => self.raise_version(raise, supported)?,
        }
        self.index = step.index();
        if !step.shared.is_empty() && self.secondary.is_none() {
            step.wake(Topic::Shared);
            step.shared
                .into_iter()
                .for_each(|(kind, key)| self.journal.note(self.index, kind, key));
        }
        let written =
            || Outcome::from(Ok(outcome::Result::Written(WriteResponse { index: self.index })));
        Ok(outcome.unwrap_or_else(|| written().encode_to_vec()))
    }

    fn raise_version(
        &mut self,
        raise: RaiseVersion,
        supported: &Version,
    ) -> Result<(), Unreadable> {
        let version = raise.version.parse().map_err(|_| Unreadable::command())?;
        Unreadable::check_version(&version, supported)?;
        if !self.is_founded() {
            self.awaits_restore = raise.await_restore;
            let primary = Some(raise.primary_region).filter(|name| !name.is_empty());
            self.secondary = primary.map(|primary_region| {
                Secondary::new(SecondaryRecord { primary_region, ..Default::default() })
            });
        }
        self.version = version.max(self.version.clone());
        self.receipts.follow_version(&self.version);
        Ok(())
    }

    fn write(
        &mut self,
        request: Request,
        command: Command,
        generates_secret: bool,
        step: &mut Step,
    ) -> Vec<u8> {
        self.receipts.expire(self.clock_ms);
        self.drop_abandoned_restore();
        if let Some(ticket) = &command.ticket
            && let Some(settled) = self.receipts.settle(ticket, generates_secret)
        {
            if matches!(request, Request::Restore(_)) {
                self.staging = None;
            }
            return settled;
        }
        let warrant = command.warrant.as_ref();
        let circumstances = Circumstances {
            caller: self.nodes.caller(&command.credential_hash),
            rights: warrant.map_or(Rights::UNCHECKED, |warrant| {
                self.rights_by_hash(&command.credential_hash, warrant)
            }),
            stamp: command.stamp.unwrap_or_default(),
            unix_ms: warrant.map_or(command.unix_ms, |warrant| warrant.unix_ms),
        };
        let is_module = matches!(request, Request::PutModule(_));
        let result = self
            .check_owns(&request)
            .and_then(|()| self.authorize_request(&request, &circumstances.rights, warrant))
            .and_then(|()| self.perform(request, circumstances, step));
        // What invites a retry must not answer it. That of a claim is to reach the primary again,
        // which has its first outcome.
        let is_final = match &result {
            Ok(done) => !(is_module && matches!(done, outcome::Result::NeedsNumber(_))),
            Err(error) => error.reason() != Reason::NotApplied,
        };
        let outcome = Outcome::from(result).encode_to_vec();
        if let Some(ticket) = command.ticket.as_ref().filter(|_| is_final) {
            self.receipts.record(ticket, self.clock_ms, &outcome);
        }
        outcome
    }

    fn perform(
        &mut self,
        request: Request,
        Circumstances { ref caller, rights, stamp, unix_ms }: Circumstances,
        step: &mut Step,
    ) -> Result<outcome::Result, Error> {
        use Request::*;
        use outcome::Result as Done;
        // A restore may need a token.
        if self.awaits_restore && !matches!(request, Restore(_) | Bootstrap(_)) {
            let message =
                "the cluster was formed with --await-restore; run `muster snapshot restore` first";
            return Err(Reason::NotApplied.because(message));
        }
        let creator = &Creator { rights: &rights, unix_ms };
        Ok(match request {
            RegisterInstances(r) => {
                Done::Registered(self.register_instances(r, caller, creator, step)?)
            }
            DeleteInstance(r) => written(self.delete_instance(&r, caller, step), step)?,
            PutNamespace(r) => {
                self.namespaces.put(r, step);
                written(Ok(()), step)?
            }
            DeleteNamespace(r) => written(self.delete_namespace(&r.name, step), step)?,

            RegisterNode(r) => Done::Node(self.register_node(r, stamp, caller, step)?),
            Heartbeat(r) => Done::Heard(self.heartbeat(&r, caller, step)?),
            DrainNode(r) => written(self.drain_node(r, caller, step), step)?,
            DeleteNode(r) => written(self.delete_node(&r.id, caller, step), step)?,

            EnsureIdentity(r) if let Some(needed) = self.needs_number(&r) => needed,
            EnsureIdentity(r) => Done::Identity(self.identities.ensure(r, step)?),
            RetireIdentity(r) => written(self.identities.retire(&r.name, step), step)?,
            ImportIdentities(r) => Done::Imported(self.identities.import(r, step)),
            PutPool(r) => Done::Pool(self.identities.put_pool(r, step)?),
            ResumePool(r) => Done::Pool(self.identities.resume_pool(&r, step)?),

            Bootstrap(_) => Done::Token(self.bootstrap(stamp, unix_ms, step)?),
            PutToken(r) => Done::Token(self.put_token(r, stamp, unix_ms, step)?),
            DeleteToken(r) => written(self.access.delete_token(&r.accessor_id, step), step)?,
            PutPolicy(r) => Done::Policy(self.access.put_policy(r, stamp, step)?),
            DeletePolicy(r) => written(self.access.delete_policy(&r.name, step), step)?,
            PutRole(r) => Done::Role(self.access.put_role(r, stamp, step)?),
            DeleteRole(r) => written(self.access.delete_role(&r.id, step), step)?,

            PutModule(r) => self.put_module(r, creator, step)?,
            DeleteModule(r) => written(self.delete_module(&r.name, step), step)?,
            AssignModule(r) => Done::Revision(self.assign_module(r, step)?),
            UnassignModule(r) => written(self.hosts.unassign(r, step), step)?,
            AnswerFolder(r) => written(self.answer_folder(r, step), step)?,

            PutInitializer(r) => {
                written(self.initializers.put(r.initializer.unwrap_or_default(), step), step)?
            }
            DeleteInitializer(r) => written(self.delete_initializer(&r.name, step), step)?,
            Complete(r) => written(self.complete(&r, step), step)?,
            ExemptNode(r) => written(self.exempt_node(&r, caller, step), step)?,

            Restore(r) => Done::Restored(self.restore(r, &rights, step)?),
        })
    }
}

/// The answer to a write that returns only its index.
fn written(result: Result<(), Error>, step: &Step) -> Result<outcome::Result, Error> {
    result.map(|()| outcome::Result::Written(WriteResponse { index: step.index() }))
}
