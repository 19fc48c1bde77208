//! The leader's timers: when it last heard from each node and from each instance and session with a TTL.
//!
//! They are not replicated, so a leader that is new, or was not listening, starts them all afresh.
//! They run on a clock that stands still while this process does.
//!
//! A renewal only notes its time. Once a second a scan of all leases queues those that may lapse
//! before the next scan. No scan begins while that queue is worked off, so the cost of a mass expiry
//! is linear in its size.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use muster_fsm::{Lease, LeaseTerms};
use muster_proto::limits::TTL;
use tokio::time::Instant;

use super::ROWS_AT_ONCE;
use super::brake::{Silence, UPDATE_INTERVAL};

pub(super) const TICK: Duration = Duration::from_millis(100);
/// The most that the clock moves between two ticks.
const LONGEST_STEP: Duration = Duration::from_millis(200);
/// After a longer gap between ticks, callers have probably moved to other servers.
const ABSENCE: Duration = Duration::from_secs(1);

/// No lease that is made or renewed after one scan lapses before the next.
const SCAN_INTERVAL: Duration = *TTL.start();

const COMMANDS_PER_BACKLOG: usize = 64;
const MOST_ROWS_AT_ONCE: usize = 4096;

/// Numbers the batches of expiries.
type Round = u64;

#[derive(Default)]
struct Timer {
    /// The clock when the lease was last renewed.
    heard: Duration,
    /// This is set from before its expiry is proposed until a renewal has followed that through the log.
    expiring_in: Option<Round>,
    /// The last scan in which the state had this lease.
    seen_in: u64,
}

/// A lease that lapses at `deadline`, unless it is renewed or changed first.
struct Queued {
    lease: Lease,
    deadline: Duration,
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
    /// The keys of `timers` that are nodes, so that the brake need not walk the instances.
    nodes: HashSet<Lease>,
    term: u64,
    ticked: Instant,
    /// The clock at `ticked`.
    clock: Duration,
    /// In order of deadline.
    queue: VecDeque<Queued>,
    /// How many leases the last scan has queued.
    backlog: usize,
    next_scan: Duration,
    scans: u64,
    round: Round,
}

