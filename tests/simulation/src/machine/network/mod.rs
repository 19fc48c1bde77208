//! TCP between the hosts.
//!
//! A connection delivers its bytes in order. A packet that a [`Rule`] stops is sent again after a
//! pause that doubles, so a partition delays data, and only a timeout of muster's own gives it up.

mod connection;
mod rules;
mod sockets;
mod wires;

pub(crate) use rules::{Effect, HostSet, Rule};
pub(super) use sockets::HostNetwork;
pub(crate) use wires::{Network, RuleInForce};
