//! What is measured.

use std::collections::BTreeMap;
use std::time::Duration;

/// In the order of the report.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Figure {
    Registrations,
    WriteLatency,
    Allocations,
    Puts,
    Handovers,
    Reads,
    ReadLatency,
    Listing,
    WakeUp,
    QuietWatchers,
    Failover,
    Memory,
    Restart,
    SnapshotTime,
    SnapshotStall,
}

pub(crate) type Figures = BTreeMap<Figure, f64>;

impl Figure {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Registrations => "Registrations/s, 256 writers",
            Self::WriteLatency => "Write, 1 writer, p50 ms",
            Self::Allocations => "Allocations/s, 64 contenders",
            Self::Puts => "Puts/s of keys, 256 writers",
            Self::Handovers => "Handovers/s of a lock, 8 contenders",
            Self::Reads => "Reads/s of 10 instances, 64 readers",
            Self::ReadLatency => "Read, 1 reader, p50 ms",
            Self::Listing => "Listing the services, ms",
            Self::WakeUp => "Waking 1,000 watchers, p99 ms",
            Self::QuietWatchers => "Write p99 with 10,000 quiet watchers ÷ none",
            Self::Failover => "Leader's SIGKILL to the next write, ms",
            Self::Memory => "Resident MiB of the largest server",
            Self::Restart => "Restart of all servers, ms",
            Self::SnapshotTime => "Snapshot, ms",
            Self::SnapshotStall => "Slowest write during a snapshot, ms",
        }
    }

    pub(crate) fn is_rate(self) -> bool {
        matches!(
            self,
            Self::Registrations | Self::Allocations | Self::Puts | Self::Handovers | Self::Reads
        )
    }
}

pub(crate) fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

pub(crate) fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}
