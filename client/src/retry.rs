//! The one retry loop.

use std::error::Error as _;
use std::time::Duration;

use muster_proto::limits::BODY_BYTES;
use muster_proto::versions::requirement_of;
use muster_proto::{FIRST_VERSION, Version, header};
use prost::{Message, Name};
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use crate::servers::{Failure, Server};
use crate::{Client, Error, Reason};

pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

impl Client {
    /// Makes a call that is safe to repeat.
    pub(crate) async fn call<M, T, F>(
        &self,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<T, Error>
    where
        M: Message + Name + Clone,
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call_stating_version(None, message, send).await
    }

    /// Makes a call whose attempts share a request id.
    pub(crate) async fn write<M, T, F>(
        &self,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<T, Error>
    where
        M: Message + Name + Clone,
        F: Future<Output = Result<Response<T>, Status>>,
    {
        if message.encoded_len() > BODY_BYTES {
            return Err(Reason::TooLarge
                .because(format!("the request is larger than {BODY_BYTES} bytes; split it")));
        }
        let chosen = self.request_id.as_deref().filter(|id| !id.trim().is_empty());
        let id = chosen.map_or_else(|| self.platform().random.uuid(), str::to_owned);
        self.call_stating_version(Some(&id), message, send).await
    }

    /// An older server drops the fields that it does not know, so it is told to refuse the call.
    async fn call_stating_version<M, T, F>(
        &self,
        request_id: Option<&str>,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<T, Error>
    where
        M: Message + Name + Clone,
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let Some(feature) = requirement_of(&message) else {
            return self.attempts(self.metadata(request_id, &FIRST_VERSION)?, message, send).await;
        };
        let metadata = self.metadata(request_id, &feature.version)?;
        self.attempts(metadata, message, send).await.map_err(|error| feature.blame(error))
    }

    pub(crate) fn metadata(
        &self,
        request_id: Option<&str>,
        min_version: &Version,
    ) -> Result<MetadataMap, Error> {
        let bearer = self.token.as_ref().map(|token| format!("Bearer {token}"));
        let entries = [
            ("authorization", "token", bearer),
            (header::CLUSTER, "cluster id", self.cluster.as_deref().map(str::to_owned)),
            (header::REGION, "region", self.region.as_deref().map(str::to_owned)),
            (header::IDEMPOTENCY_KEY, "request id", request_id.map(str::to_owned)),
            (header::MIN_VERSION, "version", Some(min_version.to_string())),
        ];
        let mut metadata = MetadataMap::new();
        for (name, what, value) in entries {
            if let Some(value) = value {
                let invalid =
                    |_| Reason::Invalid.because(format!("the {what} is not plain ASCII text"));
                metadata.insert(name, value.parse().map_err(invalid)?);
            }
        }
        Ok(metadata)
    }

    async fn attempts<M: Clone, T, F>(
        &self,
        metadata: MetadataMap,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let request_id = metadata.get(header::IDEMPOTENCY_KEY).and_then(|id| id.to_str().ok());
        let mut history = History { request_id, may_have_applied: false, server_said: None };
        let deadline = Instant::now() + self.timeout;
        let mut pause = FIRST_PAUSE;
        let mut round = self.servers.round(self.is_pinned);
        let mut last_error = None;
        loop {
            let server = round.next();
            if server.is_none() && Instant::now() < deadline {
                pause = self.back_off(pause).await;
                round = self.servers.round(self.is_pinned);
            }
            if let Some(error) = last_error.take_if(|_| Instant::now() >= deadline) {
                return Err(history.give_up(error));
            }
            let Some(server) = server else { continue };
            let turn = server.channel.turn();
            let request = self.request_to(&server, metadata.clone(), message.clone());
            let began = Instant::now();
            let sent = timeout(self.attempt_timeout, send(turn.channel.clone(), request)).await;
            let status = match sent.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer")))
            {
                Ok(response) => {
                    self.servers.prefer(&server);
                    self.follow_voters();
                    return Ok(response.into_inner());
                }
                Err(status) => status,
            };
            // A refusal that settles the call is an answer too.
            let error =
                history.record(&server.address, &status).inspect_err(|_| self.follow_voters())?;
            last_error = Some(error);
            self.servers.note_failure(&server, &turn, failure_of(&status));
            round.note_time(began.elapsed());
        }
    }

    /// Another cluster may by now have the address of a voter that was learned. A call for another
    /// region cannot say so, since its header is for that region.
    fn request_to<M>(&self, server: &Server, mut metadata: MetadataMap, message: M) -> Request<M> {
        if self.cluster.is_none()
            && self.region.is_none()
            && let Some(Ok(cluster_id)) = server.learned_from.as_ref().map(|id| id.parse())
        {
            metadata.insert(header::CLUSTER, cluster_id);
        }
        Request::from_parts(metadata, Default::default(), message)
    }

    /// Sleeps for at least half of `pause`, and returns the next pause.
    pub(crate) async fn back_off(&self, pause: Duration) -> Duration {
        sleep(pause - self.platform().random.up_to(pause / 2)).await;
        LONGEST_PAUSE.min(pause * 2)
    }
}

pub(crate) fn failure_of(status: &Status) -> Failure {
    if Error::from_status(status).is_some() { Failure::Refusal } else { Failure::Silence }
}

/// What the failed attempts of one call add up to.
struct History<'a> {
    /// Only a write has one.
    request_id: Option<&'a str>,
    may_have_applied: bool,
    /// A server's reason says more than another's silence.
    server_said: Option<Error>,
}

