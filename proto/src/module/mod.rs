//! The documents of modules: manifests, settings and declarations.
//!
//! What a user wrote is read strictly, by [`Manifest::read`] and [`Settings::read`], and logged as
//! it serializes. The log is read by serde alone, so a stricter release still replays it.

mod container;
mod declaration;
mod extras;
mod forms;
mod keys;
mod layout;
mod manifest;
mod overrides;
pub mod path;
mod placeholders;
mod port;
mod read;
mod references;
mod service_check;
mod shape;
#[cfg(test)]
mod tests;
mod values;
mod volume;

pub use container::{check_container_key, check_networks, short_volume};
pub use declaration::*;
pub use extras::*;
pub use forms::{is_host_account, is_id, is_module_name};
pub use layout::Layout;
pub use manifest::*;
pub use port::Port;
pub use service_check::{HTTP_STATUSES, ServiceCheck, check_label, grpc_target};
pub use volume::Volume;

/// From this contract on, a node is told of identities and of who uses its folders.
pub const IDENTITY_CONTRACT: u32 = 5;
/// From this contract on, a node takes [`Extras`] and [`DeclaredModule`]s, and reports each module's status.
pub const COMPOSE_CONTRACT: u32 = 6;

/// Starts the names of the labels that the agent gives to containers.
pub const OWN_LABELS: &str = "muster.module.";

/// These start the labels that register a container which belongs to no module.
pub const SERVICE_LABELS: [&str; 2] = ["muster.service.", "muster.check."];

/// Holds each directory that is not placed, as `MODULE/ID`.
pub const DIRECTORY_ROOT: &str = "/var/lib/muster/modules";

/// A document as it is stored and sent.
pub fn to_text(document: &impl serde::Serialize) -> String {
    // Only a map whose keys are not text can fail, and no document has one.
    serde_json::to_string(document).unwrap_or_default()
}
