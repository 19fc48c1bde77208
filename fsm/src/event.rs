//! Changes as events, and who wants which.
//!
//! A change shares its row with the state, and is decoded only for a reader.

use std::sync::Arc;

use muster_proto::limits::TOPICS_PER_STREAM;
use muster_proto::v1::event::Subject;
use muster_proto::v1::{
    Event, EventKind, Health, Identity, KeyValue, Node, Reason, Session, StreamEventsRequest,
};
use muster_proto::{Error, Quoted, message, namespace_or_default};
use prost::Message;

use crate::service::Encoded;
use crate::{Rights, Verb};

const ANY: &str = "*";
const OVERHEAD_BYTES: usize = 192;

/// What one command did to one thing.
pub struct Change(What);

enum What {
    Instance { row: Encoded, is_removed: bool, was_passing: bool },
    Node(EventKind, Arc<Node>),
    Identity(Arc<Identity>),
    Key { entry: Box<KeyValue>, is_deleted: bool },
    Session { session: Arc<Session>, has_ended: bool },
}

impl Change {
    pub(crate) fn stored(row: Encoded, was_passing: bool) -> Self {
        Self(What::Instance { row, is_removed: false, was_passing })
    }

    pub(crate) fn removed(row: Encoded) -> Self {
        Self(What::Instance { row, is_removed: true, was_passing: false })
    }

    pub(crate) fn node(kind: EventKind, node: Arc<Node>) -> Self {
        Self(What::Node(kind, node))
    }

    pub(crate) fn identity(identity: Arc<Identity>) -> Self {
        Self(What::Identity(identity))
    }

    /// `entry` has no value, or a few large ones would crowd all other events out of the servers' buffers.
    pub(crate) fn key(entry: KeyValue, is_deleted: bool) -> Self {
        Self(What::Key { entry: entry.into(), is_deleted })
    }

    pub(crate) fn session(session: Arc<Session>, has_ended: bool) -> Self {
        Self(What::Session { session, has_ended })
    }

    /// The event that this is to any reader. An instance that was critical and still is makes none,
    /// unless the reader includes those.
    pub fn event(&self, include_critical: bool) -> Option<Event> {
        let (kind, subject) = match &self.0 {
            What::Instance { row, is_removed, was_passing } => {
                let row = row.decode();
                let is_shown = !is_removed && (include_critical || row.status() == Health::Passing);
                let kind = match is_shown {
                    true => EventKind::ServiceRegistration,
                    false if *is_removed || *was_passing => EventKind::ServiceDeregistration,
                    false => return None,
                };
                (kind, Subject::Instance(row))
            }
            What::Node(kind, node) => (*kind, Subject::Node(Node::clone(node))),
            What::Identity(identity) => {
                let kind = if identity.retired {
                    EventKind::IdentityRetirement
                } else {
                    EventKind::IdentityRegistration
                };
                (kind, Subject::Identity(Identity::clone(identity)))
            }
            What::Key { entry, is_deleted } => {
                let kind = if *is_deleted { EventKind::KeyDeletion } else { EventKind::KeyUpdate };
                (kind, Subject::Key(KeyValue::clone(entry)))
            }
            What::Session { session, has_ended } => {
                let kind =
                    if *has_ended { EventKind::SessionEnd } else { EventKind::SessionUpdate };
                (kind, Subject::Session(Session::clone(session)))
            }
        };
        Some(message!(Event { kind: kind.into(), subject: Some(subject) }))
    }

    /// About how much memory it keeps from being freed.
    pub fn bytes(&self) -> usize {
        OVERHEAD_BYTES
            + match &self.0 {
                What::Instance { row, .. } => row.bytes(),
                What::Node(_, node) => node.encoded_len(),
                What::Identity(identity) => identity.encoded_len(),
                What::Key { entry, .. } => entry.encoded_len(),
                What::Session { session, .. } => session.encoded_len(),
            }
    }
}

/// The events that one stream is for.
pub struct Subscription {
    /// A topic and a key; either may be [`ANY`].
    topics: Vec<(String, String)>,
    namespace: String,
    include_critical: bool,
}

impl TryFrom<&StreamEventsRequest> for Subscription {
    type Error = Error;