impl History<'_> {
    /// `Ok` if another attempt is worth making, `Err` if this failure is the call's result.
    fn record(&mut self, address: &str, status: &Status) -> Result<Error, Error> {
        let Some(error) = Error::from_status(status) else {
            return self.record_transport_failure(address, status);
        };
        match error.reason() {
            Reason::OutcomeUnknown | Reason::Internal => self.may_have_applied = true,
            Reason::NotApplied | Reason::OverLimit => {}
            // Refused before the log was consulted, so it says nothing of an earlier attempt.
            Reason::VersionGate | Reason::UnknownRegion if self.may_have_applied => {}
            _ => return Err(error),
        }
        self.server_said = Some(error.clone());
        Ok(error)
    }

    fn record_transport_failure(&mut self, address: &str, status: &Status) -> Result<Error, Error> {
        let causes = || std::iter::successors(status.source(), |&cause| cause.source());
        let cause =
            causes().last().map_or_else(|| status.message().to_owned(), ToString::to_string);
        let reason = match status.code() {
            Code::Unimplemented => Reason::VersionGate,
            Code::OutOfRange => Reason::TooLarge,
            _ => {
                self.may_have_applied |= !causes().any(|cause| cause.is::<tonic::ConnectError>());
                let hint = if status.code() == Code::DeadlineExceeded {
                    ""
                } else {
                    "; is that a running server's rpc address, and do both ends use TLS or neither?"
                };
                let message = format!("no answer from {address}: {cause}{hint}");
                return Ok(Reason::NotApplied.because(message));
            }
        };
        let error = reason
            .because(format!("{address} does not take this request: {} {cause}", status.code()));
        if self.may_have_applied { Ok(error) } else { Err(error) }
    }

    /// After one attempt of unknown outcome, no later "not applied" speaks for the whole call.
    fn give_up(self, last: Error) -> Error {
        let last = self.server_said.unwrap_or(last);
        match self.request_id.filter(|_| self.may_have_applied) {
            Some(id) => Reason::OutcomeUnknown.because(format!(
                "the write with request id {id} may or may not have been applied; last, {last}"
            )),
            None => last,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Makes a write whose attempts fail as scripted, the last failure repeating. Returns its
    /// reason and the request ids that were sent.
    async fn write_failing(script: &[Reason]) -> (Reason, Vec<String>) {
        let client = Client::new(["127.0.0.1:1"]).unwrap().with_timeout(Duration::from_secs(1));
        let ids = RefCell::new(Vec::new());
        let result: Result<(), _> = client
            .write((), |_, request| {
                let mut ids = ids.borrow_mut();
                let reason = script[ids.len().min(script.len() - 1)];
                ids.push(
                    request
                        .metadata()
                        .get(header::IDEMPOTENCY_KEY)
                        .unwrap()
                        .to_str()
                        .unwrap()
                        .to_owned(),
                );
                std::future::ready(Err(reason.because("scripted").into_status()))
            })
            .await;
        (result.unwrap_err().reason(), ids.into_inner())
    }

    #[tokio::test(start_paused = true)]
    async fn after_an_unknown_attempt_only_a_recorded_outcome_settles_the_call() {
        use Reason::*;
        assert_eq!(write_failing(&[NotApplied]).await.0, NotApplied);
        assert_eq!(write_failing(&[OutcomeUnknown, NotApplied]).await.0, OutcomeUnknown);
        assert_eq!(write_failing(&[OutcomeUnknown, OverLimit]).await.0, OutcomeUnknown);
        assert_eq!(write_failing(&[OutcomeUnknown, VersionGate]).await.0, OutcomeUnknown);
        assert_eq!(write_failing(&[OutcomeUnknown, NotApplied, Conflict]).await.0, Conflict);
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_share_one_request_id_and_a_refusal_ends_them() {
        let (_, ids) =
            write_failing(&[Reason::OutcomeUnknown, Reason::NotApplied, Reason::Invalid]).await;
        assert_eq!(ids, [ids[0].as_str(); 3]);
        assert_ne!(write_failing(&[Reason::Invalid]).await.1[0], ids[0]);
    }
}
