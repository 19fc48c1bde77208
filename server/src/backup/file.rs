//! The format of a backup file. Everything here blocks.
//!
//! A line names the format. A checksummed stream follows, whose first chunk is the header and whose
//! rest is the state's snapshot.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::{Duration, SystemTime};

use muster_fsm::State;
use muster_proto::v1::Reason;
use muster_proto::{Error, Version};
use muster_raft::{ChunkReader, ChunkWriter};
use prost::Message;
use sha2::{Digest, Sha256};

#[allow(unreachable_pub)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/muster.backup.v1.rs"));
}
pub(crate) use generated::Header;

const FAMILY: &[u8] = b"muster backup ";
const FIRST_LINE: &[u8; 16] = b"muster backup 1\n";

/// What a backup holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Summary {
    pub cluster_id: u64,
    pub made: SystemTime,
    pub is_recovered: bool,
    pub version: Version,
    pub index: u64,
    pub row_counts: Vec<(&'static str, usize)>,
    /// SHA-256 of the state alone, which is equal on every server at the same index.
    pub digest: [u8; 32],
}

/// The bytes of a backup, in pieces, each of which is made only when it is asked for.
pub(crate) fn pieces(
    header: &Header,
    state: &State,
) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
    let mut chunks = ChunkWriter::new(FIRST_LINE.to_vec());
    chunks.write_all(&header.encode_length_delimited_to_vec())?;
    chunks.flush()?;
    let mut records = state.snapshot_records();
    let mut unfinished = Some(chunks);
    Ok(std::iter::from_fn(move || {
        let mut chunks = unfinished.take()?;
        while chunks.output().is_empty() {
            let Some(record) = records.next() else { return Some(chunks.finish()) };
            if let Err(error) = chunks.write_all(&record) {
                return Some(Err(error));
            }
        }
        let piece = std::mem::take(chunks.output());
        unfinished = Some(chunks);
        Some(Ok(piece))
    }))
}

pub(super) fn write(mut output: impl Write, header: &Header, state: &State) -> io::Result<()> {
    for piece in pieces(header, state)? {
        output.write_all(&piece?)?;
    }
    output.flush()
}

/// Returns the header, and a reader at the start of the snapshot.
pub(crate) fn open<R: Read>(mut input: R) -> io::Result<(Header, ChunkReader<R>)> {
    let mut line = Vec::new();
    input.by_ref().take(FIRST_LINE.len() as u64).read_to_end(&mut line)?;
    match line.strip_prefix(FAMILY) {
        _ if line == FIRST_LINE => {}
        Some([b'2'..=b'9', b'\n']) => {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "its format needs a later release",
            ));
        }
        _ => {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "it does not start as a muster backup does",
            ));
        }
    }
    let mut chunks = ChunkReader::new(input);
    let first = chunks.fill_buf()?;
    let header = Header::decode_length_delimited(first)?;
    let length = first.len();
    chunks.consume(length);
    Ok((header, chunks))
}

/// Reads and checks the whole of a backup.
pub fn inspect(input: impl Read, supported: &Version) -> Result<Summary, Error> {
    let read = || {
        let (header, chunks) = open(input)?;
        let mut body = BufReader::new(Hashing(chunks, Sha256::new()));
        let state = State::read_snapshot(&mut body, supported)?;
        let made = SystemTime::UNIX_EPOCH
            + Duration::from_secs(header.made_unix_seconds.min(u64::from(u32::MAX) * 8));
        io::Result::Ok(Summary {
            cluster_id: header.cluster_id,
            made,
            is_recovered: header.is_recovered,
            version: state.version().clone(),
            index: state.index(),
            row_counts: state.row_counts(),
            digest: body.into_inner().1.finalize().into(),
        })
    };
    read().map_err(|error| match error.kind() {
        io::ErrorKind::Unsupported => {
            Reason::VersionGate.because(format!("the backup is too new: {error}"))
        }
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
            Reason::Invalid.because(format!("the backup is damaged: {error}"))
        }
        _ => Reason::Invalid.because(format!("the backup cannot be read: {error}")),
    })
}

struct Hashing<R>(R, Sha256);

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&read| self.1.update(&buffer[..read]))
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::FIRST_VERSION;

    use super::*;

    #[test]
    fn any_flip_cut_or_addition_is_refused() {
        let mut sound = Vec::new();
        write(&mut sound, &Header { cluster_id: 7, ..Header::default() }, &State::default())
            .unwrap();
        assert_eq!(inspect(&sound[..], &FIRST_VERSION).unwrap().cluster_id, 7);
        for at in 0..sound.len() {
            for bit in 0..8 {
                let mut flipped = sound.clone();
                flipped[at] ^= 1 << bit;
                assert!(inspect(&flipped[..], &FIRST_VERSION).is_err(), "bit {bit} of byte {at}");
            }
            assert_eq!(
                inspect(&sound[..at], &FIRST_VERSION).unwrap_err().reason(),
                Reason::Invalid
            );
        }
        assert!(inspect(&[&sound[..], b"\n"].concat()[..], &FIRST_VERSION).is_err());
    }
}
