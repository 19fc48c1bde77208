//! A write, on the leader.

use std::time::Instant;

use bytes::Bytes;
use muster_fsm::log::write::Request;
use muster_fsm::log::{Command, Outcome, Warrant, Write, outcome};
use muster_fsm::{Origin, Rights, State};
use muster_proto::check::Problems;
use muster_proto::v1::Reason;
use muster_proto::{Error, Quoted, Version};
use muster_raft::{Host, Profile, WriteError};
use prost::Message;

use super::Pipeline;
use super::access::{Sight, barred_from_nodes, log_denial};
use super::errand::errand::Task;
use super::errand::{Errand, Reply};
use super::write::failure;
use crate::backup::unix_time;
use crate::config::Labels;
use crate::intake::by_weight;

impl Host for Pipeline {
    /// Never forwards again, so a request makes one hop at most.
    async fn forwarded(&self, request: Bytes) -> Bytes {
        let _in_progress = self.writes.token();
        let outcome = by_weight(request.len(), async {
            match Errand::decode(request) {
                _ if !self.replica.view().is_leader() => None,
                Ok(errand) => self.lead(errand).await,
                Err(_) => Some(unknown_to_this_release()),
            }
        })
        .await;
        Reply { outcome }.encode_to_vec().into()
    }

    fn admit(&self, applicant: &Profile) -> Result<(), String> {
        self.check_applicant(applicant)
    }
}

fn unknown_to_this_release() -> Outcome {
    Err(Reason::VersionGate.because("the leader's release does not know this request; upgrade it"))
        .into()
}

impl Pipeline {
    /// `None` if this server turns out not to lead, and has done nothing.
    pub(super) async fn lead(&self, mut errand: Errand) -> Option<Outcome> {
        if let Err(error) = self.resolve(&errand.credential).await {
            return Some(Err(error).into());
        }
        let write = match errand.task.take() {
            Some(Task::Write(write)) => write,
            // Never gated: removing a server is one way to open the gate.
            Some(Task::RemoveServer(request)) => {
                return self.lead_removal(&request.id, &errand).await;
            }
            Some(Task::TransferLeadership(request)) => {
                return self.lead_transfer(&request.id, &errand).await;
            }
            None => Write::default(),
        };
        let own_need = write.min_version();
        if let Some(needed) = own_need.clone().max(errand.min_version.parse::<Version>().ok())
            && let Err(refusal) = self.gate(&needed).await.ok()?
        {
            return Some(Err(refusal).into());
        }
        // Logging a write that this release does not know would stop every server.
        if own_need.is_none() {
            Some(unknown_to_this_release())
        } else {
            self.commit(write, &errand).await
        }
    }

    pub(super) fn warrant_for(&self, errand: &Errand) -> Option<Warrant> {
        (errand.checks_access || self.checks_access())
            .then(|| self.warrant_regardless(&errand.credential))
    }

    /// The state that judged, and its verdict. A refusal stands only once a majority has confirmed
    /// that the state is current, so `None` means that this server does not lead.
    async fn judge_errand(
        &self,
        errand: &Errand,
        warrant: Option<&Warrant>,
        rule: impl Fn(&State, &Rights) -> Result<(), Error>,
    ) -> Option<(Sight, Result<(), Error>)> {
        let judge = || {
            let state = self.store.state();
            let rights = state.rights(&errand.credential, warrant);
            let verdict = rule(&state, &rights);
            (Sight { state, rights }, verdict)
        };
        if let allowed @ (_, Ok(())) = judge() {
            return Some(allowed);
        }
        self.confirm_lead().await.map(|_| judge())
    }

    async fn commit(&self, write: Write, errand: &Errand) -> Option<Outcome> {
        let (operation, mut warrant) = (write.operation(), self.warrant_for(errand));
        let request_id = &errand.trace_id;
        tracing::debug!(request_id, operation, "leading a write");
        let is_bootstrap = matches!(write.request, Some(Request::Bootstrap(_)));
        if let Some(warrant) = warrant.as_mut().filter(|_| is_bootstrap) {
            warrant.bootstrap_reset_index = self.guard.bootstrap_reset_index().await;
        }
        let rule =
            |state: &State, rights: &Rights| state.authorize(&write, rights, warrant.as_ref());
        let (Sight { state, rights }, verdict) =
            self.judge_errand(errand, warrant.as_ref(), rule).await?;
        let is_nodes = || {
            matches!(write.request, Some(Request::RegisterNode(_)))
                || state.is_node_secret(&errand.credential)
        };
        let mut problems = Problems::default();
        errand.problems.iter().for_each(|problem| problems.invalid(&problem.field, &problem.cause));
        let checked = match verdict {
            _ if errand.is_barred_from_nodes && is_nodes() => Err(barred_from_nodes()),
            Ok(()) => write.check(problems, &state),
            Err(_) => Ok(()),
        };
        if let Err(refusal) = checked {
            log_denial(&rights, operation, request_id, &refusal);
            return Some(Err(refusal).into());
        }
        let origin = Origin {
            credential: &errand.credential,
            request_id: &errand.request_id,
            clock_ms: self.clock_ms(),
            unix_micros: unix_time().as_micros() as u64,
            datacenter: self.replica.profile().datacenter(),
            warrant,
            is_denied: verdict.is_err(),
        };
        let audited = write
            .audited_subject()
            .filter(|_| verdict.is_ok())
            .map(|subject| Quoted(subject).to_string());
        let (command, secret) = write.into_command(&origin, || uuid::Uuid::new_v4().to_string());
        // It may be the retry of a write that took its own right away, whose outcome is stored.
        let refused = verdict.is_err().then(|| state.rehearse(&command).outcome);
        drop(state);
        if let Some(subject) = &audited {
            // Beforehand, since a caller that hangs up ends this function but not its write.
            tracing::info!(request_id, accessor = %rights, operation, %subject, id = command.id_of_subject(), "making a change");
        }
        let outcome = match refused {
            Some(outcome) => outcome,
            None if command.may_renew() => self.renew(&command).await?,
            None => self.log(&command).await?,
        };
        match &outcome.result {
            Some(outcome::Result::Refusal(refusal)) => {
                let error = refusal.reason().because(&refusal.message);
                log_denial(&rights, operation, request_id, &error);
                audited.inspect(|subject| tracing::info!(request_id, accessor = %rights, operation, %subject, reason = error.reason().name(), "the change failed"));
            }
            _ if is_bootstrap => self.guard.forget_bootstrap_reset().await,
            _ => {}
        }
        Some(self.completed(outcome, &command, secret))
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

    pub(super) async fn log(&self, command: &Command) -> Option<Outcome> {
        let applied = self.replica.propose(command.encode_to_vec().into()).await;
        applied
            .and_then(|bytes| Outcome::decode(bytes).map_err(|_| WriteError::Unknown))
            .map_or_else(failure, Some)
    }

    pub(super) fn clock_ms(&self) -> u64 {
        self.clock.read_ms(self.replica.view().term, self.store.state().clock_ms(), Instant::now())
    }
}
