//! Events, in Nomad's shape.

use muster_proto::v1::event::Subject;
use muster_proto::v1::{Event, EventFrame, EventKind};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::to_json::ToJson;

/// The topic of what is said about the stream itself, which every reader gets.
const STREAM: &str = "Stream";

/// How one event is named.
pub struct Heading<'a> {
    pub topic: &'static str,
    pub kind: &'static str,
    pub key: &'a str,
    namespace: &'a str,
    filter_keys: Vec<&'a str>,
}

impl<'a> From<&'a Event> for Heading<'a> {
    fn from(event: &'a Event) -> Self {
        let kind = match event.kind() {
            EventKind::ServiceRegistration => "ServiceRegistration",
            EventKind::ServiceDeregistration => "ServiceDeregistration",
            EventKind::NodeRegistration => "NodeRegistration",
            EventKind::NodeDeregistration => "NodeDeregistration",
            EventKind::NodeDrain => "NodeDrain",
            EventKind::IdentityRegistration => "IdentityRegistration",
            EventKind::IdentityRetirement => "IdentityRetirement",
            EventKind::KeyUpdate => "KeyUpdate",
            EventKind::KeyDeletion => "KeyDeletion",
            EventKind::SessionUpdate => "SessionUpdate",
            EventKind::SessionEnd => "SessionEnd",
            _ => "EventsLost",
        };
        let (topic, key, namespace, filter_keys) = match &event.subject {
            Some(Subject::Instance(row)) => {
                ("Service", &*row.id, &*row.namespace, vec![&*row.job_id, &*row.service_name])
            }
            Some(Subject::Node(node)) => ("Node", &*node.id, "", vec![&*node.name]),
            Some(Subject::Identity(identity)) => {
                ("Identity", &*identity.name, "", vec![&*identity.pool])
            }
            Some(Subject::Key(entry)) => ("Key", &*entry.key, "", Vec::new()),
            Some(Subject::Session(session)) => ("Session", &*session.id, "", vec![&*session.node]),
            _ => (STREAM, "", "", Vec::new()),
        };
        Self { topic, kind, key, namespace, filter_keys }
    }
}

impl Heading<'_> {
    fn with(self, index: u64, payload: Value) -> Value {
        json!({
            "Topic": self.topic,
            "Type": self.kind,
            "Key": self.key,
            "Namespace": self.namespace,
            "FilterKeys": self.filter_keys,
            "Index": index,
            "Payload": payload,
        })
    }
}

/// One event of `index`, as the stream has it.
pub(crate) fn event(index: u64, event: &Event) -> Value {
    let payload = match &event.subject {
        Some(Subject::Instance(row)) => json!({"Service": row.to_json()}),
        Some(Subject::Node(node)) => json!({"Node": node.to_json()}),
        Some(Subject::Identity(identity)) => json!({"Identity": identity.to_json()}),
        Some(Subject::Key(entry)) => json!({"Key": entry.to_json()}),
        Some(Subject::Session(session)) => json!({"Session": session.to_json()}),
        _ => json!({}),
    };
    Heading::from(event).with(index, payload)
}

impl ToJson for EventFrame {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        frame(self.index, self.events.iter().map(|one| event(self.index, one)).collect())
    }
}

fn frame(index: u64, events: Vec<Value>) -> impl Serialize + JsonSchema {
    #[derive(Serialize, JsonSchema)]
    #[serde(rename_all = "PascalCase")]
    struct Frame {
        index: u64,
        events: Vec<Value>,
    }
    Frame { index, events }
}

/// Says something about the stream itself, as of an index.
pub(crate) struct StreamNotice {
    pub(crate) kind: &'static str,
    pub(crate) index: u64,
}

impl ToJson for StreamNotice {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        let Self { kind, index } = *self;
        let heading =
            Heading { topic: STREAM, kind, key: "", namespace: "", filter_keys: Vec::new() };
        frame(index, vec![heading.with(index, json!({}))])
    }
}
