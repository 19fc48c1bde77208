//! Who is calling, and whether they may. The rules themselves are the state machine's.
//!
//! A caller is denied only by a state that is known to be current, since a server that lags may
//! lack a new token.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use muster_fsm::log::AuthContext;
use muster_fsm::{Rights, State, Topic};
use muster_platform::Clock;
use muster_proto::Error;
use muster_proto::v1::Reason;
use muster_tls::Role;

use super::audit::Audit;
use crate::call::Call;
use crate::cluster::{BRIEF_CATCH_UP, Cluster};
use crate::config::Labels;
use crate::regions::RemoteTokens;
use crate::wire::forward::ForwardedRequest;

/// A waiter checks its token at least this often, since no timer notices a jump in the time of day.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

pub(crate) struct Authorizer {
    pub(super) cluster: Arc<Cluster>,
    pub(super) clock: Arc<dyn Clock>,
    /// Only a secondary region has these.
    pub(super) remote_tokens: Option<RemoteTokens>,
    /// Whether this server runs with `--acl`.
    pub(crate) checks_access: bool,
    pub(super) requires_certificates: bool,
}

/// A state, and what one caller may do in it.
#[derive(Clone)]
pub(super) struct CallerState {
    pub(super) state: Arc<State>,
    pub(super) rights: Rights,
}

/// The access rule of one kind of request.
pub(super) struct Rule<'a> {
    pub(super) operation: &'static str,
    pub(super) check: &'a (dyn Fn(&State, &Rights) -> Result<(), Error> + Sync),
}

pub(super) fn barred_from_nodes() -> Error {
    Reason::Denied
        .because("Permission denied: a node's calls need a client's certificate of this region")
}

impl Authorizer {
    /// What the state machine needs to resolve `credential`, or `None` if access control is off.
    pub(crate) fn auth_context(&self, credential: &str) -> Option<AuthContext> {
        self.checks_access.then(|| self.build_auth_context(credential))
    }

    /// As [`Self::auth_context`], on the leader. Access control is on if either server has it on.
    pub(super) fn auth_context_for(&self, forwarded: &ForwardedRequest) -> Option<AuthContext> {
        let checks_access = forwarded.checks_access || self.checks_access;
        checks_access.then(|| self.build_auth_context(&forwarded.credential))
    }

    fn build_auth_context(&self, credential: &str) -> AuthContext {
        let remote_tokens = self.remote_tokens.as_ref();
        AuthContext {
            region: self.cluster.profile().region().to_owned(),
            unix_ms: self.clock.unix_time().as_millis() as u64,
            bootstrap_reset_index: 0,
            remote_token: remote_tokens.and_then(|tokens| tokens.get(credential)),
            denies_global_tokens: remote_tokens.is_some_and(RemoteTokens::denies_global_tokens),
        }
    }

    /// In a secondary region, asks the primary about a secret that is unknown here.
    pub(super) async fn resolve_remotely(&self, credential: &str) -> Result<(), Error> {
        match &self.remote_tokens {
            Some(tokens) => Box::pin(tokens.refresh(credential)).await,
            None => Ok(()),
        }
    }

    /// What every call but a health check must pass, before anything is looked up for it.
    pub(crate) fn admit(&self, call: &Call) -> Result<(), Error> {
        self.check_certificate(call)?;
        self.cluster.check_addressee(call)
    }

    pub(crate) fn check_certificate(&self, call: &Call) -> Result<(), Error> {
        if self.requires_certificates && call.bearer.is_none() {
            let error = Reason::Denied
                .because("Permission denied: this server requires a client certificate");
            Audit::of(&self.caller_state(call).rights, "any", &call.trace_id).refused(&error);
            return Err(error);
        }
        Ok(())
    }

    /// Whether the caller lacks the certificate that a node's calls need.
    pub(super) fn is_barred_from_nodes(&self, call: &Call) -> bool {
        if !self.requires_certificates {
            return false;
        }
        let region = self.cluster.profile().region();
        !call.bearer.as_ref().is_some_and(|bearer| bearer.is(Role::Client, region))
    }

