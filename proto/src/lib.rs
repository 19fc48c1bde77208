//! muster's API: the messages of `proto/muster/v1`, with their limits, shape checks and errors.
//!
//! The `.proto` files are stable. The Rust items here are stable only where `muster-client`
//! re-exports them.

mod address;
pub mod check;
mod duration;
mod error;
pub mod hcl;
mod keys;
pub mod limits;
mod messages;
pub mod module;
pub mod passwd;
mod spelling;
mod text;
pub mod versions;

pub use address::check_host_port;
pub use duration::{format_duration, parse_duration};
pub use error::{Error, root_cause};
pub use semver::Version;
pub use spelling::{spelling_hint, with_nearest_name};
pub use text::{Quoted, decode_text, few_lines, one_line};
pub use versions::FIRST_VERSION;

pub mod v1 {
    tonic::include_proto!("muster.v1");
}

/// The `.proto` files as an encoded `FileDescriptorSet`, for reflection.
pub const SCHEMA: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/schema.bin"));

/// The names of request and response metadata, which HTTP shares with gRPC.
pub mod header {
    pub const CLUSTER: &str = "x-muster-cluster";
    pub const ERROR: &str = "x-muster-error";
    pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
    pub const MIN_VERSION: &str = "x-muster-min-version";
    pub const REGION: &str = "x-muster-region";
    pub const TOKEN: &str = "x-muster-token";
    pub const TRACE: &str = "x-request-id";
}

pub const DEFAULT_NAMESPACE: &str = "default";
pub const DEFAULT_POOL: &str = "default";
/// The attribute that holds a node's address.
pub const NODE_ADDRESS: &str = "unique.network.ip-address";
/// The id under which Consul's API, and a session, know the check that fails while a node is down.
pub const NODE_ALIVE_CHECK: &str = "serfHealth";
/// Starts the attributes that Consul's API shows as a node's `Meta`.
pub const NODE_META: &str = "meta.";
/// The uids and gids that systemd gives to services with `DynamicUser=`.
pub const SYSTEMD_DYNAMIC_USERS: v1::Range = v1::Range { low: 61_184, high: 65_519 };

/// The namespace that a request means by `name`.
pub fn namespace_or_default(name: &str) -> &str {
    if name.is_empty() { DEFAULT_NAMESPACE } else { name }
}

/// Whether `text` may name a server, a datacenter or a region.
pub fn is_plain_name(text: &str) -> bool {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_plain && (1..=limits::NAME_BYTES).contains(&text.len())
}

/// A struct literal for a `#[non_exhaustive]` message. Fields left out get their defaults.
#[macro_export]
macro_rules! message {
    ($type:path { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut message = <$type>::default();
        $(message.$field = $crate::message!(@value $field $($value)?);)*
        message
    }};
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
}
