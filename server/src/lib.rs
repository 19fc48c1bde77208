//! A muster server: the request pipeline, and the front ends that call it: HTTP, gRPC, DNS and Consul's API.
//!
//! A handler decodes, makes one call into the pipeline and encodes. Forwarding, the version gate,
//! consistency and blocking all live in the pipeline, so no route can miss them.
//!
//! Nothing here is static, and the machine is reached only through an [`Environment`], so one
//! process can hold several servers.

#![cfg_attr(not(test), warn(clippy::disallowed_methods, clippy::disallowed_types))]

mod answer_cache;
pub mod backup;
mod call;
mod capacity;
mod cluster;
mod config;
mod consul;
pub mod doctor;
mod events;
mod grpc;
mod http;
mod intake;
pub mod json;
mod lanes;
mod metrics;
mod only_servers;
mod pipeline;
mod protocol;
mod region_forwarding;
mod regions;
mod routes;
mod run;
mod shared_events;
mod store;
mod waiters;
mod wire;

pub use config::Config;
pub use muster_raft::{Environment, is_panic_handled};
pub use run::{Error, run};
