//! The client library of muster, a registry of services and of the uids they run as.
//!
//! A [`Client`] takes the rpc addresses of several servers. It moves to another when one fails,
//! and sends a write again under the same request id, so that the write applies once. It needs a
//! tokio runtime.
//!
//! ```no_run
//! use muster_client::{Client, Registration, query};
//!
//! # async fn example() -> Result<(), muster_client::Error> {
//! let client = Client::new(["10.0.0.1:7647", "10.0.0.2:7647", "10.0.0.3:7647"])?;
//!
//! let uid = client.ensure_identity("web").await?.identity.uid;
//! println!("web runs as {uid}");
//!
//! client.register([Registration::new("web", "web-1").address("10.0.0.7").port(8080)]).await?;
//!
//! let mut watch = client.watch(query::Service::named("web"));
//! loop {
//!     for instance in watch.next().await?.value.instances {
//!         println!("{}:{}", instance.address, instance.port);
//!     }
//! }
//! # }
//! ```
//!
//! # Failures
//!
//! Match on [`Error::reason`]. Only [`Reason::OutcomeUnknown`] leaves it open whether a write was
//! applied; after any other error it was not.
//!
//! ```no_run
//! use muster_client::{Claim, Client, Reason};
//!
//! # async fn example(client: Client) {
//! match client.ensure_identity(Claim::new("films").uid(50_123)).await {
//!     Ok(ensured) => println!("adopted as {}", ensured.identity.account),
//!     Err(error) if error.reason() == Reason::Conflict => println!("taken: {error}"),
//!     Err(error) => println!("failed: {error}"),
//! }
//! # }
//! ```

#![warn(missing_docs)]
#![cfg_attr(not(test), warn(clippy::disallowed_methods, clippy::disallowed_types))]

mod access;
mod admission;
mod client;
mod events;
mod feed;
mod following;
mod keys;
mod lock;
mod modules;
mod operator;
pub mod query;
mod relay;
mod requests;
mod retry;
mod servers;
mod tls;
mod unknown;
mod watch;
mod writes;

pub use access::{IssuedToken, PolicySpec, RoleSpec, TokenSpec};
pub use admission::{InitializerSpec, Verdict};
pub use client::{Answer, Client};
pub use events::{EventFilter, Events};
pub use keys::SessionSpec;
pub use lock::{Lock, LockSpec};
pub use modules::{AssignmentSpec, ModuleSpec};
pub use muster_proto::Error;
pub use muster_proto::v1::event::Subject;
pub use muster_proto::v1::{
    AccountFormat, Assignment, CheckHealthResponse, CheckStatus, ClusterStatus, ConsulFields,
    ConsulSession, Declaration, Event, EventFrame, EventKind, Explanation, FailedOperation, Folder,
    FolderState, Health, HealthCheck, Held, HeldObject, HostReport, Identity,
    ImportIdentitiesResponse, Initializer, InitializerRule, Initializers, Instance, KeyOperation,
    KeyValue, KeyVerb, Module, ModuleReport, ModuleState, ModuleStatus, Namespace, Node,
    NodeStatus, ObjectKind, OnTimeout, Policy, Pool, Range, Reason, RegionStatus,
    RegisterInstancesResponse, RestoreBackupResponse, RevisionResponse, Role, RoleLink, Server,
    ServiceIdentity, ServiceSummary, Session, Token, TransactResponse,
};
pub use operator::Download;
#[doc(hidden)]
pub use relay::Relayed;
pub use requests::{Claim, Import, NamespaceSpec, NodeSpec, PoolSpec, Registration};
pub use tls::Tls;
pub use watch::Watch;
pub use writes::{Ensured, Heard, NodeCredentials};
