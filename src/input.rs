//! The files that a user names.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use muster_client::Reason;
use muster_proto::decode_text;
use muster_proto::limits::BODY_BYTES;

/// `-` is standard input.
pub(crate) fn read_bytes(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let read = || {
        let input: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(std::fs::File::open(path)?),
        };
        let mut bytes = Vec::new();
        input.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    match read() {
        Ok(bytes) if bytes.len() <= limit => Ok(bytes),
        Ok(_) => Err(Reason::TooLarge
            .because(format!("{} is larger than {limit} bytes; split it", path.display()))
            .into()),
        Err(error) => {
            Err(Reason::Invalid.because(format!("cannot read {}: {error}", path.display())).into())
        }
    }
}

/// An empty one is refused, since it is more likely a failed export than a wish.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let cause = match decode_text(&read_bytes(path, BODY_BYTES)?) {
        Some(text) if !text.trim().is_empty() => return Ok(text.into()),
        Some(_) => "is empty",
        None => "is not UTF-8 text; save it as UTF-8",
    };
    Err(Reason::Invalid.because(format!("{} {cause}", path.display())).into())
}
