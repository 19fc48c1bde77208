//! A write, on the leader: authorize it, check its shape, make it a command, and log that.

use std::sync::Arc;

use muster_fsm::log::write::Request;
use muster_fsm::log::{AuthContext, Command, Outcome, Write, outcome};
use muster_fsm::{Origin, Rights, State, policy_warnings};
use muster_platform::{Clock, Random};
use muster_proto::Error;
use muster_proto::check::Problems;
use muster_proto::v1::PutPolicyResponse;
use muster_raft::NoLeader;

use super::audit::Audit;
use super::authorizer::{Authorizer, barred_from_nodes};
use super::bootstrap_reset::BootstrapReset;
use super::command_log::CommandLog;
use super::leases::Leases;
use crate::cluster::Cluster;
use crate::config::Labels;
use crate::wire::forward::ForwardedRequest;

pub(super) struct Committer {
    pub(super) cluster: Arc<Cluster>,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) log: Arc<CommandLog>,
    pub(super) leases: Arc<Leases>,
    pub(super) bootstrap_reset: BootstrapReset,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) random: Arc<dyn Random>,
}

/// Whether a caller may make a write, with the state and the rights that decided it.
struct Decision {
    state: Arc<State>,
    rights: Rights,
    is_allowed: bool,
}

impl Committer {
    pub(super) async fn commit(
        &self,
        write: Box<Write>,
        request: &ForwardedRequest,
    ) -> Result<Outcome, NoLeader> {
        tracing::debug!(
            request_id = request.trace_id,
            operation = write.operation(),
            "leading a write"
        );
        let is_bootstrap = matches!(write.request, Some(Request::Bootstrap(_)));
        let mut auth_context = self.authorizer.auth_context_for(request);
        if is_bootstrap && let Some(auth_context) = &mut auth_context {
            auth_context.bootstrap_reset_index = self.bootstrap_reset.index().await;
        }
        let Decision { state, rights, is_allowed } =
            self.authorize(&write, &request.credential, auth_context.as_ref()).await?;
        let audit = Audit::of(&rights, write.operation(), &request.trace_id);
        if let Err(refusal) = check(&write, request, &state, is_allowed) {
            audit.refused(&refusal);
            return Ok(Err(refusal).into());
        }

        let origin = Origin {
            credential: &request.credential,
            request_id: &request.request_id,
            clock_ms: self.log.clock_ms(),
            unix_micros: self.clock.unix_time().as_micros() as u64,
            datacenter: self.cluster.profile().datacenter(),
            auth_context,
            is_denied: !is_allowed,
        };
        let (command, secret) = write.into_command(&origin, || self.random.uuid());
        let outcome = if is_allowed {
            drop(state); // A write that waits for the log must keep no old state alive.
            self.commit_allowed(&command, &audit).await?
        } else {
            // This gives the denial, unless the write is the retry of one that took its caller's
            // own right away. It then gives the stored outcome of that write.
            state.dry_run(&command).outcome
        };
        match outcome.refusal() {
            Some(refusal) => audit.refused(&refusal),
            None if is_bootstrap => self.bootstrap_reset.remove().await,
            None => {}
        }
        Ok(self.add_unlogged_fields(outcome, &command, secret))
    }

    /// A denial stands only once a majority has confirmed that the state is current. A write that is
    /// allowed needs no such wait, since `apply` authorizes it again.
    async fn authorize(
        &self,
        write: &Write,
        credential: &str,
        auth_context: Option<&AuthContext>,
    ) -> Result<Decision, NoLeader> {
        let decide = || {
            let state = self.cluster.state();
            let rights = state.rights(credential, auth_context);
            let is_allowed = write.authorize(&state, &rights).is_ok();
            Decision { state, rights, is_allowed }
        };
        if let allowed @ Decision { is_allowed: true, .. } = decide() {
            return Ok(allowed);
        }
        self.cluster.confirm_leadership().await?;
        Ok(decide())
    }

    async fn commit_allowed(
        &self,
        command: &Command,
        audit: &Audit<'_>,
    ) -> Result<Outcome, NoLeader> {
        let subject = command.audit_subject();
        if let Some(subject) = subject {
            audit.changing(subject.name, subject.id);
        }
        let outcome = if command.may_renew() {
            Box::pin(self.leases.renew(command)).await?
        } else {
            self.log.commit(command).await?
        };
        if let Some(subject) = subject
            && let Some(refusal) = outcome.refusal()
        {
            audit.change_failed(subject.name, &refusal);
        }
        Ok(outcome)
    }

    /// Adds what a response has and the log has not: a secret, warnings, or this leader's heartbeat TTL.
    fn add_unlogged_fields(
        &self,
        mut outcome: Outcome,
        command: &Command,
        secret: String,
    ) -> Outcome {
        let heartbeat_ttl_ms = self.leases.heartbeat_ttl.as_millis() as u64;
        match &mut outcome.result {
            Some(outcome::Result::Node(node)) => {
                node.heartbeat_ttl_ms = heartbeat_ttl_ms;
                // A node that exists keeps its secret, and a generated secret goes unused.
                if node.created || !command.generates_secret() {
                    node.secret = secret;
                }
            }
            Some(outcome::Result::Token(token)) => token.secret = secret,
            Some(outcome::Result::Policy(PutPolicyResponse { policy: Some(policy) })) => {
                policy.warnings = policy_warnings(&policy.rules);
            }
            Some(outcome::Result::Heard(heard)) => heard.heartbeat_ttl_ms = heartbeat_ttl_ms,
            _ => {}
        }
        outcome
    }
}

/// Checks the caller's certificate, and then the write's shape. A caller who is denied is told
/// nothing about the shape.
fn check(
    write: &Write,
    request: &ForwardedRequest,
    state: &State,
    is_allowed: bool,
) -> Result<(), Error> {
    let is_of_a_node = || {
        matches!(write.request, Some(Request::RegisterNode(_)))
            || state.is_node_secret(&request.credential)
    };
    if request.is_barred_from_nodes && is_of_a_node() {
        return Err(barred_from_nodes());
    }
    if !is_allowed {
        return Ok(());
    }
    let mut problems = Problems::default();
    for problem in &request.problems {
        problems.invalid(&problem.field, &problem.cause);
    }
    write.check(problems, state)
}