    /// The local state with the caller's rights in it. This checks no rule.
    pub(super) fn caller_state(&self, call: &Call) -> CallerState {
        let state = self.cluster.state();
        let rights = state.rights(&call.credential, self.auth_context(&call.credential).as_ref());
        CallerState { state, rights }
    }

    fn check(&self, call: &Call, caller: &CallerState, rule: &Rule) -> Result<(), Error> {
        if self.is_barred_from_nodes(call) && caller.state.is_node_secret(&call.credential) {
            return Err(barred_from_nodes());
        }
        (rule.check)(&caller.state, &caller.rights)
    }

    /// Authorizes a request as it arrives. If `is_stale`, the local state may allow the request, but
    /// the server catches up before it denies one.
    pub(super) async fn authorize(
        &self,
        call: &Call,
        rule: &Rule<'_>,
        is_stale: bool,
    ) -> Result<CallerState, Error> {
        if is_stale {
            let caller = self.caller_state(call);
            match self.check(call, &caller, rule) {
                Ok(()) => return Ok(caller),
                Err(error) if error.reason() != Reason::Denied => return Err(error),
                Err(_) => self.cluster.catch_up().await?,
            }
        }
        self.resolve_remotely(&call.credential).await?;
        self.authorize_locally(call, rule)
    }

    /// Checks a request against the newest local state. A denial is final, so that state must be
    /// current, or no older than one that has allowed the request.
    pub(super) fn authorize_locally(&self, call: &Call, rule: &Rule) -> Result<CallerState, Error> {
        let caller = self.caller_state(call);
        if let Err(error) = self.check(call, &caller, rule) {
            Audit::of(&caller.rights, rule.operation, &call.trace_id).refused(&error);
            return Err(error);
        }
        Ok(caller)
    }

    /// Resolves once `is_done`, or fails once the caller has lost its right. It looks again whenever
    /// `topic` is woken, and whenever the caller's rights may have changed.
    pub(super) async fn wait_until(
        &self,
        call: &Call,
        rule: &Rule<'_>,
        topic: Topic,
        is_done: impl Fn(&CallerState) -> bool,
    ) -> Result<(), Error> {
        let rights_topic = self.caller_state(call).rights.topic();
        // Subscribing comes first, so that no change falls between a look and the wait.
        let mut subscription = self.cluster.waiters().subscribe(topic, rights_topic)?;
        loop {
            self.cluster.check_not_diverged()?;
            let caller = self.authorize_locally(call, rule)?;
            if is_done(&caller) {
                return Ok(());
            }
            let is_from_primary = caller.rights.is_from_primary();
            let recheck_after = self.time_to_recheck(&caller.rights);
            drop(caller); // A waiter must keep no old state alive.
            tokio::select! {
                () = subscription.woken() => {}
                () = self.cluster.diverged() => {}
                () = sleep_if_some(recheck_after) => {}
            }
            if is_from_primary {
                self.resolve_remotely(&call.credential).await?;
            }
        }
    }

    /// Rights can end without a change in the state: a token expires, or the primary revokes it.
    fn time_to_recheck(&self, rights: &Rights) -> Option<Duration> {
        let Some(expiry_ms) = rights.expiry_ms() else {
            return rights.is_from_primary().then_some(LONGEST_SLEEP);
        };
        let left = Duration::from_millis(expiry_ms).saturating_sub(self.clock.unix_time());
        Some(left.min(LONGEST_SLEEP))
    }

    /// Authorizes a request for what is not in the state, and so can be answered without a leader.
    pub(crate) async fn permit(
        &self,
        call: &Call,
        operation: &'static str,
        is_allowed: fn(&Rights) -> bool,
    ) -> Result<(), Error> {
        self.admit(call)?;
        let is_current =
            !self.checks_access || self.cluster.catches_up_within(BRIEF_CATCH_UP).await;
        let rule = Rule { operation, check: &|_, rights| rights.require(is_allowed(rights)) };
        self.authorize(call, &rule, !is_current).await?;
        Ok(())
    }
}

async fn sleep_if_some(duration: Option<Duration>) {
    match duration {
        Some(duration) => tokio::time::sleep(duration).await,
        None => pending().await,
    }
}
