//! The JSON of the HTTP API, in Nomad's spelling. The CLI prints and reads the same.

mod answers;
mod decode;
mod requests;

pub use answers::*;
pub(crate) use decode::decode;
pub use requests::registration_from_file;
pub(crate) use requests::{
    IdentityBody, NamespaceBody, NodeBody, PoolBody, ResumeBody, registration,
};
