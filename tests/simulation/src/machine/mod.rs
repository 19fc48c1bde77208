//! Simulated hosts, with their clocks, disks and network.
//!
//! Everything runs on one thread. Each host has one process at a time, on a tokio runtime whose clock
//! is paused, and the [`Scheduler`] moves those clocks in step. A process can therefore be frozen,
//! run fast or slow, or be dropped between any two polls.

mod disk;
mod host;
mod network;
mod platform;
mod scheduler;

pub(crate) use disk::{BACKUP_DIR, Trap};
pub(crate) use host::{Conditions, Exit, Host};
pub(crate) use network::{Effect, HostSet, Rule, RuleInForce};
pub(crate) use scheduler::{Scheduler, World};
