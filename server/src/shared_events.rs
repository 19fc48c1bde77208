//! The events of one index, decoded once and encoded once for all their readers.
//!
//! A reader owns only a bit for each event, which says whether it gets that event. What it sends are
//! slices of the shared encoding, so a thousand streams cost little more than one.

use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use muster_proto::Error;
use muster_proto::v1::Event;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::capacity::{Capacity, SMALL_BYTES};

/// Appends one event of an index to the others, as a front end sends it.
pub(crate) type Encoder = fn(index: u64, event: &Event, output: &mut Vec<u8>);

#[derive(Clone, Copy)]
pub(crate) enum Format {
    Json(Encoder),
    Protobuf(Encoder),
}

pub(crate) struct Decoded {
    pub(crate) index: u64,
    pub(crate) events: Vec<Event>,
    /// About how much memory the changes behind the events take.
    pub(crate) bytes: usize,
    /// In JSON and in protobuf.
    encoded: [OnceCell<Arc<Encoded>>; 2],
    in_use: Encodings,
}

/// The encodings of one frame that slow readers still hold. The frame may be decoded again meanwhile,
/// and is then not encoded a second time. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Encodings(Arc<Mutex<[Weak<Encoded>; 2]>>);

struct Encoded {
    /// This is counted against the server's memory until its last reader is done.
    bytes: Bytes,
    /// Where each event begins, and then where the last one ends.
    bounds: Vec<usize>,
}

/// Runs `work` on events of `bytes`, off the async workers if they are many.
pub(crate) async fn work_on<T: Send + 'static>(
    capacity: &Capacity,
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    if bytes <= SMALL_BYTES {
        return Ok(work());
    }
    // The number of streams is bounded, and each has one job at a time.
    capacity.lanes.events.run(1, |_| work()).await
}

impl Decoded {
    pub(crate) fn new(index: u64, events: Vec<Event>, bytes: usize, in_use: Encodings) -> Self {
        Self { index, events, bytes, encoded: Default::default(), in_use }
    }

    /// The events at the positions that are set in `chosen`. It fails if the server has no room for them.
    pub(crate) async fn select(
        self: &Arc<Self>,
        chosen: Bits,
        format: Format,
        capacity: &Capacity,
    ) -> Result<Selection, Error> {
        let (place, encoder) = match format {
            Format::Json(encoder) => (0, encoder),
            Format::Protobuf(encoder) => (1, encoder),
        };
        let encoding = async || {
            if let Some(encoded) = self.in_use.0.lock()[place].upgrade() {
                return Ok(encoded);
            }
            let decoded = self.clone();
            let (bytes, bounds) =
                work_on(capacity, self.bytes, move || decoded.encode(encoder)).await?;
            let encoded = Arc::new(Encoded { bytes: capacity.count_answer(bytes)?, bounds });
            self.in_use.0.lock()[place] = Arc::downgrade(&encoded);
            Ok::<_, Error>(encoded)
        };
        let encoded = self.encoded[place].get_or_try_init(encoding).await?.clone();
        Ok(Selection { index: self.index, encoded, chosen })
    }

    fn encode(&self, encoder: Encoder) -> (Bytes, Vec<usize>) {
        let mut output = Vec::new();
        let mut bounds = vec![0];
        for event in &self.events {
            encoder(self.index, event, &mut output);
            bounds.push(output.len());
        }
        (output.into_boxed_slice().into(), bounds)
    }
}

#[derive(Default)]
pub(crate) struct Bits(Vec<u64>);

impl Bits {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn contains(&self, position: usize) -> bool {
        self.0.get(position / 64).is_some_and(|word| word >> (position % 64) & 1 == 1)
    }

    /// The first run of set positions, from `start` on.
    fn run_from(&self, start: usize) -> Option<Range<usize>> {
        let end = self.0.len() * 64;
        let first = (start..end).find(|&position| self.contains(position))?;
        Some(first..(first..end).find(|&position| !self.contains(position)).unwrap_or(end))
    }
}

/// The positions must rise.
impl FromIterator<usize> for Bits {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        let mut words = Vec::new();
        for position in positions {
            words.resize(position / 64 + 1, 0);
            words[position / 64] |= 1 << (position % 64);
        }
        Self(words)
    }
}

/// The events of one index that one reader gets. There is at least one.
pub(crate) struct Selection {
    pub(crate) index: u64,
    encoded: Arc<Encoded>,
    chosen: Bits,
}

impl Selection {
    /// Where the next run of chosen events lies in the encoding. It moves `position` past that run.
    fn next_run(&self, position: &mut usize) -> Option<Range<usize>> {
        let run = self.chosen.run_from(*position)?;
        *position = run.end;
        Some(self.encoded.bounds[run.start]..self.encoded.bounds[run.end])
    }

    pub(crate) fn bytes(&self) -> usize {
        let mut position = 0;
        std::iter::from_fn(|| self.next_run(&mut position)).map(|run| run.len()).sum()
    }

    /// The encoded events, in pieces so small that no layer below counts or copies much.
    pub(crate) fn into_pieces(self) -> impl Iterator<Item = Bytes> {
        let mut position = 0;
        let mut rest = Bytes::new();
        std::iter::from_fn(move || {
            if rest.is_empty() {
                rest = self.encoded.bytes.slice(self.next_run(&mut position)?);
            }
            Some(rest.split_to(rest.len().min(SMALL_BYTES)))
        })
    }
}

#[cfg(test)]
mod tests {
    use muster_platform::Platform;

    use super::*;

    #[tokio::test]
    async fn readers_get_their_own_events_out_of_one_encoding() {
        let capacity = Capacity::new(Platform::system().workers);
        let in_use = Encodings::default();
        let mut unread = Vec::new();
        let format = Format::Json(|_, _, output| output.push(output.len() as u8));
        let mut starts = Vec::new();
        for positions in [vec![0_u8], vec![0, 1, 63, 64, 127], (0..128).collect()] {
            let decoded = Arc::new(Decoded::new(1, vec![Event::default(); 128], 0, in_use.clone()));
            unread.push(decoded.select(Bits::from_iter([1]), format, &capacity).await.unwrap());
            let chosen = positions.iter().map(|&position| usize::from(position)).collect();
            let selection = decoded.select(chosen, format, &capacity).await.unwrap();
            assert_eq!(selection.bytes(), positions.len());
            let pieces: Vec<Bytes> = selection.into_pieces().collect();
            assert_eq!(pieces.concat(), positions);
            starts.push(pieces[0].as_ptr());
        }
        assert_eq!(starts, [starts[0]; 3]);
    }
}
