//! One end of a connection, as its host's kernel holds it.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::task::Waker;

use bytes::BytesMut;

use crate::machine::host::Host;

pub(super) const FIRST_RESEND_MS: u64 = 200;

/// The ends of one connection are `(id, CALLER)` and `(id, CALLEE)`.
pub(super) type EndId = (u64, usize);
pub(super) const CALLER: usize = 0;
pub(super) const CALLEE: usize = 1;

pub(super) fn peer_of((connection, side): EndId) -> EndId {
    (connection, 1 - side)
}

#[derive(Hash)]
pub(super) enum Packet {
    Open { port: u16 },
    Accept,
    Data(Vec<u8>),
    Finish,
    Reset,
}

/// What an end has heard from the other.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Heard {
    Nothing,
    Accept,
    Finish,
    Reset,
}

pub(super) struct End {
    pub(super) host: Arc<Host>,
    address: Ipv4Addr,
    power_cuts: u64,
    /// Whether a process or a listener's backlog holds this end.
    pub(super) is_held: bool,
    /// Each packet with the time at which it arrives, if nothing stops it.
    pub(super) outgoing: VecDeque<(u64, Packet)>,
    pub(super) resend_ms: u64,
    pub(super) heard: Heard,
    pub(super) unread: BytesMut,
    pub(super) reader: Option<Waker>,
}

impl End {
    pub(super) fn new(host: Arc<Host>, is_held: bool) -> Self {
        Self {
            address: host.address(),
            power_cuts: host.power_cuts(),
            host,
            is_held,
            outgoing: VecDeque::new(),
            resend_ms: FIRST_RESEND_MS,
            heard: Heard::Nothing,
            unread: BytesMut::new(),
            reader: None,
        }
    }

    /// Whether anything receives a packet that is sent to this end.
    pub(super) fn is_present(&self) -> bool {
        !self.host.is_off() && self.host.address() == self.address
    }

    /// Whether a power cut has made its host forget the connection.
    pub(super) fn is_forgotten(&self) -> bool {
        self.host.power_cuts() != self.power_cuts
    }

    /// Makes this an end of the host as it now runs, which a listener has accepted.
    pub(super) fn accept(&mut self) {
        self.power_cuts = self.host.power_cuts();
        self.is_held = true;
        self.heard = Heard::Accept;
    }

    pub(super) fn hear(&mut self, heard: Heard) {
        if self.heard != Heard::Reset {
            self.heard = heard;
        }
        self.wake_reader();
    }

    pub(super) fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            self.host.wake(reader);
        }
    }
}
