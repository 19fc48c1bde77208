use std::sync::Arc;

use crate::State;

/// What a waiting reader subscribes to, and a command wakes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Services,
    /// The services of this name, in any namespace.
    Service(Arc<str>),
    Namespaces,
    Nodes,
    /// The node, and its instances.
    Node(Arc<str>),
    /// Identities and pools.
    Identities,
    Identity(Arc<str>),
    /// Any change that makes an event: to an instance, a node or an identity.
    Events,
    /// A restore, which wakes every waiter.
    Everything,
}

/// A read of the state.
///
/// Any command that changes the answer raises the index and wakes the topic. The index is at
/// least 1 and never falls. Two states that give the same index give the same answer.
pub trait Query: Send + Sync + 'static {
    type Answer: Send + 'static;

    fn topic(&self) -> Topic;

    /// Cheap: a waiter asks on every wake-up.
    fn index(&self, state: &State) -> u64;

    fn answer(&self, state: &State) -> Self::Answer;

    /// About how many rows the answer must visit, so that a large one can be built where it
    /// delays nobody.
    fn cost(&self, _state: &State) -> usize {
        1
    }
}
