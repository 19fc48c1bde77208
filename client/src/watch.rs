use muster_proto::v1::WatchResponse;
use muster_proto::v1::watches_client::WatchesClient;

use crate::feed::Feed;
use crate::query::{ANSWER_BYTES, Query};
use crate::{Answer, Client, Error, Reason};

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
    feed: Feed<WatchResponse>,
}

impl<Q: Query> Watch<Q> {
    pub(crate) fn new(client: Client, query: Q) -> Self {
        Self { client, query, index: 0, feed: Feed::closed() }
    }

    /// Yields only answers that are newer than `index`.
    #[must_use]
    pub fn after(self, index: u64) -> Self {
        Self { index, feed: Feed::closed(), ..self }
    }

    /// Waits for the next answer.
    ///
    /// It fails if no server can answer within the client's timeout, and the next call then
    /// resumes where this one left off. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Answer<Q::Value>, Error> {
        let Self { client, query, index, feed } = self;
        let open = || {
            let request = Q::watch_request(query.request(client.read_options(*index)));
            client.call(request, |channel, request| async {
                WatchesClient::new(channel)
                    .max_decoding_message_size(ANSWER_BYTES)
                    .watch(request)
                    .await
            })
        };
        let update = Q::in_update(feed.next(client, open).await?);
        let update =
            update.ok_or_else(|| Reason::Internal.because("the server answered another query"))?;
        let answer = Answer::new(Q::value(update));
        *index = answer.index;
        feed.note_progress();
        Ok(answer)
    }
}
