use std::time::Duration;

/// The time of day. It can jump in either direction, so no timeout may depend on it.
pub trait Clock: Send + Sync {
    /// The time since the Unix epoch.
    fn unix_time(&self) -> Duration;
}
