//! Where the facts behind the names come from.

use muster_proto::Error;
use muster_proto::v1::{NameTarget, ResolveNameRequest};

pub trait Directory: Send + Sync + 'static {
    /// Begins the answer to one query. A denial becomes REFUSED, and any other error SERVFAIL.
    fn open(&self) -> impl Future<Output = Result<impl Reading, Error>> + Send;
}

/// The lookups of one query, which may follow a chain of names.
pub trait Reading: Send + Sync {
    /// Gives `take` what the cluster has for `request`. That work grows with the number of targets, so
    /// it may be done on another thread.
    fn resolve<T: Send + 'static>(
        &self,
        request: ResolveNameRequest,
        take: impl FnOnce(Found) -> T + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> + Send;

    /// The servers' rpc addresses.
    fn servers(&self) -> impl Future<Output = Result<Vec<String>, Error>> + Send;

    /// The datacenter of the server or agent that answers.
    fn datacenter(&self) -> String;

    /// An index that rises as the cluster changes. It is the zone's serial number.
    fn index(&self) -> u64;
}

pub struct Found<'a> {
    pub exists: bool,
    pub targets: &'a [NameTarget],
}
