//! What DNS reads from a server's state.
//!
//! To DNS an old answer beats none. So an answer is current if the leader confirms that promptly, and
//! otherwise comes from the local state.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use muster_dns::{Directory, Found, Reading};
use muster_fsm::{Resolution, ResolveName};
use muster_proto::Error;
use muster_proto::v1::ResolveNameRequest;
use tokio::time::{Instant, sleep};

use super::audit::Audit;
use super::authorizer::CallerState;
use super::pending_answer::PendingAnswer;
use super::reads::Reads;
use crate::call::Call;
use crate::cluster::BRIEF_CATCH_UP;
use crate::config::Labels;
use crate::metrics::count_request;

const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct DnsDirectory {
    reads: Arc<Reads>,
    /// A query carries no secret, so every query is answered as this call would be.
    call: ArcSwap<Call>,
    /// Every query would repeat the denial of a wrong token.
    has_logged_denial: parking_lot::Mutex<bool>,
}

pub(crate) struct DnsReading<'a> {
    reads: &'a Reads,
    caller: CallerState,
    is_current: bool,
}

impl DnsDirectory {
    pub(crate) fn new(reads: Arc<Reads>) -> Self {
        Self { reads, call: ArcSwap::default(), has_logged_denial: false.into() }
    }

    /// Sets the secret that queries are answered for.
    pub(crate) fn set_token(&self, credential: String) {
        self.call.store(Arc::new(Call { credential, ..Call::default() }));
        *self.has_logged_denial.lock() = false;
    }

    /// Warns each time that DNS is left without a service to show, as it is at first under `--acl`.
    pub(crate) async fn keep_checking_token(self: Arc<Self>) -> Infallible {
        let mut has_warned = false;
        loop {
            if self.reads.cluster.has_caught_up() {
                let call = self.call.load();
                let rights = self.reads.authorizer.caller_state(&call).rights;
                let is_blind = !rights.is_valid() || !rights.may_read_in_some_namespace();
                let cause = match &*call.credential {
                    "" => "there is no --dns-token-file, and anonymous callers may read no service",
                    _ => "the token in --dns-token-file is unknown, or may read no service",
                };
                if is_blind && !has_warned {
                    tracing::warn!(
                        "DNS can resolve no service: {cause}; put a token that may read \
                         services into that file, as docs/security.md shows"
                    );
                }
                self.reads.cluster.update_notice(|notice| {
                    notice.dns_problem = if is_blind { cause.into() } else { String::new() };
                });
                has_warned = is_blind;
            }
            sleep(TOKEN_CHECK_INTERVAL).await;
        }
    }

    fn begin(&self, is_current: bool) -> Result<DnsReading<'_>, Error> {
        let Reads { cluster, authorizer, .. } = &*self.reads;
        cluster.check_not_diverged()?;
        if !is_current && !cluster.has_caught_up() {
            return Err(cluster.no_leader());
        }
        let caller = authorizer.caller_state(&self.call.load());
        match caller.rights.require(true) {
            Ok(()) => Ok(DnsReading { reads: &self.reads, caller, is_current }),
            Err(_) if !is_current => Err(cluster.no_leader()),
            Err(error) => {
                if !std::mem::replace(&mut *self.has_logged_denial.lock(), true) {
                    Audit::of(&caller.rights, "DNS", "").refused(&error);
                }
                Err(error)
            }
        }
    }
}

impl Directory for DnsDirectory {
    async fn open(&self) -> Result<impl Reading, Error> {
        let began = Instant::now();
        let is_current = self.reads.cluster.catches_up_within(BRIEF_CATCH_UP).await;
        let result = self.begin(is_current);
        count_request(&self.reads.metrics, "DNS", Some(began), &result);
        result
    }
}

impl Reading for DnsReading<'_> {
    async fn resolve<T: Send + 'static>(
        &self,
        request: ResolveNameRequest,
        take: impl FnOnce(Found) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let query = Arc::new(ResolveName::from(request));
        let pending = self.reads.answer(query, self.caller.clone(), !self.is_current);
        let render = |Resolution { exists, targets }| take(Found { exists, targets: &targets });
        PendingAnswer { is_for_dns: true, ..pending }.render(render).await
    }

    async fn servers(&self) -> Result<Vec<String>, Error> {
        let view = self.reads.cluster.view();
        Ok(view.members.iter().map(|member| member.profile.address.clone()).collect())
    }

    fn datacenter(&self) -> String {
        self.reads.cluster.profile().datacenter().to_owned()
    }

    fn index(&self) -> u64 {
        self.caller.state.index()
    }
}
