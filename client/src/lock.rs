//! A lock that tells its holder when it is lost.
//!
//! Each lock has a session of its own, whose lock delay equals its TTL. However the holder loses the key,
//! nobody else gets it within that delay. A renewal shows that the key was still held after the renewal
//! was sent, so the lock is safe for one TTL from then. The holder keeps to less, since clocks differ in speed.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use muster_proto::limits::{LONGEST_LOCK_DELAY, TTL};
use muster_proto::{Quoted, format_duration};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{Client, Error, KeyOperation, KeyVerb, Reason, SessionSpec, query};

const DEFAULT_TTL: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

// These are shares of the TTL. Two attempts of a renewal can meet a silent server before the lock is lost.
const RENEW_AFTER: f64 = 0.125;
const ATTEMPT_TIMEOUT: f64 = 0.16;
const LOST_AFTER: f64 = 0.5;
/// This holds while the holder's clock is 15% slow and the servers' are 15% fast.
const SAFE_FOR: f64 = 0.7;

/// A lock to ask for.
#[derive(Debug, Clone)]
pub struct LockSpec {
    key: String,
    holder: String,
    ttl: Duration,
    deletes_key: bool,
}

impl LockSpec {
    /// The lock of this key. The key is made if it is missing, and its value is left alone.
    pub fn new(key: impl Into<String>) -> Self {
        Self { key: key.into(), holder: String::new(), ttl: DEFAULT_TTL, deletes_key: false }
    }

    /// Names the holder's session, for people.
    #[must_use]
    pub fn holder(self, name: impl Into<String>) -> Self {
        Self { holder: name.into(), ..self }
    }

    /// The lock is lost when no server has answered for half of this, and a dead holder's lock passes on
    /// after twice this. It is 1 s to 60 s, and 15 s unless set.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// The key is deleted when the lock is released or lost.
    #[must_use]
    pub fn deleting_key(self) -> Self {
        Self { deletes_key: true, ..self }
    }
}

/// A lock that has been granted. It renews itself in the background, and dropping it releases it.
///
/// ```no_run
/// use muster_client::LockSpec;
///
/// # async fn compact(fence: u64) {}
/// # async fn example(client: muster_client::Client) -> Result<(), muster_client::Error> {
/// let lock = client.lock(LockSpec::new("jobs/compaction")).await?;
/// tokio::select! {
///     () = compact(lock.fence()) => {}
///     cause = lock.lost() => return Err(cause),
/// }
/// lock.release().await
/// # }
/// ```
#[derive(Debug)]
pub struct Lock {
    claim: Claim,
    fence: u64,
    standing: watch::Receiver<Standing>,
    _keeper: JoinSet<()>,
}

#[derive(Debug, Clone)]
struct Standing {
    /// The lock was held at some time after this.
    confirmed_at: Instant,
    /// Why the lock is lost, once it is.
    loss: Option<Error>,
}

/// A session that holds a key or waits for it.
#[derive(Debug, Clone)]
struct Tenancy {
    client: Client,
    session: String,
    key: String,
    ttl: Duration,
}

/// Ends its session when it is dropped, unless that has been done.
#[derive(Debug)]
struct Claim {
    tenancy: Tenancy,
    has_ended: bool,
}

fn is_outage(error: &Error) -> bool {
    use Reason::*;
    matches!(error.reason(), NotApplied | OutcomeUnknown | OverLimit | Internal)
}

impl Client {
    /// Waits for a lock, behind those who asked earlier. It fails if it cannot join the queue, and once it
    /// has joined, it outlasts any outage.
    pub async fn lock(&self, spec: LockSpec) -> Result<Lock, Error> {
        self.lock_until(spec, pending()).await
    }

