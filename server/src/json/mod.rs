//! The JSON of the HTTP API, in Nomad's spelling. The CLI prints and reads the same.

mod access;
mod access_requests;
mod admission;
mod answers;
mod decode;
mod events;
mod initializers;
mod keys;
mod modules;
mod registration;
mod requests;
mod targets;
mod to_json;

pub use access::{WithoutRules, time_text};
pub(crate) use access_requests::{BootstrapBody, PolicyBody, RoleBody, TokenBody};
pub use admission::initializer_from_file;
pub(crate) use admission::{CompleteBody, InitializerBody};
pub use answers::*;
pub(crate) use decode::{agreed, decode, text};
pub use events::Heading;
pub(crate) use events::{StreamNotice, event};
pub use modules::document;
pub(crate) use modules::{AssignmentBody, ReportsBody};
pub use registration::registration_from_file;
pub(crate) use registration::{RegistrationBody, registration};
pub(crate) use requests::{DrainBody, IdentityBody, NamespaceBody, NodeBody, PoolBody, ResumeBody};
pub(crate) use targets::Targets;
pub use to_json::ToJson;
pub(crate) use to_json::{Json, object};
