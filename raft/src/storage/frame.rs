//! The envelope of every record: the version of its kind, a CRC-32, then bincode.

use std::io;

use bincode::config::{Config, standard};
use serde::{Deserialize, Serialize};

use crate::error::invalid_data;

pub(super) const HEADER_BYTES: usize = 5;
const MAX_DECODED_BYTES: usize = 32 << 20;

/// A kind of record. Each has a version of its own, so that one can change without the others.
///
/// A new version may be written only once the cluster version shows that every server reads it.
pub(super) trait Framed: Serialize {
    const VERSION: u8;
}

fn encoding() -> impl Config {
    standard().with_limit::<MAX_DECODED_BYTES>()
}

fn checksum(version: u8, body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&[version]);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

pub(super) fn encode<T: Framed>(record: &T) -> io::Result<Vec<u8>> {
    encode_into(Vec::new(), record)
}

/// As [`encode`], into an empty vector that may have room for the frame already.
pub(super) fn encode_into<T: Framed>(mut frame: Vec<u8>, record: &T) -> io::Result<Vec<u8>> {
    frame.resize(HEADER_BYTES, 0);
    bincode::serde::encode_into_std_write(record, &mut frame, encoding())
        .map_err(io::Error::other)?;
    Ok(seal(T::VERSION, frame))
}

/// Fills in the header, for which `frame` has room.
pub(super) fn seal(version: u8, mut frame: Vec<u8>) -> Vec<u8> {
    let sum = checksum(version, &frame[HEADER_BYTES..]);
    frame[0] = version;
    frame[1..HEADER_BYTES].copy_from_slice(&sum);
    frame
}

pub(super) fn decode<'a, T: Framed + Deserialize<'a>>(frame: &'a [u8]) -> io::Result<T> {
    let Some((&[version, ref sum @ ..], body)) = frame.split_first_chunk::<HEADER_BYTES>() else {
        return Err(invalid_data("a record is cut short"));
    };
    if *sum != checksum(version, body) {
        return Err(invalid_data("a record fails its checksum"));
    }
    if version != T::VERSION {
        let message = format!("a record has format {version}, which needs a later release");
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    let (record, used) =
        bincode::serde::borrow_decode_from_slice(body, encoding()).map_err(invalid_data)?;
    if used != body.len() {
        return Err(invalid_data("a record has bytes left over"));
    }
    Ok(record)
}
