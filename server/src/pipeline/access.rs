//! Who is calling, and whether they may. The rules themselves are the state's.
//!
//! A caller is denied only by a state that is known to be current, since a server that lags may
//! lack a new token.

use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use muster_fsm::log::AuthContext;
use muster_fsm::{Rights, State, Topic};
use muster_proto::v1::Reason;
use muster_proto::{Error, decode_text};
use muster_tls::Role;

use super::audit::Audit;
use super::{Call, Pipeline};
use crate::Config;
use crate::config::Labels;
use crate::time_of_day::unix_time;

const RESET_FILE: &str = "acl-bootstrap-reset";
/// The time of day can jump, which no timer notices.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

pub(super) struct Guard {
    pub(super) checks_access: bool,
    requires_certificates: bool,
    reset_file: PathBuf,
    pub(super) dns_call: ArcSwap<Call>,
}

impl Guard {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            checks_access: config.acl,
            requires_certificates: config.tls_verify_client,
            reset_file: config.data_dir.join(RESET_FILE),
            dns_call: ArcSwap::default(),
        }
    }

    /// 0 if there is no such file.
    pub(super) async fn bootstrap_reset_index(&self) -> u64 {
        let bytes = tokio::fs::read(&self.reset_file).await.unwrap_or_default();
        decode_text(&bytes).and_then(|text| text.trim().parse().ok()).unwrap_or(0)
    }

    /// After a restore, an old file could match again.
    pub(super) async fn forget_bootstrap_reset(&self) {
        let _ = tokio::fs::remove_file(&self.reset_file).await;
    }
}

/// A state, and what one caller may do in it.
pub(super) struct Sight {
    pub(super) state: Arc<State>,
    pub(super) rights: Rights,
}

/// One kind of request, and its access rule.
pub(super) struct Need<'a> {
    pub(super) operation: &'static str,
    pub(super) rule: &'a (dyn Fn(&State, &Rights) -> Result<(), Error> + Sync),
}

pub(super) fn barred_from_nodes() -> Error {
    Reason::Denied
        .because("Permission denied: a node's calls need a client's certificate of this region")
}

impl Pipeline {
    pub(crate) fn checks_access(&self) -> bool {
        self.guard.checks_access
    }

    pub(crate) fn auth_context(&self, credential: &str) -> Option<AuthContext> {
        self.guard.checks_access.then(|| self.warrant_regardless(credential))
    }

    pub(super) fn warrant_regardless(&self, credential: &str) -> AuthContext {
        let (region, unix_ms) =
            (self.profile().region().to_owned(), unix_time().as_millis() as u64);
        let (remote_token, denies_global_tokens) =
            (self.remote_token(credential), self.following.denies_global_tokens());
        AuthContext {
            region,
            unix_ms,
            bootstrap_reset_index: 0,
            remote_token,
            denies_global_tokens,
        }
    }

    /// The secret that DNS queries are answered for.
    pub(crate) fn set_dns_token(&self, credential: String) {
        self.guard.dns_call.store(Arc::new(Call { credential, ..Call::default() }));
    }

    /// What every call but a health check must pass, before anything is looked up for it.
    pub(crate) fn admit(&self, call: &Call) -> Result<(), Error> {
        self.check_certificate(call)?;
        self.check_addressee(call)
    }

    pub(crate) fn check_certificate(&self, call: &Call) -> Result<(), Error> {
        if self.guard.requires_certificates && call.bearer.is_none() {
            let error = Reason::Denied
                .because("Permission denied: this server requires a client certificate");
            Audit::of(&self.sight(call).rights, "any", &call.trace_id).refused(&error);
            return Err(error);
        }
        Ok(())
    }

    pub(super) fn is_barred_from_nodes(&self, call: &Call) -> bool {
        let is_client = || {
            call.bearer
                .as_ref()
                .is_some_and(|bearer| bearer.is(Role::Client, self.profile().region()))
        };
        self.guard.requires_certificates && !is_client()
    }

    pub(super) fn sight(&self, call: &Call) -> Sight {
        let state = self.store.state();
        Sight {
            rights: state.rights(&call.credential, self.auth_context(&call.credential).as_ref()),
            state,
        }
    }

    fn judge(&self, call: &Call, sight: &Sight, need: &Need) -> Result<(), Error> {
        if self.is_barred_from_nodes(call) && sight.state.is_node_secret(&call.credential) {
            return Err(barred_from_nodes());
        }
        (need.rule)(&sight.state, &sight.rights)
    }

    /// For a caller to whom this server's state is current, or was allowed by an earlier one.
    pub(super) fn look(&self, call: &Call, need: &Need) -> Result<Sight, Error> {
        let sight = self.sight(call);
        self.judge(call, &sight, need).inspect_err(|error| {
            Audit::of(&sight.rights, need.operation, &call.trace_id).refused(error)
        })?;
        Ok(sight)
    }

    /// As [`Self::look`], but a state that may be old gets to say only yes.
    pub(super) async fn first_look(
        &self,
        call: &Call,
        need: &Need<'_>,
        is_stale: bool,
    ) -> Result<Sight, Error> {
        if is_stale {
            let sight = self.sight(call);
            match self.judge(call, &sight, need) {
                Err(error) if error.reason() == Reason::Denied => self.catch_up().await?,
                verdict => return verdict.map(|()| sight),
            }
        }
        self.resolve(&call.credential).await?;
        self.look(call, need)
    }

    /// Resolves once `is_done`, or fails once the caller has lost its right. It looks again whenever
    /// `topic` is woken, and whenever the caller's rights may have changed.
    pub(super) async fn wait_until(
        &self,
        call: &Call,
        need: &Need<'_>,
        topic: Topic,
        is_done: impl Fn(&Sight) -> bool,
    ) -> Result<(), Error> {
        let mut subscription =
            self.store.waiters.subscribe(topic, self.sight(call).rights.topic())?;
        loop {
            self.check_not_diverged()?;
            let sight = self.look(call, need)?;
            if is_done(&sight) {
                return Ok(());
            }
            // A waiter must keep no old state alive.
            let (is_from_primary, expiry_ms) =
                (sight.rights.is_from_primary(), { sight }.rights.expiry_ms());
            tokio::select! {
                () = subscription.woken() => {}
                () = self.replica.diverged() => {}
                () = sleep_toward(expiry_ms.or(is_from_primary.then_some(u64::MAX))) => {}
            }
            if is_from_primary {
                self.resolve(&call.credential).await?;
            }
        }
    }

    /// For what is not in the state, and so can be answered without a leader.
    pub(crate) async fn permit(
        &self,
        call: &Call,
        operation: &'static str,
        rule: fn(&Rights) -> bool,
    ) -> Result<(), Error> {
        self.admit(call)?;
        let is_current = !self.guard.checks_access || self.catch_up_briefly().await;
        let need = Need { operation, rule: &|_, rights| rights.require(rule(rights)) };
        self.first_look(call, &need, !is_current).await.map(drop)
    }
}

async fn sleep_toward(unix_ms: Option<u64>) {
    let Some(unix_ms) = unix_ms else { return pending().await };
    tokio::time::sleep(
        Duration::from_millis(unix_ms).saturating_sub(unix_time()).min(LONGEST_SLEEP),
    )
    .await;
}
