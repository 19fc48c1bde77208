//! Consul's HTTP API, as servers and agents share it: its routes, its bodies and its answers.
//!
//! This crate only translates. A server answers from the cluster's state. An agent answers the routes
//! about its own node, and relays every other request to a server as it came.

mod catalog;
mod definitions;
mod fields;
mod filters;
mod keys;
mod listing;
mod own;
mod reply;
mod request;
mod route;
mod sessions;
#[cfg(test)]
mod tests;
mod views;

pub use catalog::{CatalogDeregistration, CatalogRegistration, RightAsked, RightGiven};
pub use definitions::{
    CheckDefinition, CheckUpdate, Definitions, Origin, ServiceDefinition, instance_id,
};
pub use keys::{
    KeyRead, export_of, key_operation, key_reply, operations_in, operations_of_export,
    transaction_reply,
};
pub use listing::{Listing, Selection, Table};
pub use own::OwnCatalog;
pub use reply::{Reply, into_response, is_worth_retrying};
pub use request::{Request, token_in};
pub use route::{AgentRoute, KeyRoute, Route};
pub use sessions::{SessionRefusal, session_in, sessions_listing};
pub use views::{
    CheckView, Identity, MemberView, NODE_MAINTENANCE, NODELESS, SERVICE_MAINTENANCE, ServiceView,
    maintenance_check,
};
