//! The DNS front end: an authority for the zone `muster`, and no resolver.
//!
//! hickory reads and writes the messages. The sockets are served here, so that they are bounded
//! as the others are.

mod names;
mod records;
mod reply;
mod responder;
mod sockets;

pub(crate) use responder::Responder;
pub(crate) use sockets::{Sockets, serve};
