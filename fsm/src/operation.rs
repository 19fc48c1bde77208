//! What a write must declare about itself.
//!
//! Each table has a file `writes.rs`, with one `impl Operation` for each of its writes. Nothing here
//! has a default, so a write that leaves a question unanswered does not compile.

use muster_proto::check::Problems;
use muster_proto::v1::{EnsureIdentityRequest, Instance};
use muster_proto::{Error, Version};

use crate::command::{Generated, Generator, Request};
use crate::log::GeneratedFields;
use crate::node::Caller;
use crate::step::Step;
use crate::{Rights, State};

/// One kind of write. The leader calls `authorize`, `check` and `generate`, in that order, and logs
/// the request. Every server then calls `authorize` again, and `apply`.
pub(crate) trait Operation: Request {
    /// The cluster version that brought the write. The leader refuses the write until then.
    const SINCE: Version;

    fn properties(&self) -> Properties<'_>;

    /// Decides whether the caller may make the write. Without `--acl`, it is given every right.
    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error>;

    /// Notes what is malformed. A replay skips this, so a later release may be stricter. A limit
    /// that depends on the state, such as the size of a row that the write adds to, belongs in `apply`.
    fn check(&self, state: &State, problems: &mut Problems);

    /// Makes the ids and secrets that `apply` needs, and takes every secret out of the request.
    fn generate(&mut self, generator: &Generator) -> Generated;

    /// Changes the state, and tells `step` which topics have changed. It checks first and mutates
    /// after, so that a rejected write changes nothing.
    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self>;
}

/// What the servers must know about a write in order to route, log and schedule it.
pub(crate) struct Properties<'a> {
    pub(crate) owner: Owner<'a>,
    pub(crate) audit: Audit<'a>,
    pub(crate) cost: Cost,
    pub(crate) renews: Renews<'a>,
}

/// The region that performs a write.
#[derive(Debug, PartialEq)]
pub enum Owner<'a> {
    /// The region that is asked performs it.
    Local,
    /// The region that is asked performs it, but a secondary may first need a number from its primary.
    LocalIfNumbered,
    Primary,
    /// The region that has a local token with this accessor performs it, or else the primary does.
    OfToken(&'a str),
}

/// What the leader's audit line names as the subject of a write.
pub(crate) enum Audit<'a> {
    /// The write is routine, and gets no line.
    Skip,
    Subject(&'a str),
    /// The subject has an id beside its name. The id is empty if the write generates it.
    SubjectWithId {
        name: &'a str,
        id: &'a str,
    },
}

/// How long `apply` may take.
#[derive(PartialEq)]
pub(crate) enum Cost {
    /// The time grows with the size of the request alone.
    ByRequest,
    /// A small request may change many rows, so it is applied where it delays no heartbeat.
    ByState,
}

/// The leases that a write renews if it succeeds.
pub(crate) enum Renews<'a> {
    Nothing,
    /// The write renews the node with this id. It speaks of the present, so its outcome is never
    /// stored, and no flood of other writes may crowd it out.
    Heartbeat(&'a str),
    /// The write renews the node whose id is in its response.
    RegisteredNode,
    /// The write renews those of these instances that have a TTL.
    Instances(&'a [Instance]),
    /// The write renews the session with this id, and is otherwise like a heartbeat.
    Session(&'a str),
    /// The write renews nothing, and changes nothing in any state. Like a renewal, it needs no log.
    OnlyReads,
}

/// What a write is applied with, beside its request.
pub(crate) struct Context {
    /// Which node's secret the caller has shown, if any. That counts even without `--acl`, when the
    /// rights allow everything. So a write that a node must not make checks this in `apply`.
    pub(crate) caller: Caller,
    /// What `authorize` has accepted.
    pub(crate) rights: Rights,
    pub(crate) generated: GeneratedFields,
    /// The leader's time of day when it logged the write.
    pub(crate) unix_ms: u64,
}

pub(crate) type Applied<R> = Result<<R as Request>::Response, Rejection>;

/// Why `apply` has changed nothing.
pub(crate) enum Rejection {
    Refused(Error),
    /// This region is a secondary, and its primary must perform this request first.
    NeedsNumber(EnsureIdentityRequest),
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// The names that every `writes.rs` uses.
pub(crate) mod prelude {
    pub(crate) use muster_proto::check::Problems;
    pub(crate) use muster_proto::v1::*;
    pub(crate) use muster_proto::versions::VERSION_0_2;
    pub(crate) use muster_proto::{Error, FIRST_VERSION, Version};

    pub(crate) use super::{Applied, Audit, Context, Cost, Operation, Owner, Properties, Renews};
    pub(crate) use crate::command::{Generated, Generator};
    pub(crate) use crate::step::Step;
    pub(crate) use crate::{Rights, State};
}
