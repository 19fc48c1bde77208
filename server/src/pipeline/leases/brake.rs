//! The brake on mass expiry.
//!
//! When much of a fleet falls silent at once, the likelier cause is the network around the servers,
//! and emptying the answers would turn that into an outage of every service. So for a bounded time
//! no node is marked down.

use std::time::Duration;

/// In a smaller fleet, one switch or one person can really stop a third of the hosts.
const MIN_NODES: usize = 20;
/// Counting the silent nodes visits every timer, which is too much for each batch of a mass expiry.
pub(super) const UPDATE_INTERVAL: Duration = Duration::from_millis(200);

/// How silent the ready nodes are at one moment.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Silence {
    pub(super) nodes: usize,
    /// The nodes that have missed most of their TTL, or all of it.
    pub(super) overdue: usize,
    /// Whether any node has missed all of it, or will have by the next update.
    pub(super) has_lapsed: bool,
}

impl Silence {
    fn is_massive(self) -> bool {
        self.nodes >= MIN_NODES && 3 * self.overdue > self.nodes
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Position {
    Off,
    /// No node expires before the timers' clock shows this.
    HoldingUntil(Duration),
    /// The hold has run out, and the nodes that it held are being expired.
    Spent,
}

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Engaged,
    /// Enough nodes are back. The rest may be about to return, so they are owed a full TTL.
    Released,
    RanOut,
}

pub(super) struct Brake {
    hold: Duration,
    position: Position,
    next_update: Duration,
}

impl Brake {
    /// A `hold` of zero turns the brake off.
    pub(super) fn new(hold: Duration) -> Self {
        Self { hold, position: Position::Off, next_update: Duration::ZERO }
    }

    /// How long the hold lasts from `clock` on, or `None` if nodes may expire.
    pub(super) fn time_left(&self, clock: Duration) -> Option<Duration> {
        match self.position {
            Position::HoldingUntil(end) => Some(end.saturating_sub(clock)),
            Position::Off | Position::Spent => None,
        }
    }

    /// For a server that has ceased to lead.
    pub(super) fn reset(&mut self) {
        self.position = Position::Off;
    }

    pub(super) fn is_update_due(&self, clock: Duration) -> bool {
        clock >= self.next_update
    }

    pub(super) fn update(&mut self, silence: Silence, clock: Duration) -> Option<Change> {
        self.next_update = clock + UPDATE_INTERVAL;
        let may_engage = silence.has_lapsed && silence.is_massive() && !self.hold.is_zero();
        let (position, change) = match self.position {
            Position::Off if may_engage => {
                (Position::HoldingUntil(clock + self.hold), Some(Change::Engaged))
            }
            Position::HoldingUntil(_) if !silence.is_massive() => {
                (Position::Off, Some(Change::Released))
            }
            Position::HoldingUntil(end) if clock >= end => (Position::Spent, Some(Change::RanOut)),
            Position::Spent if !silence.has_lapsed && !silence.is_massive() => {
                (Position::Off, None)
            }
            unchanged => (unchanged, None),
        };
        self.position = position;
        change
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOLD: Duration = Duration::from_secs(60);

    fn lapsed(overdue: usize, nodes: usize) -> Silence {
        Silence { nodes, overdue, has_lapsed: overdue > 0 }
    }

    #[test]
    fn only_a_large_share_of_a_sizeable_fleet_engages_it() {
        let engages = |hold, silence| Brake::new(hold).update(silence, Duration::ZERO).is_some();
        assert!(engages(HOLD, lapsed(7, 20)));
        assert!(!engages(HOLD, lapsed(33, 100)));
        assert!(!engages(HOLD, lapsed(19, 19)));
        assert!(!engages(HOLD, Silence { has_lapsed: false, ..lapsed(100, 100) }));
        assert!(!engages(Duration::ZERO, lapsed(100, 100)));
    }

    #[test]
    fn one_outage_is_held_once_and_the_next_again() {
        let mut brake = Brake::new(HOLD);
        let steps = [(90, 0), (90, 59), (90, 60), (80, 61), (0, 62), (90, 63), (10, 64)];
        let changes = steps.map(|(overdue, second)| {
            brake.update(lapsed(overdue, 100), Duration::from_secs(second))
        });
        use Change::*;
        assert_eq!(
            changes,
            [Some(Engaged), None, Some(RanOut), None, None, Some(Engaged), Some(Released)]
        );
    }
}
