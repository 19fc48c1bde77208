//! The replicated state, the commands that change it and the queries that read it.
//!
//! Everything here is a pure function: no clock, no randomness, no I/O of its own. Whatever
//! depends on state is decided in [`State::apply`], which checks first and mutates after, so a
//! refused command changes nothing.
//!
//! Tables are persistent maps. Cloning the [`State`] is therefore cheap, which is how readers and
//! snapshots get a fixed view while writes go on. While such a view is held, a write copies the path
//! from the root to each row that it touches.

#![warn(clippy::disallowed_methods, clippy::disallowed_types)]

mod access;
mod admission;
mod apply;
mod command;
mod consul;
mod counts;
mod event;
mod glob;
mod hashed;
mod identity;
mod keys;
mod liveness;
mod module;
mod namespace;
mod node;
mod operation;
mod outcomes;
mod query;
mod region;
mod restore;
mod service;
mod snapshot;
mod spellings;
mod state;
mod step;
mod unreadable;
mod versions;
mod wording;

pub use access::{
    ExplainAccess, GetPolicy, GetRemoteToken, GetRole, GetToken, ListPolicies, ListRoles,
    ListTokens, Rights, Subject, Verb, policy_warnings,
};
pub use admission::{GetInitializer, ListHeld, ListInitializers};
pub use command::{AuditSubject, Origin, Request};
pub use consul::{CatalogRead, CheckRights, Right, Scope};
pub use event::{Change, Subscription};
pub use identity::{ExportIdentities, GetIdentity, ListIdentities, ListPools};
pub use keys::{GetKey, GetSession, ListKeys, ListSessions};
pub use liveness::{DryRun, Lease, LeaseTerms};
pub use module::{GetDeclaration, GetModule, ListAssignments, ListFolders, ListModules};
pub use muster_filter::MayGoOn;
pub use namespace::{GetNamespace, ListNamespaces};
pub use node::{GetNode, ListNodes};
pub use operation::Owner;
pub use query::{Fingerprint, Query, Topic};
pub use region::{Changes, Secondary};
pub use restore::Backup;
pub use service::{
    FoundInstances, GetService, Inventory, ListInstances, ListServices, Page, Resolution,
    ResolveName, Search, SearchInstances, Within,
};
pub use snapshot::next_record;
pub use state::State;
pub use step::Effects;
pub use unreadable::Unreadable;

/// The messages of the log and of snapshots.
#[allow(clippy::large_enum_variant)]
pub mod log {
    include!(concat!(env!("OUT_DIR"), "/muster.fsm.v1.rs"));

    /// Their `.proto` files and all that those import, as an encoded `FileDescriptorSet`.
    pub const SCHEMA: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/schema.bin"));
}
