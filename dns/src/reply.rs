//! Fits an answer into the size that its asker takes.
//!
//! hickory's own writer compresses only a message's first 120 names, which would halve a large
//! answer, and sets TC when a mere additional record is left out. So records are added one by one.

use std::collections::BTreeSet;

use hickory_proto::op::{Edns, Header, HeaderCounts, Message, Metadata, Query, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{DNSClass, Name, RData, Record};
use hickory_proto::serialize::binary::{BinEncodable, BinEncoder, NameEncoding};

use crate::names;
use crate::records::Records;
use crate::settings::Zone;

const HEADER_BYTES: usize = 12;
/// A compressed name that points at the question's.
const THE_ASKED_NAME: [u8; 2] = [0xc0, HEADER_BYTES as u8];
const PLAIN_UDP_BYTES: u16 = 512;
pub(crate) const LARGEST_UDP_BYTES: u16 = 4096;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    Udp,
    Tcp,
}

pub(crate) struct Answer<'a> {
    /// The names that lead from the asked one to that of `records`.
    pub(crate) aliases: Vec<Name>,
    pub(crate) records: Records,
    /// The zone of the last name.
    pub(crate) zone: &'a Zone,
    /// It is sent if there are no records.
    pub(crate) soa: Record,
    pub(crate) ttl: u32,
}

/// What a reply takes from its request.
pub(crate) struct Envelope {
    metadata: Metadata,
    question: Option<Query>,
    has_edns: bool,
    transport: Transport,
    max_bytes: usize,
}

impl Envelope {
    pub(crate) fn new(request: &Metadata, message: Option<&Message>, transport: Transport) -> Self {
        let edns = message.and_then(|message| message.edns.as_ref());
        let max_bytes = match transport {
            Transport::Tcp => u16::MAX,
            Transport::Udp => {
                edns.map_or(0, Edns::max_payload).clamp(PLAIN_UDP_BYTES, LARGEST_UDP_BYTES)
            }
        };
        Self {
            metadata: Metadata::response_from_request(request),
            question: message.and_then(|message| message.queries.first().cloned()),
            has_edns: edns.is_some(),
            transport,
            max_bytes: max_bytes.into(),
        }
    }

    pub(crate) fn refuse(mut self, code: ResponseCode) -> Option<Vec<u8>> {
        self.metadata.response_code = code;
        self.begin()?.finish()
    }

    pub(crate) fn answer(mut self, answer: Answer) -> Option<Vec<u8>> {
        let Answer { aliases, records, zone, soa, ttl } = answer;
        self.metadata.authoritative = true;
        if matches!(records, Records::NoSuchName) {
            self.metadata.response_code = ResponseCode::NXDomain;
        }
        let mut draft = self.begin()?;
        let records = if let Records::Some(records) = records { records } else { Vec::new() };
        let aliases: Vec<_> = aliases.into_iter().map(|name| RData::CNAME(CNAME(name))).collect();
        let mut owner = THE_ASKED_NAME.to_vec();
        for data in aliases.iter().chain(records.iter().map(|(data, _)| data)) {
            if !draft.add(&answer_record(&owner, data, ttl)?) {
                // Over TCP there is no larger way to ask again.
                draft.metadata.truncation = self.transport == Transport::Udp;
                return draft.finish();
            }
            draft.counts.answers += 1;
            if let RData::CNAME(CNAME(target)) = data {
                owner = uncompressed(target)?;
            }
        }
        if records.is_empty() {
            draft.counts.authorities += u16::from(draft.add(&uncompressed(&soa)?));
        }
        let mut sent = BTreeSet::new();
        for address in records
            .into_iter()
            .filter_map(|(_, address)| address)
            .filter(|&address| sent.insert(address))
        {
            let record =
                Record::from_rdata(names::of_address(address, zone), ttl, RData::from(address));
            if !draft.add(&uncompressed(&record)?) {
                break;
            }
            draft.counts.additionals += 1;
        }
        draft.finish()
    }

    fn begin(&self) -> Option<Draft> {
        let mut edns = Edns::new();
        edns.set_max_payload(LARGEST_UDP_BYTES).set_rcode_high(self.metadata.response_code.high());
        let closing = if self.has_edns { Record::from(&edns).to_bytes().ok()? } else { Vec::new() };
        let body =
            self.question.as_ref().map_or(Some(Vec::new()), |question| question.to_bytes().ok())?;
        let counts = HeaderCounts {
            queries: self.question.is_some().into(),
            answers: 0,
            authorities: 0,
            additionals: self.has_edns.into(),
        };
        Some(Draft {
            metadata: self.metadata,
            counts,
            room: self.max_bytes - HEADER_BYTES - closing.len(),
            body,
            closing,
        })
    }
}

struct Draft {
    metadata: Metadata,
    counts: HeaderCounts,
    body: Vec<u8>,
    /// For `body`.
    room: usize,
    closing: Vec<u8>,
}

impl Draft {
    fn add(&mut self, record: &[u8]) -> bool {
        let fits = self.body.len() + record.len() <= self.room;
        if fits {
            self.body.extend(record);
        }
        fits
    }

    fn finish(self) -> Option<Vec<u8>> {
        let header = Header { metadata: self.metadata, counts: self.counts }.to_bytes().ok()?;
        Some([header, self.body, self.closing].concat())
    }
}

/// `owner` is an encoded name.
fn answer_record(owner: &[u8], data: &RData, ttl: u32) -> Option<Vec<u8>> {
    let kind = u16::from(data.record_type());
    let class = u16::from(DNSClass::IN);
    let data = uncompressed(data)?;
    let length = u16::try_from(data.len()).ok()?;
    Some(
        [
            owner,
            &kind.to_be_bytes(),
            &class.to_be_bytes(),
            &ttl.to_be_bytes(),
            &length.to_be_bytes(),
            &data,
        ]
        .concat(),
    )
}

/// A pointer would count from the start of this part, and not of the message.
fn uncompressed(part: &impl BinEncodable) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut encoder = BinEncoder::new(&mut bytes);
    encoder.set_name_encoding(NameEncoding::Uncompressed);
    part.emit(&mut encoder).ok()?;
    Some(bytes)
}
