//! Initializers: setting them up, and being the controller of one.

use std::convert::Infallible;
use std::time::Duration;

use muster_proto::limits::FAILURE_BYTES;
use muster_proto::v1::admission_client::AdmissionClient;
use muster_proto::v1::*;
use muster_proto::{message, one_line};
use tokio::time::sleep;

use crate::requests::whole_ms;
use crate::writes::send;
use crate::{Client, Error, query};

/// A pass takes this many objects, or twice as many as the last pass left for later.
const OBJECTS_AT_ONCE: u32 = 1024;
const PAUSE: Duration = Duration::from_secs(1);

/// An initializer to make or replace.
#[derive(Debug, Clone)]
pub struct InitializerSpec(Initializer);

impl InitializerSpec {
    /// It needs a rule. It has order 0 and no timeout, unless those are set.
    pub fn new(name: impl Into<String>) -> Self {
        Self(message!(Initializer { name: name.into() }))
    }

    /// Adds a rule. Any one puts the initializer on a new object's list.
    #[must_use]
    pub fn rule(mut self, rule: InitializerRule) -> Self {
        self.0.rules.push(rule);
        self
    }

    /// Lower ones act first.
    #[must_use]
    pub fn order(mut self, order: i32) -> Self {
        self.0.order = order;
        self
    }

    /// How long each of its turns may take, and what then becomes of the object.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration, then: OnTimeout) -> Self {
        self.0.timeout_ms = whole_ms(timeout);
        self.0.on_timeout = then.into();
        self
    }
}

/// To store again one that was read.
impl From<Initializer> for InitializerSpec {
    fn from(initializer: Initializer) -> Self {
        Self(initializer)
    }
}

/// What a controller makes of one held object.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// On to the next initializer, or into view.
    Done,
    /// It stays hidden, and its owner is shown this reason.
    Failed(String),
    /// Ask again in a second.
    Later,
}

impl Client {
    /// Makes or replaces an initializer.
    pub async fn put_initializer(
        &self,
        InitializerSpec(initializer): InitializerSpec,
    ) -> Result<u64, Error> {
        Ok(send!(
            self,
            AdmissionClient::put_initializer,
            PutInitializerRequest { initializer: Some(initializer) }
        )?
        .index)
    }

    /// Deletes an initializer. Whatever waits for it, or was failed by it, moves on.
    pub async fn delete_initializer(&self, name: &str) -> Result<u64, Error> {
        Ok(send!(
            self,
            AdmissionClient::delete_initializer,
            DeleteInitializerRequest { name: name.into() }
        )?
        .index)
    }

    /// Releases a node's instances, and lets its new ones through, until [`Client::end_exemption`].
    pub async fn exempt_node(&self, id: &str) -> Result<u64, Error> {
        Ok(send!(
            self,
            AdmissionClient::exempt_node,
            ExemptNodeRequest { id: id.into(), enable: true }
        )?
        .index)
    }

    /// Has initializers hold the node's new instances again.
    pub async fn end_exemption(&self, id: &str) -> Result<u64, Error> {
        Ok(send!(
            self,
            AdmissionClient::exempt_node,
            ExemptNodeRequest { id: id.into(), enable: false }
        )?
        .index)
    }

    /// Ends an initializer's turn, with a failure or without. It is a conflict if the turn is
    /// another's, or if the object has changed since `held` was read.
    pub async fn complete(
        &self,
        initializer: &str,
        held: &Held,
        failure: Option<&str>,
    ) -> Result<u64, Error> {
        let Held { kind, namespace, id, modify_index, .. } = held.clone();
        let failure = failure.map(as_failure).unwrap_or_default();
        let request = CompleteRequest {
            initializer: initializer.into(),
            kind,
            namespace,
            id,
            failure,
            modify_index,
        };
        Ok(send!(self, AdmissionClient::complete, request)?.index)
    }

    /// Is the controller of `initializer`: has `act` judge each object whose turn has come, one at a
    /// time, and reports its verdict. It outlasts outages, and ends only with an error that will not
    /// pass, such as a denial.
    ///
    /// `act` must bear being repeated: after a crash, after a change to the object, or by a second
    /// controller. A change by `act` itself counts too, so it is asked once more after one.
    ///
    /// A controller may start before its initializer is made. If there is none of that name, it logs a
    /// warning through `tracing`, provided that its token may read initializers.
    ///
    /// ```no_run
    /// use muster_client::Verdict;
    ///
    /// # async fn example(client: muster_client::Client) {
    /// let Err(error) = client.control("ports", async |object| match &object.instance {
    ///     Some(instance) if instance.port < 1024 => Verdict::Failed("choose a higher port".into()),
    ///     _ => Verdict::Done,
    /// }).await;
    /// # }
    /// ```
    pub async fn control(
        &self,
        initializer: &str,
        mut act: impl AsyncFnMut(&HeldObject) -> Verdict,
    ) -> Result<Infallible, Error> {
        if let Ok(found) = self.read(query::Initializer::named(initializer)).await
            && found.value.is_none()
        {
            tracing::warn!(
                "there is no initializer {initializer:?}, so its controller has nothing to do yet; \
                 see `muster initializer list`"
            );
        }
        let mut limit = OBJECTS_AT_ONCE;
        loop {
            match self.control_once(initializer, limit, &mut act).await {
                Ok(0) => limit = OBJECTS_AT_ONCE,
                Ok(postponed) => {
                    limit = OBJECTS_AT_ONCE.max(postponed.saturating_mul(2));
                    sleep(PAUSE).await;
                }
                Err(error)
                    if !matches!(
                        error.reason(),
                        Reason::NotApplied | Reason::OutcomeUnknown | Reason::OverLimit
                    ) =>
                {
                    return Err(error);
                }
                Err(_) => sleep(PAUSE).await,
            }
        }
    }

    /// Waits for objects, and judges the oldest `limit`. Returns how many are to be judged later.
    async fn control_once(
        &self,
        initializer: &str,
        limit: u32,
        act: &mut impl AsyncFnMut(&HeldObject) -> Verdict,
    ) -> Result<u32, Error> {
        let waiting = query::Held::all().awaiting(initializer).limit(limit);
        let mut watch = self.watch(waiting.clone());
        let mut objects = Vec::new();
        let mut postponed = 0;
        while objects.is_empty() {
            objects = watch.next().await?.value;
        }
        drop(watch);
        for (object, held) in
            objects.iter().filter_map(|object| Some((object, object.held.as_ref()?)))
        {
            let completed = match act(object).await {
                Verdict::Done => self.complete(initializer, held, None).await,
                Verdict::Failed(reason) => self.complete(initializer, held, Some(&reason)).await,
                Verdict::Later => {
                    postponed += 1;
                    continue;
                }
            };
            match completed {
                Err(error) if matches!(error.reason(), Reason::Conflict | Reason::NotFound) => {}
                // A caller who may not read every service is denied an object that is gone.
                Err(error)
                    if error.reason() == Reason::Denied
                        && !self.is_among(waiting.clone(), held).await? => {}
                completed => {
                    completed?;
                }
            }
        }
        Ok(postponed)
    }

    async fn is_among(&self, waiting: query::Held, held: &Held) -> Result<bool, Error> {
        let waiting = self.read(waiting).await?.value;
        Ok(waiting.iter().any(|object| object.held.as_ref() == Some(held)))
    }
}

/// An empty failure would mean success.
fn as_failure(reason: &str) -> String {
    let reason = one_line(reason, FAILURE_BYTES);
    if reason.is_empty() { "no reason was given".into() } else { reason }
}
