//! A stream from one server, which is opened again on another when it breaks.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;
use tonic::Streaming;

use crate::retry::FIRST_PAUSE;
use crate::{Client, Error, Reason};

const LASTING: Duration = Duration::from_secs(1);

pub(crate) struct Feed<M> {
    /// With the position of the server that sends it.
    stream: Option<(usize, Streaming<M>)>,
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
            let (server, stream) = match &mut self.stream {
                Some(open) => open,
                closed => {
                    let stream = open().await?;
                    closed.insert((client.servers.current.load(Ordering::Relaxed), stream))
                }
            };
            let asked = Instant::now();
            let ended = match stream.message().await {
                Ok(Some(message)) => return Ok(message),
                ended => ended.err(),
            };
            client.move_on_from(*server);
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
