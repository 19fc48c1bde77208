use std::sync::atomic::Ordering;
use std::time::Duration;

use muster_proto::v1::WatchResponse;
use muster_proto::v1::watches_client::WatchesClient;
use tokio::time::Instant;
use tonic::Streaming;

use crate::query::{ANSWER_BYTES, Query};
use crate::retry::{FIRST_PAUSE, back_off};
use crate::{Answer, Client, Error, Reason};

const LASTING: Duration = Duration::from_secs(1);

/// Follows one query across changes, elections and the loss of servers.
///
/// It yields whole answers, with an index that never falls. A slow reader skips to the newest.
///
/// ```no_run
/// # async fn example(client: muster_client::Client, seen: u64) -> Result<(), muster_client::Error> {
/// let mut watch = client.watch(muster_client::query::Identities::all()).after(seen);
/// let changed = watch.next().await?;
/// println!("{} identities at index {}", changed.value.len(), changed.index);
/// # Ok(())
/// # }
/// ```
pub struct Watch<Q> {
    client: Client,
    query: Q,
    index: u64,
    /// With the position of the server that sends it.
    stream: Option<(usize, Streaming<WatchResponse>)>,
}

impl<Q: Query> Watch<Q> {
    pub(crate) fn new(client: Client, query: Q) -> Self {
        Self { client, query, index: 0, stream: None }
    }

    /// Yields only answers that are newer than `index`.
    #[must_use]
    pub fn after(self, index: u64) -> Self {
        Self { index, stream: None, ..self }
    }

    /// Waits for the next answer.
    ///
    /// It fails if no server can answer within the client's timeout, and the next call then
    /// resumes where this one left off. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Answer<Q::Value>, Error> {
        let (mut failing_since, mut pause) = (None, FIRST_PAUSE);
        loop {
            let (server, stream) = match &mut self.stream {
                Some(open) => open,
                closed => closed.insert(open(&self.client, &self.query, self.index).await?),
            };
            let opened = Instant::now();
            match stream.message().await {
                Ok(Some(update)) => {
                    let unknown = || Reason::Internal.because("the server answered another query");
                    let answer = Answer::new(Q::value(Q::in_update(update).ok_or_else(unknown)?));
                    self.index = answer.index;
                    return Ok(answer);
                }
                ended => {
                    self.client.move_on_from(*server);
                    self.stream = None;
                    // A stream that lasted is a new start. Those that end at once are one outage.
                    if opened.elapsed() > LASTING {
                        (failing_since, pause) = (None, FIRST_PAUSE);
                    } else if failing_since.get_or_insert(opened).elapsed() >= self.client.timeout {
                        let said = ended.err().as_ref().and_then(Error::from_status);
                        return Err(said.unwrap_or_else(|| {
                            Reason::NotApplied.because("the watch keeps breaking off")
                        }));
                    }
                    pause = back_off(pause).await;
                }
            }
        }
    }
}

async fn open<Q: Query>(
    client: &Client,
    query: &Q,
    index: u64,
) -> Result<(usize, Streaming<WatchResponse>), Error> {
    let request = Q::watch_request(query.request(client.read_options(index)));
    let stream = client.call(request, |channel, request| async {
        WatchesClient::new(channel).max_decoding_message_size(ANSWER_BYTES).watch(request).await
    });
    let stream = stream.await?;
    Ok((client.servers.current.load(Ordering::Relaxed), stream))
}
