//! muster's API: the messages of `proto/muster/v1`, with their limits, shape checks and errors.
//!
//! The `.proto` files are stable. The Rust items here are stable only where `muster-client`
//! re-exports them.

mod address;
pub mod check;
mod duration;
mod error;
pub mod limits;
pub mod module;
pub mod passwd;
mod spelling;

pub use address::check_host_port;
pub use duration::{format_duration, parse_duration};
pub use error::{Error, Quoted};
pub use semver::Version;
pub use spelling::spelling_hint;

pub mod v1 {
    tonic::include_proto!("muster.v1");
}

/// The names of request and response metadata, which HTTP shares with gRPC.
pub mod header {
    pub const CLUSTER: &str = "x-muster-cluster";
    pub const ERROR: &str = "x-muster-error";
    pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
    pub const MIN_VERSION: &str = "x-muster-min-version";
    pub const REGION: &str = "x-muster-region";
}

pub const DEFAULT_NAMESPACE: &str = "default";
pub const DEFAULT_POOL: &str = "default";

/// The cluster version that everything in the first release needs.
pub const FIRST_VERSION: Version = Version::new(0, 1, 0);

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

impl v1::Range {
    pub fn new(low: u32, high: u32) -> Self {
        Self { low, high }
    }

    pub fn contains(&self, number: u32) -> bool {
        (self.low..=self.high).contains(&number)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.low <= other.high && other.low <= self.high
    }
}

impl std::fmt::Display for v1::Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.low, self.high)
    }
}

impl v1::Pool {
    /// How many numbers its ranges hold.
    pub fn size(&self) -> u32 {
        let sizes = self.ranges.iter().map(|r| r.high.saturating_sub(r.low).saturating_add(1));
        sizes.fold(0, u32::saturating_add)
    }

    /// Its ranges as people write them: `50000-59999, 70000-79999`.
    pub fn ranges_text(&self) -> String {
        self.ranges.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl v1::ServiceIdentity {
    /// For `service` in the namespace `default`, in every region.
    pub fn new(service: impl Into<String>) -> Self {
        Self { service_name: service.into(), ..Self::default() }
    }

    /// For the service of that name in this namespace.
    #[must_use]
    pub fn in_namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Limits it to the regions that are added.
    #[must_use]
    pub fn in_region(mut self, region: impl Into<String>) -> Self {
        self.regions.push(region.into());
        self
    }
}

impl v1::Health {
    /// As the HTTP API and filters spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Passing => "passing",
            Self::Critical => "critical",
        }
    }
}

impl v1::NodeStatus {
    /// As the HTTP API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Down => "down",
        }
    }
}

impl v1::FolderState {
    /// As the HTTP API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Asked => "asked",
            Self::Taken => "taken",
            Self::Declined => "declined",
        }
    }
}

impl v1::HostReport {
    /// `failed`, `pending` while an agent without `--apply` has changes to make, or `applied`.
    pub fn state(&self) -> &'static str {
        match (self.problems.is_empty(), self.changes.is_empty()) {
            (false, _) => "failed",
            (true, false) => "pending",
            (true, true) => "applied",
        }
    }
}
