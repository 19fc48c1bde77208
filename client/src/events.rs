use muster_proto::v1::StreamEventsRequest;
use muster_proto::v1::watches_client::WatchesClient;

use crate::feed::Feed;
use crate::query::ANSWER_BYTES;
use crate::unknown::Settle;
use crate::{Client, Error, EventFrame};

/// Which events to follow, and from where.
#[derive(Debug, Clone)]
pub struct EventFilter(StreamEventsRequest);

impl EventFilter {
    /// Every topic, starting with the newest few events that the server has. `namespace` limits
    /// those of instances, and `*` means every namespace.
    pub fn in_namespace(namespace: impl Into<String>) -> Self {
        Self(StreamEventsRequest { namespace: namespace.into(), ..Default::default() })
    }

    /// Only the topics that are added: `Service`, `Node` or `Identity`, each with an optional key,
    /// as in `Service:web`. `Key`, with an optional prefix, and `Session` come only if they are added.
    #[must_use]
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.0.topics.push(topic.into());
        self
    }

    /// Starts with the first change after `index`, such as that of a read.
    #[must_use]
    pub fn after(self, index: u64) -> Self {
        Self(StreamEventsRequest { index: index.saturating_add(1), ..self.0 })
    }

    /// An instance that turns critical comes as a registration with that status, and not as a
    /// deregistration.
    #[must_use]
    pub fn including_critical(self) -> Self {
        Self(StreamEventsRequest { include_critical: true, ..self.0 })
    }
}

/// Yields each change once and in order, across elections and the loss of servers.
///
/// ```no_run
/// use muster_client::{EventFilter, EventKind, query};
///
/// # async fn example(client: muster_client::Client) -> Result<(), muster_client::Error> {
/// let nodes = client.read(query::Nodes::all()).await?;
/// let mut events = client.events(EventFilter::in_namespace("*").topic("Node").after(nodes.index));
/// for event in events.next().await?.events {
///     match event.kind() {
///         EventKind::EventsLost => println!("too slow; read the nodes again"),
///         kind => println!("{kind:?}: {:?}", event.subject),
///     }
/// }
/// # Ok(())
/// # }
/// ```
pub struct Events {
    client: Client,
    /// What resumes the stream.
    request: StreamEventsRequest,
    feed: Feed<EventFrame>,
}

impl Events {
    pub(crate) fn new(client: Client, EventFilter(request): EventFilter) -> Self {
        let request = StreamEventsRequest { stale: client.stale, ..request };
        Self { client, request, feed: Feed::closed() }
    }

    /// Waits for the events of the next index. It fails and resumes as [`Watch::next`](crate::Watch::next) does.
    pub async fn next(&mut self) -> Result<EventFrame, Error> {
        let Self { client, request, feed } = self;
        loop {
            let open = || {
                client.call(request.clone(), |channel, request| async {
                    WatchesClient::new(channel)
                        .max_decoding_message_size(ANSWER_BYTES)
                        .stream_events(request)
                        .await
                })
            };
            let frame = feed.next(client, open).await?;
            request.index = frame.index.saturating_add(1);
            if !frame.events.is_empty() {
                feed.note_progress();
                return Ok(frame.settled());
            }
        }
    }
}
