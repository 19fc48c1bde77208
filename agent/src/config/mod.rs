//! The configuration: from TOML files to settings that are known to be sound.

mod endpoints;
mod host;
mod parse;
mod reader;
mod schema;
mod service;
mod sources;
#[cfg(test)]
mod tests;
mod toml_file;

pub(crate) use host::HostConfig;
pub(crate) use parse::Config;
pub(crate) use service::Service;
pub use sources::ConfigSummary;
pub(crate) use sources::Sources;
pub use toml_file::TomlFile;
