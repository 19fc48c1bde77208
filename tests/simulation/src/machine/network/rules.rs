//! The faults of the network.

use crate::machine::host::Host;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct HostSet(u64);

impl HostSet {
    pub(crate) fn of(host: &Host) -> Self {
        Self(1 << host.id)
    }

    pub(crate) fn others(self) -> Self {
        Self(!self.0)
    }

    pub(crate) fn contains(self, host: &Host) -> bool {
        self.0 & Self::of(host).0 != 0
    }
}

impl<'a> FromIterator<&'a Host> for HostSet {
    fn from_iter<I: IntoIterator<Item = &'a Host>>(hosts: I) -> Self {
        Self(hosts.into_iter().fold(0, |bits, host| bits | Self::of(host).0))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    /// No packet passes in this direction, whoever opened its connection.
    DropPackets,
    /// Each packet is lost with this probability.
    LosePackets(f64),
    DelayMs(u64),
    /// No packet passes on connections that were opened in this direction, as behind a firewall.
    DropCalls,
    /// Connections that exist go on, and new ones get no answer.
    DropNewCalls,
    /// Connections that exist go on, and new ones are refused.
    RefuseNewCalls,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Rule {
    pub(crate) from: HostSet,
    pub(crate) to: HostSet,
    pub(crate) effect: Effect,
}

impl Rule {
    pub(crate) fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, effect: self.effect }
    }

    /// No rule stands between a host and itself.
    pub(super) fn applies(&self, from: &Host, to: &Host) -> bool {
        from.id != to.id && self.from.contains(from) && self.to.contains(to)
    }
}
