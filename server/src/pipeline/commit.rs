//! A write, on the leader: authorize, check the shape, propose.

use std::time::Instant;

use muster_fsm::log::write::Request;
use muster_fsm::log::{AuthContext, Command, Outcome, Write, outcome};
use muster_fsm::{Origin, State};
use muster_proto::Error;
use muster_proto::check::Problems;
use muster_raft::WriteError;
use prost::Message;

use super::Pipeline;
use super::access::{Sight, barred_from_nodes};
use super::audit::Audit;
use super::forwarded::ForwardedRequest;
use super::write::failure;
use crate::config::Labels;
use crate::time_of_day::unix_time;

impl Pipeline {
    /// `None` if this server turns out not to lead, and has done nothing.
    pub(super) async fn commit(
        &self,
        write: Write,
        forwarded: &ForwardedRequest,
    ) -> Option<Outcome> {
        tracing::debug!(
            request_id = forwarded.trace_id,
            operation = write.operation(),
            "leading a write"
        );
        let is_bootstrap = matches!(write.request, Some(Request::Bootstrap(_)));
        let mut auth_context = self.warrant_for(forwarded);
        if let Some(auth_context) = auth_context.as_mut().filter(|_| is_bootstrap) {
            auth_context.bootstrap_reset_index = self.guard.bootstrap_reset_index().await;
        }
        let (Sight { state, rights }, is_allowed) =
            self.authorize(&write, forwarded, auth_context.as_ref()).await?;
        let audit = Audit::of(&rights, write.operation(), &forwarded.trace_id);
        if let Err(refusal) = check(&write, forwarded, &state, is_allowed) {
            audit.refused(&refusal);
            return Some(Err(refusal).into());
        }

        let origin = self.origin(forwarded, auth_context, is_allowed);
        let (command, secret) = write.into_command(&origin, || uuid::Uuid::new_v4().to_string());
        // A denied write may be the retry of one that took its own right away, whose outcome is stored.
        let rehearsed = (!is_allowed).then(|| state.dry_run(&command).outcome);
        drop(state);
        let audited = command.audit_subject().filter(|_| is_allowed);
        audited.inspect(|subject| audit.changing(subject.name, subject.id));
        let outcome = match rehearsed {
            Some(outcome) => outcome,
            None if command.may_renew() => self.renew(&command).await?,
            None => self.log(&command).await?,
        };

        if let Some(refusal) = outcome.refusal() {
            audit.refused(&refusal);
            audited.inspect(|subject| audit.change_failed(subject.name, &refusal));
        } else if is_bootstrap {
            self.guard.forget_bootstrap_reset().await;
        }
        Some(self.completed(outcome, &command, secret))
    }

    /// The state that judged, and whether it allows the write. A refusal stands only once a majority
    /// has confirmed that the state is current, so `None` means that this server does not lead.
    async fn authorize(
        &self,
        write: &Write,
        forwarded: &ForwardedRequest,
        auth_context: Option<&AuthContext>,
    ) -> Option<(Sight, bool)> {
        let judge = || {
            let state = self.store.state();
            let rights = state.rights(&forwarded.credential, auth_context);
            let is_allowed = write.authorize(&state, &rights).is_ok();
            (Sight { state, rights }, is_allowed)
        };
        if let allowed @ (_, true) = judge() {
            return Some(allowed);
        }
        self.confirm_lead().await.map(|_| judge())
    }

    fn origin<'a>(
        &'a self,
        forwarded: &'a ForwardedRequest,
        auth_context: Option<AuthContext>,
        is_allowed: bool,
    ) -> Origin<'a> {
        Origin {
            credential: &forwarded.credential,
            request_id: &forwarded.request_id,
            clock_ms: self.clock_ms(),
            unix_micros: unix_time().as_micros() as u64,
            datacenter: self.replica.profile().datacenter(),
            auth_context,
            is_denied: !is_allowed,
        }
    }

    /// Adds what is not in the log.
    fn completed(&self, mut outcome: Outcome, command: &Command, secret: String) -> Outcome {
        match &mut outcome.result {
            Some(outcome::Result::Node(node)) => {
                node.heartbeat_ttl_ms = self.liveness.heartbeat_ttl_ms();
                // A node that exists keeps its secret, and a generated one goes unused.
                if node.created || !command.generates_secret() {
                    node.secret = secret;
                }
            }
            Some(outcome::Result::Token(token)) => token.secret = secret,
            Some(outcome::Result::Heard(heard)) => {
                heard.heartbeat_ttl_ms = self.liveness.heartbeat_ttl_ms()
            }
            _ => {}
        }
        outcome
    }

    /// Every command goes this way, so none is logged before all servers can read it.
    pub(super) async fn log(&self, command: &Command) -> Option<Outcome> {
        let encoded = command.encode_to_vec();
        if let Some(feature) = command.requirement(&encoded)
            && let Err(refusal) = Box::pin(self.gate(&feature.version)).await.ok()?
        {
            return Some(Err(feature.blame(refusal)).into());
        }
        let applied = self.replica.propose(encoded.into()).await;
        applied
            .and_then(|bytes| Outcome::decode(bytes).map_err(|_| WriteError::Unknown))
            .map_or_else(failure, Some)
    }

    pub(super) fn clock_ms(&self) -> u64 {
        self.clock.read_ms(self.replica.view().term, self.store.state().clock_ms(), Instant::now())
    }
}

/// The certificate, and then the shape. One who is denied is told nothing of that.
fn check(
    write: &Write,
    forwarded: &ForwardedRequest,
    state: &State,
    is_allowed: bool,
) -> Result<(), Error> {
    let is_of_a_node = || {
        matches!(write.request, Some(Request::RegisterNode(_)))
            || state.is_node_secret(&forwarded.credential)
    };
    if forwarded.is_barred_from_nodes && is_of_a_node() {
        return Err(barred_from_nodes());
    }
    let mut problems = Problems::default();
    forwarded.problems.iter().for_each(|problem| problems.invalid(&problem.field, &problem.cause));
    if is_allowed { write.check(problems, state) } else { Ok(()) }
}
