//! Accepts connections, within a limit, and closes them gracefully. It knows no route's meaning.

#![cfg_attr(not(test), warn(clippy::disallowed_methods, clippy::disallowed_types))]

mod accept;
mod connection;
mod half_close;
mod handler;
mod limits;
mod other_sites;
mod slots;

pub use accept::serve;
pub use connection::{PeerRoutes, Protocol, Service};
pub use handler::Handler;
pub use limits::ConnectionLimits;
