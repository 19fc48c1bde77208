//! Accepts connections, within a limit, and closes them gracefully. It knows no route's meaning.

mod accept;
mod connection;
mod limits;
mod servers;

pub(crate) use accept::{accept, serve};
pub(crate) use connection::Service;
pub(crate) use limits::ConnectionLimits;
pub(crate) use servers::only_servers;
