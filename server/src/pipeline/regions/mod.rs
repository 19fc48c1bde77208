//! The pipeline's part in regions. A cluster that is alone runs none of it.
//!
//! Each region is a Raft cluster of its own. One is the primary, and owns what must be the same
//! everywhere: pools, identities, namespaces, policies, roles and global tokens. A secondary sends
//! writes of those records to the primary ([`writes`]), and its leader fetches the primary's changes
//! and logs them as commands ([`replication`]). The primary answers both ([`for_secondaries`]).
//!
//! # Invariants
//!
//! - Only the primary issues a number, so no two regions can give one number to different names.
//! - A cluster's role is fixed when it is founded. A server whose flags contradict it stops.
//! - A secondary records its primary's cluster id at their first contact. From then on it takes
//!   changes only from that cluster, or from a cluster that was restored from it.
//! - A change is applied together with the cursor that follows it, so none is lost or applied twice.
//! - A write at the primary is answered once it has come back to this server, so its caller can read
//!   it here. A new token is the exception, since its secret can be shown only once.
//! - A local token counts only in its own region.
//! - Without its primary, a secondary goes on with all that it owns.
//!
//! # After a crash
//!
//! The cursors are in the replicated state, so the next leader fetches from where the last one
//! stopped.

mod for_secondaries;
mod replication;
mod statuses;
mod writes;

pub(crate) use for_secondaries::ForSecondaries;
pub(super) use replication::Replicator;
pub(super) use statuses::RegionStatuses;
pub(super) use writes::SecondaryWrites;
