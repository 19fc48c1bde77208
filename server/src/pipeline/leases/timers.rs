//! The leader's timers: when it last heard from each node and from each instance with a TTL.
//!
//! They are not replicated, so a leader that is new, or was not listening, starts them all afresh.
//! They run on a clock that stands still while this process does.

use std::collections::HashMap;
use std::time::Duration;

use muster_fsm::Lease;
use muster_proto::limits::TTL;
use tokio::time::Instant;

pub(super) const TICK: Duration = Duration::from_millis(100);
/// The most that the clock moves between two ticks.
const LONGEST_STEP: Duration = Duration::from_millis(200);
/// After a longer gap between ticks, callers have probably moved to other servers.
const ABSENCE: Duration = Duration::from_secs(1);

/// Numbers the batches of expiries.
type Round = u64;

#[derive(Default)]
struct Timer {
    /// The clock when the lease was last renewed.
    heard: Duration,
    /// This is set from before its expiry is proposed until a renewal has followed that through the log.
    expiring_in: Option<Round>,
    /// The last round in which the state had this lease.
    seen_in: Round,
}

/// The renewed leases whose expiry may be in the log, or on its way there.
#[must_use]
pub(super) struct PendingExpiries(Vec<(Lease, Round)>);

impl PendingExpiries {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub(super) struct Timers {
    timers: HashMap<Lease, Timer>,
    term: u64,
    ticked: Instant,
    /// The clock at `ticked`.
    clock: Duration,
    /// Nothing lapses before this.
    next_lapse: Duration,
    round: Round,
}

impl Timers {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            timers: HashMap::new(),
            term: 0,
            ticked: now,
            clock: Duration::ZERO,
            next_lapse: Duration::ZERO,
            round: 0,
        }
    }

    fn clock_at(&self, now: Instant) -> Duration {
        self.clock + now.saturating_duration_since(self.ticked).min(LONGEST_STEP)
    }

    /// `term` is the one in which this server leads. Returns whether anything may have lapsed.
    pub(super) fn tick(&mut self, term: Option<u64>, now: Instant) -> bool {
        let was_away =
            term != Some(self.term) || now.saturating_duration_since(self.ticked) > ABSENCE;
        self.clock = self.clock_at(now);
        self.ticked = now;
        self.term = term.unwrap_or(0);
        if was_away {
            self.restart();
        }
        term.is_some() && self.clock >= self.next_lapse
    }

    /// Gives every lease a full TTL.
    pub(super) fn restart(&mut self) {
        self.timers.retain(|_, timer| {
            timer.heard = self.clock;
            timer.expiring_in.is_some()
        });
        self.next_lapse = self.clock;
    }

    pub(super) fn renew(&mut self, leases: Vec<Lease>, now: Instant) -> PendingExpiries {
        let heard = self.clock_at(now);
        let mut pending = Vec::new();
        for lease in leases {
            let timer = self.timers.entry(lease.clone()).or_default();
            timer.heard = timer.heard.max(heard);
            pending.extend(timer.expiring_in.map(|round| (lease, round)));
        }
        PendingExpiries(pending)
    }

    /// Call this once the renewal of the leases has been applied. A later expiry of the same lease still stands.
    pub(super) fn clear_pending(&mut self, PendingExpiries(leases): PendingExpiries) {
        for (lease, round) in leases {
            if let Some(timer) = self.timers.get_mut(&lease) {
                timer.expiring_in.take_if(|latest| *latest == round);
            }
        }
    }

    /// Returns up to `room` of `leases` that have lapsed, and forgets the timers of all others that
    /// are not among `leases`. A lease that is new here starts now.
    pub(super) fn take_lapsed(
        &mut self,
        leases: impl Iterator<Item = (Lease, Duration)>,
        room: usize,
    ) -> Vec<Lease> {
        self.round += 1;
        let clock = self.clock;
        let round = self.round;
        let mut lapsed = Vec::new();
        // A lease that is made meanwhile lasts at least this long.
        self.next_lapse = clock + *TTL.start();
        for (lease, ttl) in leases {
            let timer = self
                .timers
                .entry(lease.clone())
                .or_insert(Timer { heard: clock, ..Timer::default() });
            timer.seen_in = round;
            self.next_lapse = self.next_lapse.min(timer.heard + ttl);
            if timer.heard + ttl <= clock && lapsed.len() < room {
                timer.expiring_in = Some(round);
                lapsed.push(lease);
            }
        }
        self.timers.retain(|_, timer| timer.seen_in == round);
        lapsed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// One node with a TTL of five seconds, in simulated time.
    struct Leader {
        timers: Timers,
        now: Instant,
        term: Option<u64>,
    }

    fn node() -> Lease {
        Lease::Node("n".into())
    }

    impl Leader {
        fn new() -> Self {
            let now = Instant::now();
            Self { timers: Timers::new(now), now, term: Some(1) }
        }

        /// Ticks for up to `span`, and returns how long it took for the node to lapse.
        fn run(&mut self, span: Duration) -> Option<Duration> {
            let start = self.now;
            while self.now < start + span {
                self.now += TICK;
                if self.timers.tick(self.term, self.now)
                    && !self.timers.take_lapsed([(node(), 5 * SECOND)].into_iter(), 1).is_empty()
                {
                    return Some(self.now - start);
                }
            }
            None
        }

        fn renew(&mut self) -> PendingExpiries {
            self.timers.renew(vec![node()], self.now)
        }
    }

    #[test]
    fn a_lease_lapses_one_ttl_after_its_renewal() {
        let mut leader = Leader::new();
        assert_eq!(leader.run(4 * SECOND), None);
        assert!(leader.renew().is_empty());
        assert_eq!(leader.run(9 * SECOND), Some(5 * SECOND));
    }

    #[test]
    fn a_new_or_resumed_leader_gives_a_full_ttl() {
        let interruptions: [fn(&mut Leader); 3] = [
            |leader| leader.term = Some(3),
            |leader| leader.now += 2 * SECOND,
            |leader| {
                leader.term = None;
                assert_eq!(leader.run(TICK), None);
                leader.term = Some(1);
            },
        ];
        for interrupt in interruptions {
            let mut leader = Leader::new();
            assert_eq!(leader.run(4 * SECOND), None);
            interrupt(&mut leader);
            assert_eq!(leader.run(9 * SECOND), Some(5 * SECOND + TICK));
        }
    }

    #[test]
    fn a_short_stall_does_not_count_against_anyone() {
        let mut leader = Leader::new();
        assert_eq!(leader.run(4 * SECOND + TICK), None);
        leader.now += 9 * TICK;
        assert_eq!(leader.run(9 * SECOND), Some(9 * TICK));
    }

    #[test]
    fn once_an_expiry_is_proposed_renewals_need_the_log_until_one_has_been_through_it() {
        let mut leader = Leader::new();
        assert!(leader.run(9 * SECOND).is_some());
        let first = leader.renew();
        leader.term = Some(2);
        assert_eq!(leader.run(SECOND), None);
        assert!(!first.is_empty() && !leader.renew().is_empty());

        assert!(leader.run(9 * SECOND).is_some());
        leader.timers.clear_pending(first);
        let second = leader.renew();
        assert!(!second.is_empty(), "a renewal from before the second expiry undid it");
        leader.timers.clear_pending(second);
        assert!(leader.renew().is_empty());
    }
}
