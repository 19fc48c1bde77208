//! A muster server: the request pipeline, and the HTTP, gRPC and DNS front ends that call it.
//!
//! A handler decodes, makes one call into the pipeline and encodes. Forwarding, the version gate,
//! consistency and blocking all live in the pipeline, so no route can miss them.

pub mod backup;
mod callers;
mod config;
mod dns;
mod events;
mod grpc;
mod http;
mod intake;
pub mod json;
mod listener;
mod metrics;
mod pipeline;
mod regions;
mod run;
mod store;
mod time_of_day;
mod waiters;

pub use config::Config;
pub use muster_raft::is_panic_handled;
pub use run::{Error, run};