    /// As [`Client::lock`], and if the lock is not free, it waits only until `give_up` resolves. It then
    /// leaves the queue, and fails with [`Reason::Conflict`], or with [`Reason::NotApplied`] if no server answers.
    pub async fn lock_until(
        &self,
        spec: LockSpec,
        give_up: impl Future<Output = ()>,
    ) -> Result<Lock, Error> {
        if !(*TTL.start()..=LONGEST_LOCK_DELAY).contains(&spec.ttl) {
            let [least, most] = [*TTL.start(), LONGEST_LOCK_DELAY].map(format_duration);
            return Err(Reason::Invalid.because(format!("a lock's TTL is {least} to {most}")));
        }
        let mut give_up = pin!(give_up);
        let gave_up =
            || Reason::Conflict.because(format!("the lock {} is not free", Quoted(&spec.key)));
        let mut client = self.with_attempt_timeout(self.attempt_timeout.min(spec.ttl / 2));
        client.request_id = None;
        let (mut claim, mut index) = Claim::new(&client, &spec).await?;
        loop {
            let mut turn = claim.tenancy.learn_turn().await;
            if matches!(turn, Turn::Waiting) {
                turn = tokio::select! {
                    biased;
                    () = &mut give_up => Turn::Refused(gave_up()),
                    turn = claim.tenancy.await_turn(index) => turn,
                };
            }
            let cause = match turn {
                Turn::Granted { fence, confirmed_at } => {
                    return Ok(Lock::new(claim, fence, confirmed_at));
                }
                Turn::Refused(error) => {
                    // If this fails too, the session's TTL ends it.
                    let _ = claim.end().await;
                    return Err(error);
                }
                Turn::Dropped | Turn::Waiting => gave_up(),
                Turn::Unknown(outage) => Reason::NotApplied.because(outage.message()),
            };
            (claim, index) = tokio::select! {
                biased;
                () = &mut give_up => return Err(cause),
                joined = Claim::new_after_outage(&client, &spec) => joined?,
            };
        }
    }
}

/// What a renewal shows of a claim.
enum Turn {
    Granted {
        fence: u64,
        confirmed_at: Instant,
    },
    Waiting,
    /// The session has ended, or has lost the key.
    Dropped,
    /// No server has answered in time.
    Unknown(Error),
    Refused(Error),
}

impl Tenancy {
    /// Makes one attempt, so that a confirmation is never much older than its answer.
    async fn try_turn(&self, share_of_ttl: f64) -> Turn {
        let patience = self.ttl.mul_f64(share_of_ttl);
        let client = self.client.with_timeout(Duration::ZERO).with_attempt_timeout(patience);
        let confirmed_at = Instant::now();
        match client.renew_claim(&self.session, &self.key).await {
            Ok(renewed) if renewed.fence > 0 => {
                Turn::Granted { fence: renewed.fence, confirmed_at }
            }
            Ok(_) => Turn::Waiting,
            Err(error) if is_outage(&error) => Turn::Unknown(error),
            Err(error) if matches!(error.reason(), Reason::NotFound | Reason::Conflict) => {
                Turn::Dropped
            }
            Err(error) => Turn::Refused(error),
        }
    }

    /// Tries for one TTL, with growing patience. After that the session must be given up, since its renewals
    /// may still arrive, and would keep a lock that nobody knows of.
    async fn learn_turn(&self) -> Turn {
        let began = Instant::now();
        loop {
            let waited = began.elapsed().div_duration_f64(self.ttl);
            match self.try_turn((2.0 * waited).clamp(ATTEMPT_TIMEOUT, LOST_AFTER)).await {
                Turn::Unknown(_) if began.elapsed() < self.ttl => sleep(RETRY_PAUSE).await,
                turn => return turn,
            }
        }
    }

    /// Renews the session until it no longer waits. It joined the queue at `index`.
    async fn await_turn(&self, index: u64) -> Turn {
        let mut watch = self.client.watch(query::Session::with_id(&self.session)).after(index);
        loop {
            tokio::select! {
                Ok(_) = watch.next() => {}
                () = sleep(self.ttl.mul_f64(RENEW_AFTER)) => {}
            }
            match self.learn_turn().await {
                Turn::Waiting => {}
                turn => return turn,
            }
        }
    }

    /// Renews the session, and returns why the lock is lost.
    async fn keep_renewing(&self, standing: &watch::Sender<Standing>) -> Error {
        let due = |share| standing.borrow().confirmed_at + self.ttl.mul_f64(share);
        loop {
            sleep_until(due(RENEW_AFTER).max(Instant::now() + RETRY_PAUSE)).await;
            let turn = tokio::select! {
                biased;
                () = sleep_until(due(LOST_AFTER)) => return self.unconfirmed(),
                turn = self.try_turn(ATTEMPT_TIMEOUT) => turn,
            };
            match turn {
                Turn::Granted { confirmed_at, .. } => {
                    standing.send_modify(|own| own.confirmed_at = confirmed_at)
                }
                Turn::Unknown(_) => {}
                Turn::Waiting | Turn::Dropped => return self.taken_away(),
                Turn::Refused(error) => return error,
            }
        }
    }

