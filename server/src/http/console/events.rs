//! The newest events of one service, node or module, from those that this server still holds.

use std::sync::Arc;

use muster_fsm::{GetNode, Query, Rights, State, Subscription, Topic, Within};
use muster_proto::v1::event::Subject;
use muster_proto::v1::{Event, EventKind, Node, StreamEventsRequest};
use muster_proto::{Error, message};
use serde_json::{Value, json};

use super::{ask, subject};
use crate::cluster::Cluster;
use crate::doctor::causes;
use crate::events::MAX_FRAMES;
use crate::http::context::RequestContext;
use crate::http::reply::Reply;
use crate::json::Heading;

const SHOWN: usize = 20;

pub(super) async fn recent(context: RequestContext) -> Reply {
    let all =
        StreamEventsRequest { namespace: "*".into(), include_critical: true, ..Default::default() };
    let query = RecentEvents {
        cluster: context.pipeline().cluster.clone(),
        readable: Subscription::try_from(&all)?,
        within: subject(&context),
        after: context.number("after")?,
    };
    context.read_unshared(query, |style, answer| style.json(&answer)).await
}

struct RecentEvents {
    cluster: Arc<Cluster>,
    readable: Subscription,
    within: Within,
    /// The caller has the events up to this index.
    after: u64,
}

impl RecentEvents {
    /// What has happened, in words, if the event is one that the caller has asked for.
    fn describe(&self, event: &Event, state: &State, rights: &Rights) -> Option<String> {
        match (event.subject.as_ref()?, event.kind()) {
            (Subject::Instance(row), kind) if self.within.holds(row) => Some(match kind {
                EventKind::ServiceDeregistration => "was removed".into(),
                _ => {
                    let grade = format!("is {}", row.grade().name());
                    // The node's present health says nothing about a past event, so only its name is given.
                    let node = ask(GetNode { id: row.node_id.clone() }, state, rights).flatten();
                    let named = node.map(|node| message!(Node { name: node.name }));
                    [vec![grade], causes(row, named.as_ref())].concat().join("; ")
                }
            }),
            (Subject::Node(node), kind) if self.within == Within::Node(node.id.clone()) => {
                Some(match kind {
                    EventKind::NodeDeregistration => "was deleted".into(),
                    _ => format!(
                        "is {}{}",
                        node.status().name(),
                        if node.drained { " and drained" } else { "" }
                    ),
                })
            }
            _ => None,
        }
    }
}

impl Query for RecentEvents {
    type Answer = Value;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        self.readable.authorize(rights)
    }

    fn topic(&self) -> Topic {
        Topic::Events
    }

    fn index(&self, state: &State) -> u64 {
        state.index()
    }

    /// Events that are newer than `state` are left out, since `rights` may not hold for them.
    fn answer(&self, state: &State, rights: &Rights) -> Value {
        let log = self.cluster.events();
        let frames = std::iter::successors(log.newest_up_to(state.index()), |(frame, _)| {
            log.newest_up_to(frame.index.checked_sub(1)?)
        });
        let mut through = self.after;
        let mut rows = Vec::new();
        for (frame, age) in frames.take_while(|(frame, _)| frame.index > self.after) {
            through = through.max(frame.index);
            let events = frame.changes.iter().rev().filter_map(|change| change.event(true));
            let shown = events.filter(|event| self.readable.takes(event, rights)).filter_map(|event| {
                let what = self.describe(&event, state, rights)?;
                let name = match &event.subject {
                    Some(Subject::Node(node)) => &node.name,
                    _ => Heading::from(&event).key,
                };
                let age_ms = age.map(|age| age.as_millis() as u64);
                Some(json!({"Index": frame.index, "AgeMillis": age_ms, "Name": name, "What": what}))
            });
            rows.extend(shown.take(SHOWN - rows.len()));
            if rows.len() == SHOWN {
                break;
            }
        }
        json!({"Through": through, "Rows": rows})
    }

    fn cost(&self, state: &State) -> usize {
        if state.index() > self.after { MAX_FRAMES } else { 1 }
    }
}
