use std::time::{Duration, SystemTime};

/// It can jump. Timeouts go by the log's clock instead.
pub(crate) fn unix_time() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
