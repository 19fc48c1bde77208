//! Who belongs to the cluster.
//!
//! A new server first finds its cluster or founds one ([`formation`]). From then on it tells the
//! leader whenever its record there is missing or out of date ([`announcer`]). The leader admits it
//! as a learner ([`admission`]), and gives it a vote once it has caught up ([`changes`]).
//!
//! The leader also follows the [`health`] of the members, and may remove dead ones ([`autopilot`]).

pub(crate) mod admission;
pub(crate) mod announcer;
pub(crate) mod autopilot;
pub(crate) mod changes;
pub(crate) mod formation;
pub(crate) mod handover;
pub(crate) mod health;
mod join_addresses;