    /// As in Nomad, a topic that does not exist is no error, and has no events.
    fn try_from(request: &StreamEventsRequest) -> Result<Self, Error> {
        if request.topics.len() > TOPICS_PER_STREAM {
            return Err(Reason::Invalid.because(format!("topic: the limit is {TOPICS_PER_STREAM}")));
        }
        let parse = |text: &String| match text.split_once(':').unwrap_or((text, ANY)) {
            ("Key", prefix) if !prefix.is_empty() => Ok(("Key".to_owned(), prefix.to_owned())),
            (topic, key) if !topic.is_empty() && !key.is_empty() && !key.contains(':') => {
                Ok((topic.to_owned(), key.to_owned()))
            }
            _ => Err(Reason::Invalid.because(format!(
                "topic: {} is neither TOPIC nor TOPIC:KEY, such as Service:web",
                Quoted(text)
            ))),
        };
        Ok(Self {
            topics: request.topics.iter().map(parse).collect::<Result<_, _>>()?,
            namespace: namespace_or_default(&request.namespace).to_owned(),
            include_critical: request.include_critical,
        })
    }
}

impl Subscription {
    fn wants(&self, topic: &str, keys: &[&str]) -> bool {
        let matches = |(of, key): &(String, String)| {
            (of == ANY || of == topic) && (key == ANY || keys.contains(&&**key))
        };
        self.topics.is_empty() || self.topics.iter().any(matches)
    }

    /// The keys that were given with this very topic. A reader from before keys and sessions would take
    /// their events for lost ones, so it must not get them by asking for all.
    fn keys_named_with<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.topics.iter().filter(move |(of, _)| of == topic);
        named.map(|(_, key)| if key == ANY { "" } else { key })
    }

    /// Refuses a reader that could be sent nothing. A key is authorized as the name of a service.
    pub fn authorize(&self, rights: &Rights) -> Result<(), Error> {
        let asks_for = |topic: &str| {
            self.topics.is_empty() || self.topics.iter().any(|(of, _)| of == ANY || of == topic)
        };
        let reads_services = || match &*self.namespace {
            ANY => rights.may_read_in_some_namespace(),
            namespace if self.wants("Service", &[]) => rights.may_list(namespace),
            namespace => self.topics.iter().any(|(of, key)| {
                (of == ANY || of == "Service") && rights.may_read_service(namespace, key)
            }),
        };
        rights.require(
            rights.manages()
                || asks_for("Service") && reads_services()
                || asks_for("Node")
                    && (rights.node().is_some() || rights.may(Verb::Read, crate::Subject::Nodes))
                || asks_for("Identity") && rights.may_read_some_identity()
                || self
                    .keys_named_with("Key")
                    .any(|prefix| rights.may_some_key(Verb::Read, prefix))
                || self.keys_named_with("Session").next().is_some()
                    && rights.may_some_session(Verb::Read),
        )
    }

    /// Whether an instance that turns critical is sent as registered.
    pub fn includes_critical(&self) -> bool {
        self.include_critical
    }

    /// Whether this reader has asked for `event`, and may see it.
    pub fn takes(&self, event: &Event, rights: &Rights) -> bool {
        match &event.subject {
            Some(Subject::Instance(row)) => {
                (self.namespace == ANY || self.namespace == row.namespace)
                    && self.wants("Service", &[&row.id, &row.job_id, &row.service_name])
                    && rights.may_read_service(&row.namespace, &row.service_name)
            }
            Some(Subject::Node(node)) => {
                self.wants("Node", &[&node.id, &node.name]) && rights.may_read_node(&node.id)
            }
            Some(Subject::Identity(identity)) => {
                self.wants("Identity", &[&identity.name, &identity.pool])
                    && rights.may(Verb::Read, crate::Subject::Identity(&identity.name))
            }
            Some(Subject::Key(entry)) => {
                self.keys_named_with("Key").any(|prefix| entry.key.starts_with(prefix))
                    && rights.may(Verb::Read, crate::Subject::Key(&entry.key))
            }
            Some(Subject::Session(session)) => {
                self.keys_named_with("Session")
                    .any(|key| ["", &session.id, &session.node].contains(&key))
                    && rights.may(Verb::Read, crate::Subject::Session(&session.node))
            }
            _ => false,
        }
    }
}