    /// Tells of a loss sooner than the next renewal would.
    async fn watch_key(&self, fence: u64) -> Error {
        // A lock that is held only briefly is not worth a stream.
        sleep(RETRY_PAUSE).await;
        let mut watch = self.client.watch(query::Key::named(&self.key)).after(fence);
        loop {
            match watch.next().await {
                Ok(answer) if answer.value.as_ref().is_none_or(|entry| entry.fence != fence) => {
                    return self.taken_away();
                }
                Ok(_) => {}
                Err(_) => sleep(self.ttl.mul_f64(RENEW_AFTER)).await,
            }
        }
    }

    fn unconfirmed(&self) -> Error {
        let silence = format_duration(self.ttl.mul_f64(LOST_AFTER));
        Reason::Conflict.because(format!(
            "the lock {} is lost, since no server has confirmed it for {silence}",
            Quoted(&self.key)
        ))
    }

    fn taken_away(&self) -> Error {
        Reason::Conflict.because(format!(
            "the lock {} is lost, since its session has ended or its key was taken",
            Quoted(&self.key)
        ))
    }
}

impl Claim {
    /// Joins the queue, and also returns the index at which it did.
    async fn new(client: &Client, spec: &LockSpec) -> Result<(Self, u64), Error> {
        let mut session = SessionSpec::new(&spec.holder).ttl(spec.ttl).lock_delay(spec.ttl);
        session.0.delays_every_loss = true;
        if spec.deletes_key {
            session = session.deleting_keys();
        }
        let session = client.create_session(session).await?.id;
        let wait = KeyOperation::new(KeyVerb::Wait, &spec.key).with_session(&session);
        let tenancy =
            Tenancy { client: client.clone(), session, key: spec.key.clone(), ttl: spec.ttl };
        let mut claim = Self { tenancy, has_ended: false };
        match client.transact([wait]).await {
            Ok(joined) => Ok((claim, joined.index)),
            // The session has not outlasted an outage, which the first renewal will show.
            Err(error) if error.reason() == Reason::Conflict => Ok((claim, 0)),
            Err(error) => {
                if !is_outage(&error) {
                    let _ = claim.end().await;
                }
                Err(error)
            }
        }
    }

    async fn new_after_outage(client: &Client, spec: &LockSpec) -> Result<(Self, u64), Error> {
        loop {
            match Self::new(client, spec).await {
                Err(error) if is_outage(&error) => sleep(spec.ttl.mul_f64(RENEW_AFTER)).await,
                result => return result,
            }
        }
    }

    async fn end(&mut self) -> Result<(), Error> {
        let result = self.tenancy.client.end_session(&self.tenancy.session, true).await;
        self.has_ended = true;
        result.map(drop)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(runtime) = Handle::try_current().ok().filter(|_| !self.has_ended) {
            let Tenancy { client, session, .. } = self.tenancy.clone();
            runtime.spawn(async move { client.end_session(&session, true).await });
        }
    }
}

impl Lock {
    fn new(claim: Claim, fence: u64, confirmed_at: Instant) -> Self {
        let (sender, standing) = watch::channel(Standing { confirmed_at, loss: None });
        let tenancy = claim.tenancy.clone();
        let keeping = async move {
            let loss = tokio::select! {
                biased;
                loss = tenancy.keep_renewing(&sender) => loss,
                loss = tenancy.watch_key(fence) => loss,
            };
            sender.send_modify(|standing| standing.loss = Some(loss));
        };
        Self { claim, fence, standing, _keeper: JoinSet::from_iter([keeping]) }
    }

    /// Higher than that of every earlier grant of this lock. A resource that remembers the highest number
    /// that it has seen can refuse a holder that was paused, and has lost the lock without knowing it.
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// The id of the lock's session, for [`KeyVerb::CheckSession`].
    pub fn session(&self) -> &str {
        &self.claim.tenancy.session
    }

    /// Resolves, with the cause, once the lock is lost or can no longer be confirmed. That is final. The
    /// holder then has until [`Lock::safe_until`] to stop, which is at least a fifth of the TTL.
    pub async fn lost(&self) -> Error {
        let mut standing = self.standing.clone();
        let lost = standing.wait_for(|standing| standing.loss.is_some()).await;
        let loss = lost.ok().and_then(|standing| standing.loss.clone());
        loss.unwrap_or_else(|| self.claim.tenancy.unconfirmed())
    }

    /// Nobody else is granted the lock before this, unless it is released. Each renewal moves it on.
    pub fn safe_until(&self) -> Instant {
        self.standing.borrow().confirmed_at + self.claim.tenancy.ttl.mul_f64(SAFE_FOR)
    }

    /// Passes the lock to the next in the queue at once. If this fails, the lock passes on by its TTL.
    pub async fn release(mut self) -> Result<(), Error> {
        self.claim.end().await
    }
}
