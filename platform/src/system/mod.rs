//! The real machine.

#[cfg(feature = "server")]
mod datagrams;
mod disk;
#[cfg(feature = "server")]
mod listener;
mod network;
mod process;

pub use process::System;
