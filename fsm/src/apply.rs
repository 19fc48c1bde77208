//! The one way in which the state changes.

use muster_proto::Version;
use muster_proto::v1::{Reason, WriteResponse};
use muster_proto::versions::VERSION_0_2;
use prost::Message;

use crate::log::command::Action;
use crate::log::write::Request;
use crate::log::{Command, Outcome, RaiseVersion, SecondaryRecord, outcome};
use crate::operation::{Context, Rejection};
use crate::region::Secondary;
use crate::step::{Effects, Step};
use crate::{Rights, State, Topic, Unreadable};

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
        step.keeps_joined_indexes = self.version >= VERSION_0_2;
        self.clock_ms = self.clock_ms.max(command.clock_ms);
        let generates_secret = command.generates_secret();
        let mut outcome = None;
        match command.action.take().ok_or_else(Unreadable::command)? {
            Action::Write(write) => {
                let request = write.request.ok_or_else(Unreadable::command)?;
                outcome = Some(self.write(request, command, generates_secret, &mut step));
            }
            Action::Expiry(expiry) => self.expire(&expiry, &mut step),
            Action::Timeouts(timeouts) => self.time_out(timeouts.room, &mut step),
            Action::Replicate(replicate) => self.replicate(replicate, &mut step)?,
            Action::RaiseVersion(raise) => self.raise_version(raise, supported, &mut step)?,
        }
        self.end_sessions(&self.failed_sessions(&step), &mut step);
        self.index = step.index();
        if !step.shared.is_empty() && self.secondary.is_none() {
            step.wake(Topic::Shared);
            for (kind, key) in step.shared {
                self.change_log.note(self.index, kind, key);
            }
        }
        let written =
            || Outcome::from(Ok(outcome::Result::Written(WriteResponse { index: self.index })));
        Ok(outcome.unwrap_or_else(|| written().encode_to_vec()))
    }

    fn raise_version(
        &mut self,
        raise: RaiseVersion,
        supported: &Version,
        step: &mut Step,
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
        if version > self.version && version >= VERSION_0_2 {
            self.hosts.note_change_of_all(step);
        }
        self.version = version.max(self.version.clone());
        self.outcomes.follow_version(&self.version);
        Ok(())
    }

    fn write(
        &mut self,
        request: Request,
        command: Command,
        generates_secret: bool,
        step: &mut Step,
    ) -> Vec<u8> {
        self.outcomes.expire(self.clock_ms);
        self.drop_abandoned_restore();
        if let Some(idempotency_key) = &command.idempotency_key
            && let Some(settled) = self.outcomes.settle(idempotency_key, generates_secret)
        {
            if matches!(request, Request::Restore(_)) {
                self.staging = None;
            }
            return settled;
        }
        let auth_context = command.auth_context.as_ref();
        let context = Context {
            caller: self.nodes.caller(&command.credential_hash),
            rights: auth_context.map_or(Rights::UNCHECKED, |auth_context| {
                self.rights_by_hash(&command.credential_hash, auth_context)
            }),
            generated: command.generated.unwrap_or_default(),
            unix_ms: auth_context.map_or(command.unix_ms, |auth_context| auth_context.unix_ms),
        };
        let is_claim = matches!(request, Request::EnsureIdentity(_));
        // An outcome that invites a retry is not stored, since it would answer that retry.
        let (result, is_stored) = match self.perform(request, context, step) {
            Ok(response) => (Ok(response), true),
            Err(Rejection::Refused(error)) => {
                let is_final = error.reason() != Reason::NotApplied;
                (Err(error), is_final)
            }
            // The retry of a claim must reach the primary again, which has the first outcome.
            Err(Rejection::NeedsNumber(claim)) => {
                (Ok(outcome::Result::NeedsNumber(claim)), is_claim)
            }
        };
        let outcome = Outcome::from(result).encode_to_vec();
        if is_stored && let Some(idempotency_key) = &command.idempotency_key {
            self.outcomes.record(idempotency_key, self.clock_ms, &outcome);
        }
        outcome
    }

    fn perform(
        &mut self,
        request: Request,
        context: Context,
        step: &mut Step,
    ) -> Result<outcome::Result, Rejection> {
        self.check_owns(request.properties().owner)?;
        request.authorize(self, &context.rights)?;
        // A restore may need a token, so the bootstrap is allowed too.
        if self.awaits_restore && !matches!(request, Request::Restore(_) | Request::Bootstrap(_)) {
            let message =
                "the cluster was formed with --await-restore; run `muster snapshot restore` first";
            return Err(Reason::NotApplied.because(message).into());
        }
        request.apply(self, context, step)
    }
}
