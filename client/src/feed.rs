//! A stream from one server, which is opened again on another when it breaks.

use std::sync::Arc;
use std::time::Duration;

use muster_platform::Turn;
use tokio::time::Instant;
use tonic::Streaming;

use crate::retry::{FIRST_PAUSE, failure_of};
use crate::servers::{Failure, Server};
use crate::{Client, Error, Reason};

const LASTING: Duration = Duration::from_secs(1);

pub(crate) struct Feed<M> {
    /// With the server that sends it.
    stream: Option<(Arc<Server>, Turn, Streaming<M>)>,
    /// When the streams began to end at once, and how long to wait after the next that does.
    outage: Option<(Instant, Duration)>,
}

impl<M> Feed<M> {
    pub(crate) fn closed() -> Self {
        Self { stream: None, outage: None }
    }

    /// Fails if no server keeps a stream open within the client's timeout. Cancel safe.
    pub(crate) async fn next<F>(
        &mut self,
        client: &Client,
        open: impl Fn() -> F,
    ) -> Result<M, Error>
    where
        F: Future<Output = Result<Streaming<M>, Error>>,
    {
        loop {
            let (server, turn, stream) = match &mut self.stream {
                Some(open) => open,
                closed => {
                    let stream = open().await?;
                    let server = client.servers.current();
                    let turn = server.channel.turn();
                    closed.insert((server, turn, stream))
                }
            };
            let asked = Instant::now();
            let ended = match stream.message().await {
                Ok(Some(message)) => return Ok(message),
                ended => ended.err(),
            };
            let failure = ended.as_ref().map_or(Failure::Refusal, failure_of);
            client.servers.note_failure(server, turn, failure);
            self.stream = None;
            // A stream that lasted is a new start. Those that end at once are one outage.
            let outage = self.outage.take().filter(|_| asked.elapsed() <= LASTING);
            let (since, pause) = outage.unwrap_or((Instant::now(), FIRST_PAUSE));
            if outage.is_some() && since.elapsed() >= client.timeout {
                let said = ended.as_ref().and_then(Error::from_status);
                return Err(said.unwrap_or_else(|| {
                    Reason::NotApplied.because("the stream keeps breaking off")
                }));
            }
            self.outage = Some((since, client.back_off(pause).await));
        }
    }

    /// Ends an outage: the stream has brought something new.
    pub(crate) fn note_progress(&mut self) {
        self.outage = None;
    }
}