impl Timers {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            timers: HashMap::new(),
            nodes: HashSet::new(),
            term: 0,
            ticked: now,
            clock: Duration::ZERO,
            queue: VecDeque::new(),
            backlog: 0,
            next_scan: Duration::ZERO,
            scans: 0,
            round: 0,
        }
    }

    fn clock_at(&self, now: Instant) -> Duration {
        self.clock + now.saturating_duration_since(self.ticked).min(LONGEST_STEP)
    }

    /// `term` is the one in which this server leads. Returns whether a scan or an expiry may be due.
    pub(super) fn tick(&mut self, term: Option<u64>, now: Instant) -> bool {
        let was_away =
            term != Some(self.term) || now.saturating_duration_since(self.ticked) > ABSENCE;
        self.clock = self.clock_at(now);
        self.ticked = now;
        self.term = term.unwrap_or(0);
        if was_away {
            self.restart();
        }
        let next_work = self.queue.front().map_or(self.next_scan, |first| first.deadline);
        term.is_some() && self.clock >= next_work
    }

    pub(super) fn clock(&self) -> Duration {
        self.clock
    }

    /// Gives every lease a full TTL.
    pub(super) fn restart(&mut self) {
        self.timers.retain(|_, timer| {
            timer.heard = self.clock;
            timer.expiring_in.is_some()
        });
        self.nodes.retain(|node| self.timers.contains_key(node));
        self.queue.clear();
        self.next_scan = self.clock;
    }

    /// Gives every node a full TTL.
    pub(super) fn restart_nodes(&mut self) {
        let nodes = self.timers.iter_mut().filter(|(lease, _)| matches!(lease, Lease::Node(_)));
        nodes.for_each(|(_, timer)| timer.heard = self.clock);
    }

    pub(super) fn renew(&mut self, leases: Vec<Lease>, now: Instant) -> PendingExpiries {
        let heard = self.clock_at(now);
        let mut pending = Vec::new();
        for lease in leases {
            self.nodes.extend(matches!(lease, Lease::Node(_)).then(|| lease.clone()));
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

    pub(super) fn is_scan_due(&self) -> bool {
        self.queue.is_empty() && self.clock >= self.next_scan
    }

    /// Takes all the leases that exist, and forgets the timers of any others. A lease that is new
    /// here starts now.
    pub(super) fn scan(&mut self, leases: impl Iterator<Item = (Lease, Duration)>) {
        self.scans += 1;
        self.next_scan = self.clock + SCAN_INTERVAL;
        let mut queue = Vec::new();
        self.nodes.clear();
        for (lease, ttl) in leases {
            self.nodes.extend(matches!(lease, Lease::Node(_)).then(|| lease.clone()));
            let first = Timer { heard: self.clock, ..Timer::default() };
            let timer = self.timers.entry(lease.clone()).or_insert(first);
            timer.seen_in = self.scans;
            let deadline = timer.heard + ttl;
            if deadline < self.next_scan {
                queue.push(Queued { lease, deadline });
            }
        }
        self.timers.retain(|_, timer| timer.seen_in == self.scans);
        queue.sort_by_key(|queued| queued.deadline);
        self.backlog = queue.len();
        self.queue = queue.into();
    }

    /// How many rows one command is to expire. A command copies each tree node that it touches, and the
    /// same number of rows shares fewer nodes in a larger table. Steps that grow with the backlog keep
    /// the cost of a row the same.
    pub(super) fn rows_per_command(&self) -> usize {
        (self.backlog / COMMANDS_PER_BACKLOG).clamp(ROWS_AT_ONCE, MOST_ROWS_AT_ONCE)
    }

    /// Counts the nodes, and those of them that have missed most of `ttl`. A node that sends a
    /// heartbeat every third of the TTL has missed that much when the first of its outage lapses.
    pub(super) fn silence(&self, ttl: Duration) -> Silence {
        let mut silence = Silence::default();
        for timer in self.nodes.iter().filter_map(|node| self.timers.get(node)) {
            silence.nodes += 1;
            silence.overdue += usize::from(timer.heard + ttl * 5 / 8 <= self.clock);
            silence.has_lapsed |= timer.heard + ttl <= self.clock + UPDATE_INTERVAL;
        }
        silence
    }

    /// Returns the next leases that have lapsed, until their rows fill `room`. A lease without
    /// terms is passed over, until the next scan finds it again.
    pub(super) fn take_lapsed(
        &mut self,
        room: usize,
        terms_of: impl Fn(&Lease) -> Option<LeaseTerms>,
    ) -> Vec<Lease> {
        self.round += 1;
        let mut lapsed = Vec::new();
        let mut rows = 0;
        while rows < room
            && let Some(queued) = self.queue.pop_front_if(|first| first.deadline <= self.clock)
        {
            if let Some(timer) = self.timers.get_mut(&queued.lease)
                && let Some(terms) = terms_of(&queued.lease)
                && timer.heard + terms.ttl <= self.clock
            {
                rows += terms.rows;
                timer.expiring_in = Some(self.round);
                lapsed.push(queued.lease);
            }
        }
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
                if !self.timers.tick(self.term, self.now) {
                    continue;
                }
                if self.timers.is_scan_due() {
                    self.timers.scan([(node(), 5 * SECOND)].into_iter());
                }
                if !self
                    .timers
                    .take_lapsed(1, |_| Some(LeaseTerms { ttl: 5 * SECOND, rows: 1 }))
                    .is_empty()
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
    fn a_larger_backlog_is_worked_off_in_larger_steps_up_to_a_limit() {
        let steps = [100, 64_000, 300_000].map(|count| {
            let mut timers = Timers::new(Instant::now());
            let lease = |at: usize| Lease::Instance("default".into(), at.to_string().into());
            timers.scan((0..count).map(|at| (lease(at), Duration::ZERO)));
            timers.rows_per_command()
        });
        assert_eq!(steps, [256, 1000, 4096]);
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
    fn a_mass_expiry_needs_one_scan_and_spares_what_is_renewed_meanwhile() {
        let leases = || (0..1000).map(|at| (Lease::Node(at.to_string().into()), SECOND));
        let Leader { mut timers, mut now, term } = Leader::new();
        timers.tick(term, now);
        timers.scan(leases());
        while !timers.is_scan_due() {
            now += TICK;
            timers.tick(term, now);
        }
        timers.scan(leases());
        assert!(timers.renew(vec![Lease::Node("999".into())], now).is_empty());
        let mut batches = Vec::new();
        while timers.tick(term, now) && !timers.is_scan_due() {
            batches
                .push(timers.take_lapsed(512, |_| Some(LeaseTerms { ttl: SECOND, rows: 2 })).len());
            now += 2 * TICK;
        }
        assert_eq!(batches, [256, 256, 256, 231]);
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
