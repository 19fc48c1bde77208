//! What a seed decides before the run begins.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::faults::Fault;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// No other copy hides what its disk loses.
    OneServer,
    ThreeServers,
    /// Only a script chooses this.
    ThreeAndThreeSpares,
    FiveServers,
    /// Each has three servers.
    TwoRegions,
}

impl Shape {
    pub(super) fn regions(self) -> usize {
        if self == Self::TwoRegions { 2 } else { 1 }
    }

    /// In each region.
    pub(super) fn founders(self) -> usize {
        match self {
            Self::OneServer => 1,
            Self::ThreeServers | Self::ThreeAndThreeSpares | Self::TwoRegions => 3,
            Self::FiveServers => 5,
        }
    }

    /// The hosts in each region on which a server may join later.
    pub(super) fn spares(self) -> usize {
        match self {
            Self::OneServer => 0,
            Self::ThreeServers => 2,
            Self::ThreeAndThreeSpares => 3,
            Self::FiveServers | Self::TwoRegions => 1,
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OneServer => "1 server",
            Self::ThreeServers | Self::ThreeAndThreeSpares => "3 servers",
            Self::FiveServers => "5 servers",
            Self::TwoRegions => "2 regions",
        })
    }
}

pub(super) struct Plan {
    pub(super) seed: u64,
    pub(super) shape: Shape,
    /// The servers run with `--compat-version 0.1.0` until a fault upgrades them.
    pub(super) starts_at_0_1: bool,
    /// Founders and agents are given one name that stands for all the founders.
    pub(super) uses_shared_names: bool,
    /// Only a script turns this on.
    pub(super) has_access_control: bool,
    pub(super) election_timeout: Duration,
    pub(super) heartbeat_ttl: Duration,
    pub(super) snapshot_after_bytes: u64,
    pub(super) check_state_every: Duration,
    pub(super) remove_dead_servers_after: Option<Duration>,
    pub(super) backup_every: Option<Duration>,
    /// The longest that a client waits between two bursts of calls. Most of a run's real time goes to them.
    pub(super) longest_rest_ms: u64,
    /// One client writes enough to fill several segments of the log.
    pub(super) has_bulk_writes: bool,
    /// Half of the calls go to keys, and two clients take turns with a lock.
    pub(super) has_keys: bool,
    /// A run draws from only some kinds of fault, so that those meet one another often.
    pub(super) faults: Vec<Fault>,
    pub(super) faults_at_once: usize,
    /// The time before the first fault. If it is zero, faults strike while the cluster forms.
    pub(super) calm_start: Duration,
    /// When the last fault begins.
    pub(super) last_fault_ms: u64,
}

impl Plan {
    pub(super) fn new(seed: u64) -> Self {
        let random = &mut random_for(seed, "plan");
        let shapes = [
            (Shape::OneServer, 2),
            (Shape::ThreeServers, 12),
            (Shape::FiveServers, 3),
            (Shape::TwoRegions, 3),
        ];
        let starts_at_0_1 = random.random_bool(0.35);
        let share = pick(random, [0.1, 0.25, 0.5, 1.0]);
        let mut faults = Fault::ALL.to_vec();
        faults.retain(|&fault| match fault {
            Fault::Upgrade => starts_at_0_1 && random.random_bool(0.7),
            _ => random.random_bool(share),
        });
        faults.push(pick(random, [Fault::Kill, Fault::CrashAtWrite, Fault::Partition]));
        Self {
            seed,
            shape: shapes.choose_weighted(random, |(_, weight)| *weight).unwrap().0,
            starts_at_0_1,
            uses_shared_names: random.random_bool(0.3),
            has_access_control: false,
            election_timeout: Duration::from_millis(pick(random, [400, 400, 800, 800, 1000])),
            heartbeat_ttl: Duration::from_secs(pick(random, [8, 10, 15])),
            snapshot_after_bytes: pick(random, [4 << 10, 16 << 10, 64 << 10]),
            check_state_every: Duration::from_secs(pick(random, [1, 5, 5, 15])),
            remove_dead_servers_after: None,
            backup_every: pick(&mut random_for(seed, "backups"), [None, None, Some(2), Some(7)])
                .map(Duration::from_secs),
            has_bulk_writes: random.random_bool(0.01),
            has_keys: random_for(seed, "keys").random(),
            faults,
            faults_at_once: random.random_range(1..=4),
            calm_start: Duration::from_secs(pick(random, [0, 3, 3])),
            last_fault_ms: random.random_range(20_000..40_000),
            longest_rest_ms: pick(
                random,
                [1000, 5000, 5000, 10_000, 10_000, 10_000, 10_000, 10_000],
            ),
        }
    }

    /// A generator of its own for each purpose, so that a change to one part of the simulation or of
    /// muster leaves the choices of the others as they were.
    pub(super) fn random(&self, purpose: impl Hash) -> SmallRng {
        random_for(self.seed, purpose)
    }
}

fn random_for(seed: u64, purpose: impl Hash) -> SmallRng {
    let mut hasher = DefaultHasher::new();
    (seed, purpose).hash(&mut hasher);
    SmallRng::seed_from_u64(hasher.finish())
}

pub(super) fn pick<T: Copy, const N: usize>(random: &mut SmallRng, choices: [T; N]) -> T {
    *choices.choose(random).unwrap()
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} at version {}, election timeout {:?}, heartbeat TTL {:?}, up to {} at once of {:?}",
            self.shape,
            if self.starts_at_0_1 { "0.1.0" } else { env!("CARGO_PKG_VERSION") },
            self.election_timeout,
            self.heartbeat_ttl,
            self.faults_at_once,
            self.faults,
        )
    }
}
