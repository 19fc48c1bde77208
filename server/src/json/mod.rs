//! The JSON of the HTTP API, in Nomad's spelling. The CLI prints and reads the same.

mod access;
mod admission;
mod answers;
mod decode;
mod events;
mod modules;
mod requests;
mod targets;

pub(crate) use access::{BootstrapBody, PolicyBody, RoleBody, TokenBody};
pub use access::{Unruled, time_text};
pub use admission::initializer_from_file;
pub(crate) use admission::{CompleteBody, ExemptBody, InitializerBody};
pub use answers::*;
pub(crate) use decode::decode;
pub use decode::text as decode_text;
pub use events::Heading;
pub(crate) use events::LeaderLost;
pub use modules::document;
pub(crate) use modules::{AssignmentBody, FolderBody};
pub use requests::registration_from_file;
pub(crate) use requests::{
    DrainBody, HeartbeatBody, IdentityBody, NamespaceBody, NodeBody, PoolBody, ResumeBody,
    registration,
};
pub(crate) use targets::Targets;
