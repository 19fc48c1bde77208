//! DNS for servers and agents: an authority for muster's zones, and no resolver.
//!
//! A [`Responder`] takes its facts from a [`Directory`], which is a server's state or an agent's
//! cache. hickory reads and writes the messages. The sockets are served here, so that they are bounded
//! as the others are.

#![cfg_attr(not(test), warn(clippy::disallowed_methods, clippy::disallowed_types))]

mod directory;
mod names;
mod records;
mod reply;
mod responder;
mod settings;
mod sockets;

pub use directory::{Directory, Found, Reading};
pub use responder::Responder;
pub use settings::{Settings, Zone};
pub use sockets::{Sockets, serve};
