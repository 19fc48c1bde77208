//! The state as a stream of records. Equal states give equal bytes.

use std::io::{self, BufRead, Write};

use muster_proto::Version;
use prost::Message;

use crate::log::record::Content;
use crate::log::{Counters, IndexRecord, Record};
use crate::{State, Unreadable};

/// Far above the largest row or stored outcome.
const MAX_RECORD_BYTES: usize = 4 << 20;

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the snapshot has {what}"))
}

impl State {
    pub fn write_snapshot(&self, output: &mut dyn Write) -> io::Result<()> {
        let contents = std::iter::once(Content::Counters(self.counters()))
            .chain(self.namespaces.by_name.values().map(|n| Content::Namespace((**n).clone())))
            .chain(self.nodes.records().map(Content::Node))
            .chain(self.services.records())
            .chain(self.identities.pools.values().cloned().map(Content::Pool))
            .chain(self.identities.by_uid.values().map(|i| Content::Identity((**i).clone())))
            .chain(self.receipts.records().map(Content::Receipt));
        let mut buffer = Vec::new();
        for content in contents {
            buffer.clear();
            Record { content: Some(content) }.encode_length_delimited(&mut buffer)?;
            output.write_all(&buffer)?;
        }
        Ok(())
    }

    /// Reads `input` to its end. A snapshot that needs more than `supported` is [`Unreadable`].
    pub fn read_snapshot(input: &mut dyn BufRead, supported: &Version) -> io::Result<Self> {
        let mut buffer = Vec::new();
        let Some(Content::Counters(counters)) = read_record(input, &mut buffer)? else {
            return Err(malformed("no header"));
        };
        let mut state = Self::with_counters(counters)?;
        Unreadable::check_version(&state.version, supported)?;

        let (mut space, mut service) = (IndexRecord::default(), IndexRecord::default());
        while let Some(content) = read_record(input, &mut buffer)? {
            match content {
                Content::Counters(_) => return Err(malformed("two headers")),
                Content::Namespace(namespace) => state.namespaces.insert(namespace),
                Content::Node(record) => {
                    state.nodes.insert(record.node.unwrap_or_default(), record.secret_hash.into());
                }
                Content::Space(record) => space = record,
                Content::Service(record) => service = record,
                Content::Instance(record) => state.services.load(&space, &service, record)?,
                Content::Pool(pool) => drop(state.identities.pools.insert(pool.name.clone(), pool)),
                Content::Identity(identity) => state.identities.insert(identity),
                Content::Receipt(record) => state.receipts.load(record),
            }
        }
        Ok(state)
    }

    fn counters(&self) -> Counters {
        Counters {
            cluster_version: self.version.to_string(),
            index: self.index,
            clock_ms: self.clock_ms,
            namespaces_index: self.namespaces.index,
            nodes_index: self.nodes.index,
            services_index: self.services.index,
            services_departure_index: self.services.departure_index,
            identities_index: self.identities.index,
        }
    }

    fn with_counters(counters: Counters) -> io::Result<Self> {
        let version = counters.cluster_version.parse().map_err(|_| malformed("no version"))?;
        let mut state =
            Self { version, index: counters.index, clock_ms: counters.clock_ms, ..Self::default() };
        state.namespaces.index = counters.namespaces_index;
        state.nodes.index = counters.nodes_index;
        state.services.index = counters.services_index;
        state.services.departure_index = counters.services_departure_index;
        state.identities.index = counters.identities_index;
        Ok(state)
    }
}

fn read_record(input: &mut dyn BufRead, buffer: &mut Vec<u8>) -> io::Result<Option<Content>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    buffer.clear();
    // A varint, whose last byte has its top bit clear.
    while buffer.last().is_none_or(|byte| byte & 0x80 != 0) && buffer.len() < 10 {
        let mut byte = [0];
        input.read_exact(&mut byte)?;
        buffer.push(byte[0]);
    }
    let length = prost::decode_length_delimiter(&buffer[..])?;
    if length > MAX_RECORD_BYTES {
        return Err(malformed("a record of an impossible length"));
    }
    buffer.resize(length, 0);
    input.read_exact(buffer)?;
    let content = Record::decode(&buffer[..])?.content;
    Ok(Some(content.ok_or_else(|| Unreadable::unknown("a record in the snapshot"))?))
}
