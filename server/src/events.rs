//! The newest changes, by index. Every server keeps its own, from the same log.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use muster_fsm::Change;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::shared_events::{Decoded, Encodings};

pub(crate) const MAX_FRAMES: usize = 16_384;
const MAX_BYTES: usize = 16 << 20;
/// What a reader that names no index is sent. Traefik reloads everything for each frame.
const REPLAYED_FRAMES: usize = 256;

/// The changes of one index.
pub(crate) struct Frame {
    pub(crate) index: u64,
    pub(crate) changes: Vec<Change>,
    pub(crate) bytes: usize,
    /// For readers without and with critical instances.
    pub(crate) decoded: [tokio::sync::Mutex<(Weak<Decoded>, Encodings)>; 2],
}

pub(crate) enum Next {
    Frame(Arc<Frame>),
    /// Changes up to this index are gone.
    Lost(u64),
}

#[derive(Default)]
pub(crate) struct EventLog(Mutex<Buffer>);

#[derive(Default)]
struct Buffer {
    frames: VecDeque<Slot>,
    bytes: usize,
    /// Every later change is in `frames`.
    lost_through: u64,
    /// The server has caught up since its start, so a change is applied at about the time that it is made.
    is_live: bool,
}

/// Most indexes have one change, and on most servers nobody reads it. So the first reader makes the frame.
struct Slot {
    index: u64,
    bytes: usize,
    applied: Option<Instant>,
    /// These two hold the changes until then.
    first: Option<Change>,
    rest: Vec<Change>,
    frame: Option<Arc<Frame>>,
}

impl Slot {
    fn frame(&mut self) -> Arc<Frame> {
        let Self { index, bytes, first, rest, frame, .. } = self;
        let make = || {
            let changes = first.take().into_iter().chain(std::mem::take(rest)).collect();
            Arc::new(Frame { index: *index, changes, bytes: *bytes, decoded: Default::default() })
        };
        frame.get_or_insert_with(make).clone()
    }
}

impl EventLog {
    /// The newest frame is kept whatever its size.
    pub(crate) fn append(&self, changes: Vec<(u64, Change)>) {
        let mut buffer = self.0.lock();
        let applied = buffer.is_live.then(Instant::now);
        let mut changes = changes.into_iter().peekable();
        while let Some((index, first)) = changes.next() {
            let same_index =
                std::iter::from_fn(|| Some(changes.next_if(|(at, _)| *at == index)?.1));
            let mut rest: Vec<Change> = same_index.collect();
            rest.shrink_to_fit();
            let bytes = first.bytes() + rest.iter().map(Change::bytes).sum::<usize>();
            while (buffer.frames.len() >= MAX_FRAMES || buffer.bytes + bytes > MAX_BYTES)
                && let Some(oldest) = buffer.frames.pop_front()
            {
                buffer.bytes -= oldest.bytes;
                buffer.lost_through = oldest.index;
            }
            buffer.bytes += bytes;
            buffer.frames.push_back(Slot {
                index,
                bytes,
                applied,
                first: Some(first),
                rest,
                frame: None,
            });
        }
    }

    /// For a state that was replaced whole.
    pub(crate) fn restart_after(&self, index: u64) {
        let mut buffer = self.0.lock();
        *buffer = Buffer { lost_through: index, is_live: buffer.is_live, ..Buffer::default() };
    }

    /// From now on, each change is kept with the time at which it was applied.
    pub(crate) fn go_live(&self) {
        self.0.lock().is_live = true;
    }

    /// The newest frame whose index is at most `index`, and its age if that is known.
    pub(crate) fn newest_up_to(&self, index: u64) -> Option<(Arc<Frame>, Option<Duration>)> {
        let mut buffer = self.0.lock();
        let at = buffer.frames.partition_point(|frame| frame.index <= index).checked_sub(1)?;
        let slot = buffer.frames.get_mut(at)?;
        Some((slot.frame(), slot.applied.map(|applied| applied.elapsed())))
    }

    /// The index after which a reader that names none starts.
    pub(crate) fn before_replay(&self) -> u64 {
        let buffer = self.0.lock();
        buffer
            .frames
            .iter()
            .nth_back(REPLAYED_FRAMES)
            .map_or(buffer.lost_through, |frame| frame.index)
    }

    pub(crate) fn after(&self, index: u64) -> Option<Next> {
        let mut buffer = self.0.lock();
        if index < buffer.lost_through {
            // The reader must read the state again, and would fall behind anew from the oldest frame.
            return Some(Next::Lost(
                buffer.frames.back().map_or(buffer.lost_through, |newest| newest.index),
            ));
        }
        let at = buffer.frames.partition_point(|frame| frame.index <= index);
        buffer.frames.get_mut(at).map(|slot| Next::Frame(slot.frame()))
    }
}
