//! Accepts connections, within a limit, and closes them gracefully. It knows no route's meaning.

mod accept;
mod connection;
mod half_close;
mod limits;
mod servers;
mod slots;

pub(crate) use accept::serve;
pub(crate) use connection::Service;
pub(crate) use limits::ConnectionLimits;
pub(crate) use servers::only_servers;
