//! The messages for people that the state holds.
//!
//! A release may reword one without a new cluster version, so two servers can hold different text
//! for the same state. Nothing may depend on that text: not the size of a table, and not the digest.
//! While the cluster version is 0.1.0 the size of stored outcomes does count, as it did in that
//! release, and a recorded log pins their text.

use muster_proto::v1::Initializers;
use prost::Message;

use crate::log::record::Content;
use crate::log::{Outcome, outcome};

/// Empties every message in `outcome`, and returns how many there were.
pub(crate) fn strip_outcome(outcome: &mut Outcome) -> usize {
    use outcome::Result::*;
    match &mut outcome.result {
        Some(Refusal(refusal)) => {
            refusal.message.clear();
            1
        }
        // A release may also add a warning, so they count as one.
        Some(Revision(revision)) => {
            revision.warnings.clear();
            1 + strip_failure(&mut revision.initializers)
        }
        Some(Imported(report)) => {
            report.conflicts.iter_mut().chain(&mut report.strays).map(String::clear).count()
        }
        Some(Registered(registered)) => {
            registered.held.iter_mut().map(|held| strip_failure(&mut held.initializers)).sum()
        }
        Some(
            Written(_) | Node(_) | Identity(_) | Pool(_) | Restored(_) | Heard(_) | Token(_)
            | Policy(_) | Role(_) | NeedsNumber(_) | Transacted(_) | Session(_),
        )
        | None => 0,
    }
}

/// Empties every message in a record of the state.
pub(crate) fn strip_record(content: &mut Content) {
    use Content::*;
    match content {
        StoredOutcome(stored_outcome) => {
            if let Ok(mut outcome) = Outcome::decode(&stored_outcome.outcome[..]) {
                strip_outcome(&mut outcome);
                stored_outcome.outcome = outcome.encode_to_vec();
            }
        }
        Hold(hold) => {
            if let Some(held) = &mut hold.held {
                strip_failure(&mut held.initializers);
            }
        }
        Difference(difference) => difference.cause.clear(),
        Counters(_) | Namespace(_) | Node(_) | Space(_) | Service(_) | Instance(_) | Pool(_)
        | Identity(_) | Staging(_) | Owner(_) | Policy(_) | Role(_) | Token(_) | Revision(_)
        | Host(_) | Assignment(_) | FullAssignment(_) | Folder(_) | Initializer(_)
        | Secondary(_) | Joined(_) | Key(_) | DeletedKey(_) | LockDelay(_) | Session(_) => {}
    }
}

/// A timeout is a failure in the server's own words. Whether there is a failure is state.
fn strip_failure(list: &mut Option<Initializers>) -> usize {
    let Some(list) = list.as_mut().filter(|list| !list.failure.is_empty()) else { return 0 };
    list.failure = "failed".into();
    1
}
