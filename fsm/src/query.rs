use std::sync::Arc;

use muster_filter::MayGoOn;
use muster_proto::Error;

use crate::{Rights, State};

/// What a waiting reader subscribes to, and a command wakes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Services,
    /// The services of this name, in any case and any namespace. See [`Topic::service`].
    Service(Arc<str>),
    Namespaces,
    Nodes,
    /// The node, its instances and its declaration.
    Node(Arc<str>),
    /// The nodes that have this lower-case name in any case, or have just lost it.
    NodeName(Arc<str>),
    /// Identities and pools.
    Identities,
    Identity(Arc<str>),
    Modules,
    /// Any node's declaration, and so its assignments and its folders.
    Assignments,
    /// Initializers, and what they hold.
    Admission,
    Key(Arc<str>),
    /// No command wakes this itself. It is woken with each [`Topic::Key`] that starts with it.
    KeyPrefix(Arc<str>),
    Sessions,
    Session(Arc<str>),
    /// Tokens, roles and policies.
    Access,
    /// A change to those that may alter what some caller may do.
    Rights,
    /// What regions share, or how far this one has got with it.
    Shared,
    /// Any change that makes an event: to an instance, a node, an identity, a key or a session.
    Events,
    /// A restore, which wakes every waiter.
    Everything,
}

impl Topic {
    pub(crate) fn service(name: &Arc<str>) -> Self {
        let has_capitals = name.bytes().any(|byte| byte.is_ascii_uppercase());
        Self::Service(if has_capitals { name.to_ascii_lowercase().into() } else { name.clone() })
    }
}

/// Sums up the indexes of the records that an answer is made of. Every change to that set of records
/// raises the newest index, or else lowers their number.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Fingerprint {
    newest: u64,
    records: usize,
}

impl FromIterator<u64> for Fingerprint {
    fn from_iter<T: IntoIterator<Item = u64>>(indexes: T) -> Self {
        indexes.into_iter().fold(Self::default(), |sum, index| Self {
            newest: sum.newest.max(index),
            records: sum.records + 1,
        })
    }
}

/// A read of the state.
///
/// Any command that changes the answer raises the index and wakes the topic. The index is at
/// least 1 and never falls. Two states that give one caller the same index give it the same
/// answer.
pub trait Query: Send + Sync + 'static {
    type Answer: Send + 'static;

    /// Its name in logs and metrics. That of its type is that of its gRPC method.
    fn operation() -> &'static str {
        std::any::type_name::<Self>().rsplit("::").next().unwrap_or_default()
    }

    /// Whether the caller may ask at all. A refusal must not depend on what exists.
    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error>;

    /// Whether the answer leaves out what the caller may not read.
    fn is_filtered(&self) -> bool {
        false
    }

    fn topic(&self) -> Topic;

    /// Cheap: a waiter asks on every wake-up.
    fn index(&self, state: &State) -> u64;

    /// For a filtered query whose index would show that a hidden name exists.
    fn index_of_readable(&self, state: &State, _rights: &Rights) -> u64 {
        self.index(state)
    }

    /// The index that a caller is told. A filtered answer changes with its rights too.
    fn index_for(&self, state: &State, rights: &Rights) -> u64 {
        if rights.is_checked() && self.is_filtered() {
            self.index_of_readable(state, rights).max(state.access.rights_index)
        } else {
            self.index(state)
        }
    }

    /// For a query whose index also rises with changes to other records. While the caller's rights
    /// and this stay the same, so does the answer, and a stream need not send it again.
    fn fingerprint(&self, _state: &State, _rights: &Rights) -> Option<Fingerprint> {
        None
    }

    fn answer(&self, state: &State, rights: &Rights) -> Self::Answer;

    /// As [`Self::answer`], but a query whose work its caller chooses stops early once `may_go_on`
    /// says so. The answer must then be thrown away.
    fn answer_while(&self, state: &State, rights: &Rights, _may_go_on: MayGoOn) -> Self::Answer {
        self.answer(state, rights)
    }

    /// Whether the caller has chosen work that may be far more than reading the rows.
    fn is_costly(&self) -> bool {
        false
    }

    /// About how many rows the answer must visit, so that a large one can be built where it
    /// delays nobody.
    fn cost(&self, _state: &State) -> usize {
        1
    }
}
