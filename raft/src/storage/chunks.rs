//! A stream cut into checksummed chunks, so that a reader hands out only verified bytes.
//!
//! A chunk is its length, its bytes, and the CRC-32 of every chunk's bytes so far; both numbers
//! are 32-bit little-endian. An empty chunk ends the stream, and nothing may follow it.

use std::io::{self, BufRead, Read, Write};

use crc32fast::Hasher;

use crate::error::invalid_data;

const CHUNK_BYTES: usize = 256 << 10;

/// Writes a checksummed stream. Without [`Self::finish`] it reads back as cut short.
pub struct ChunkWriter<W> {
    output: W,
    chunk: Vec<u8>,
    sum: Hasher,
}

impl<W: Write> ChunkWriter<W> {
    pub fn new(output: W) -> Self {
        Self { output, chunk: Vec::new(), sum: Hasher::new() }
    }

    /// The output, which holds the chunks that are complete.
    pub fn output(&mut self) -> &mut W {
        &mut self.output
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        self.emit()?;
        Ok(self.output)
    }

    fn emit(&mut self) -> io::Result<()> {
        self.sum.update(&self.chunk);
        self.output.write_all(&(self.chunk.len() as u32).to_le_bytes())?;
        self.output.write_all(&self.chunk)?;
        self.chunk.clear();
        self.output.write_all(&self.sum.clone().finalize().to_le_bytes())
    }
}

impl<W: Write> Write for ChunkWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunk.len() == CHUNK_BYTES {
            self.emit()?;
        }
        let taken = bytes.len().min(CHUNK_BYTES - self.chunk.len());
        self.chunk.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    /// Ends the current chunk.
    fn flush(&mut self) -> io::Result<()> {
        if self.chunk.is_empty() { Ok(()) } else { self.emit() }
    }
}

/// Reads what a [`ChunkWriter`] wrote. Damage is an error of kind `InvalidData`.
pub struct ChunkReader<R> {
    input: R,
    chunk: Vec<u8>,
    consumed: usize,
    sum: Hasher,
    ended: bool,
}

impl<R: Read> ChunkReader<R> {
    pub fn new(input: R) -> Self {
        Self { input, chunk: Vec::new(), consumed: 0, sum: Hasher::new(), ended: false }
    }

    fn next_chunk(&mut self) -> io::Result<Vec<u8>> {
        let mut word = [0; 4];
        self.input.read_exact(&mut word)?;
        let length = u32::from_le_bytes(word) as usize;
        if length > CHUNK_BYTES {
            return Err(invalid_data("a chunk has an impossible length"));
        }
        let mut chunk = vec![0; length];
        self.input.read_exact(&mut chunk)?;
        self.input.read_exact(&mut word)?;
        self.sum.update(&chunk);
        if self.sum.clone().finalize() != u32::from_le_bytes(word) {
            return Err(invalid_data("a chunk fails its checksum"));
        }
        if chunk.is_empty() && self.input.read(&mut word)? > 0 {
            return Err(invalid_data("there are bytes after its end"));
        }
        Ok(chunk)
    }
}

impl<R: Read> BufRead for ChunkReader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.chunk.len() && !self.ended {
            self.chunk = self.next_chunk().map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => invalid_data("it is cut short"),
                _ => error,
            })?;
            self.consumed = 0;
            self.ended = self.chunk.is_empty();
        }
        Ok(&self.chunk[self.consumed..])
    }

    fn consume(&mut self, bytes: usize) {
        self.consumed = self.chunk.len().min(self.consumed + bytes);
    }
}

impl<R: Read> Read for ChunkReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(buffer)?;
        self.consume(read);
        Ok(read)
    }
}
