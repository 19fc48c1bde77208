//! What a caller may do on this agent. The cluster decides, and while it is out of reach its last
//! decision stands, so that services can go on renewing their checks.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use muster_client::{Error, Reason, Relayed};
use muster_consul::{RightAsked, RightGiven};
use muster_proto::Quoted;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::upstream::{Caller, Upstream};
use crate::connection::is_outage;
use crate::error::local_failure;

/// For so long it is believed that the servers do, or do not, control access.
const MODE_LIFE: Duration = Duration::from_secs(10);
/// How long the cluster is waited for, if there is a decision to fall back on.
const BRIEFLY: Duration = Duration::from_secs(1);
const ASKING_INTERVAL: Duration = Duration::from_secs(60);
const MAX_DECISIONS: usize = 16_384;
/// No token and no service's name is longer, so a longer one is not worth remembering.
const NAME_BYTES: usize = 256;

pub(super) struct Rights {
    upstream: Upstream,
    /// For callers without a certificate, and with one.
    modes: Mutex<[Option<Mode>; 2]>,
    has_had_answer: AtomicBool,
    decisions: Mutex<BTreeMap<(Caller, RightAsked), bool>>,
}

#[derive(Clone, Copy)]
struct Mode {
    is_open: bool,
    believed_until: Instant,
}

impl Rights {
    pub(super) fn new(upstream: Upstream) -> Self {
        Self {
            upstream,
            modes: Mutex::default(),
            has_had_answer: false.into(),
            decisions: Mutex::default(),
        }
    }

    /// Whether anybody could do anything when the cluster was last asked.
    pub(super) fn was_open(&self) -> bool {
        self.modes.lock()[0].is_some_and(|mode| mode.is_open)
    }

    /// For an agent that starts during an outage.
    pub(super) fn recall_being_open(&self) {
        *self.modes.lock() = [Some(Mode { is_open: true, believed_until: Instant::now() }); 2];
    }

    /// An outage may come long after the last caller. The agent must then know whether the servers
    /// have begun to control access.
    pub(super) async fn keep_asking_while_open(&self) -> Infallible {
        loop {
            for is_certified in [false, true] {
                let known = self.modes.lock()[usize::from(is_certified)];
                // A plain caller may be refused for want of a certificate, which is logged each time.
                let is_due = known.map_or(!self.has_had_answer.load(Relaxed), |mode| mode.is_open);
                if is_due {
                    let _ = self.is_open_to(is_certified).await;
                }
            }
            sleep(if self.has_had_answer.load(Relaxed) { ASKING_INTERVAL } else { MODE_LIFE })
                .await;
        }
    }

    /// Whether the servers run without access control.
    pub(super) async fn is_open_to(&self, is_certified: bool) -> Result<bool, Error> {
        let slot = usize::from(is_certified);
        let known = self.modes.lock()[slot];
        if let Some(mode) = known.filter(|mode| Instant::now() < mode.believed_until) {
            return Ok(mode.is_open);
        }
        let anybody = Caller { token: String::new(), is_certified };
        let asked = [RightAsked::new("agent", "", "read")];
        let is_open = match (self.ask(&anybody, &asked, known.is_some()).await, known) {
            (Ok(given), _) => given.iter().all(|right| !right.checked),
            (Err(error), Some(mode)) if is_outage(&error) => mode.is_open,
            (Err(error), _) => {
                self.modes.lock()[slot] = None;
                return Err(error);
            }
        };
        self.modes.lock()[slot] =
            Some(Mode { is_open, believed_until: Instant::now() + MODE_LIFE });
        Ok(is_open)
    }

    /// Has one answer for each of `asked`.
    pub(super) async fn of(
        &self,
        caller: &Caller,
        asked: &[RightAsked],
    ) -> Result<Vec<bool>, Error> {
        if self.is_open_to(caller.is_certified).await? {
            return Ok(vec![true; asked.len()]);
        }
        let key = |right: &RightAsked| (caller.clone(), right.clone());
        let earlier: Option<Vec<bool>> = {
            let decisions = self.decisions.lock();
            asked.iter().map(|right| decisions.get(&key(right)).copied()).collect()
        };
        let given = self.ask(caller, asked, earlier.is_some()).await;
        let mut decisions = self.decisions.lock();
        match given {
            Ok(given) => {
                // Anybody can cause denials, so those make room first.
                if decisions.len() + given.len() > MAX_DECISIONS {
                    decisions.retain(|_, is_allowed| *is_allowed);
                }
                if decisions.len() + given.len() > MAX_DECISIONS {
                    decisions.clear();
                }
                let worth_keeping = given.iter().filter(|right| {
                    caller.token.len().max(right.asked.segment.len()) <= NAME_BYTES
                });
                decisions.extend(worth_keeping.map(|right| (key(&right.asked), right.allow)));
                Ok(given.iter().map(|right| right.allow).collect())
            }
            Err(error) if is_outage(&error) => earlier.ok_or(error),
            Err(error) => {
                decisions.retain(|(own, _), _| own != caller);
                Err(error)
            }
        }
    }

    pub(super) async fn require(&self, caller: &Caller, asked: &[RightAsked]) -> Result<(), Error> {
        let allowed = self.of(caller, asked).await?;
        let Some((right, _)) = asked.iter().zip(allowed).find(|(_, allow)| !allow) else {
            return Ok(());
        };
        // The caller is not told, since it may not even know the service's name.
        tracing::info!(
            "denied the right to {} {} {}",
            right.access,
            right.resource,
            Quoted(&right.segment)
        );
        Err(Reason::Denied.because("Permission denied"))
    }

    async fn ask(
        &self,
        caller: &Caller,
        asked: &[RightAsked],
        is_brief: bool,
    ) -> Result<Vec<RightGiven>, Error> {
        let garbled =
            |error: serde_json::Error| local_failure(format!("cannot ask for rights: {error}"));
        let mut request = caller.request("POST", "/v1/internal/acl/authorize".into());
        request.body = serde_json::to_vec(asked).map_err(garbled)?.into();
        let mut client = self.upstream.client(caller).await?;
        if is_brief {
            client = client.with_timeout(BRIEFLY).with_attempt_timeout(BRIEFLY);
        }
        let reply = client.relay(request, Relayed::Read).await?;
        self.has_had_answer.store(true, Relaxed);
        let reason = match reply.status {
            200 => return serde_json::from_slice(&reply.body).map_err(garbled),
            403 => Reason::Denied,
            _ => Reason::Internal,
        };
        Err(reason.because(String::from_utf8_lossy(&reply.body)))
    }
}
