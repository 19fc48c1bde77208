//! The documents of modules: manifests, settings and declarations.
//!
//! What a user wrote is read strictly, by [`Manifest::read`] and [`Settings::read`], and logged as
//! it serializes. The log is read by serde alone, so a stricter release still replays it.

mod declaration;
mod forms;
mod layout;
mod manifest;
pub mod path;
mod read;
#[cfg(test)]
mod tests;
mod values;

pub use declaration::*;
pub use forms::{is_host_account, is_id, is_module_name};
pub use layout::{Layout, Volume};
pub use manifest::*;

/// From this contract on, a node is told of identities and of who uses its folders.
pub const IDENTITY_CONTRACT: u32 = 5;

/// Holds each directory that is not placed, as `MODULE/ID`.
pub const DIRECTORY_ROOT: &str = "/var/lib/muster/modules";

/// A document as it is stored and sent.
pub fn to_text(document: &impl serde::Serialize) -> String {
    // Only a map whose keys are not text can fail, and no document has one.
    serde_json::to_string(document).unwrap_or_default()
}
