//! The configuration: from TOML files, and from Consul's, to settings that are known to be sound.

mod check;
mod consul;
mod definitions;
mod host;
mod parse;
mod reader;
mod schema;
mod service;
mod sources;
#[cfg(test)]
mod tests;
mod toml_file;

#[cfg(test)]
pub(crate) use host::ALLOWABLE;
pub(crate) use host::HostConfig;
pub(crate) use parse::{Config, MAX_CHECKS, MAX_SERVICES};
pub use sources::ConfigSummary;
pub(crate) use sources::Sources;
pub use toml_file::TomlFile;
