//! The DNS front end: an authority for the zone `muster`, and no resolver.
//!
//! hickory reads and writes the messages. The sockets are served here, so that they are bounded
//! as the others are.

mod datagrams;
mod names;
mod records;
mod reply;
mod sockets;

use std::sync::Arc;

use hickory_proto::op::{Header, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RecordType};
use hickory_proto::serialize::binary::BinDecodable;
use muster_fsm::{Lookup, Rights, State};
use muster_proto::Error;
use muster_proto::v1::Reason;

use crate::pipeline::Pipeline;
use names::Subject;
use records::{Endpoint, Found};
use reply::{Envelope, Transport};
pub(crate) use sockets::{Sockets, serve};

/// `None` for what deserves no reply. Answering a reply could start a loop between two servers.
async fn respond(
    pipeline: &Arc<Pipeline>,
    request: &[u8],
    transport: Transport,
) -> Option<Vec<u8>> {
    let header = Header::from_bytes(request).ok()?;
    if header.metadata.message_type != MessageType::Query {
        return None;
    }
    let message = Message::from_vec(request).ok();
    let envelope = Envelope::new(&header.metadata, message.as_ref(), transport);
    let question = match accept(&header, message.as_ref()) {
        Ok(question) => question,
        Err(code) => return envelope.refuse(code),
    };
    let Some(labels) = names::within_zone(question.name()) else {
        return envelope.refuse(ResponseCode::Refused);
    };
    let found = find(pipeline, &labels, question.query_type(), envelope.clone()).await;
    found.unwrap_or_else(|error| {
        envelope.refuse(if error.reason() == Reason::Denied {
            ResponseCode::Refused
        } else {
            ResponseCode::ServFail
        })
    })
}

fn accept<'a>(header: &Header, message: Option<&'a Message>) -> Result<&'a Query, ResponseCode> {
    if header.metadata.op_code != OpCode::Query {
        return Err(ResponseCode::NotImp);
    }
    let message = message.ok_or(ResponseCode::FormErr)?;
    match &message.queries[..] {
        _ if message.version() > 0 => Err(ResponseCode::BADVERS),
        [question] if !matches!(question.query_class(), DNSClass::IN | DNSClass::ANY) => {
            Err(ResponseCode::Refused)
        }
        [question] if matches!(question.query_type(), RecordType::AXFR | RecordType::IXFR) => {
            Err(ResponseCode::Refused)
        }
        [question] => Ok(question),
        _ => Err(ResponseCode::FormErr),
    }
}

async fn find(
    pipeline: &Arc<Pipeline>,
    labels: &[String],
    kind: RecordType,
    envelope: Envelope,
) -> Result<Option<Vec<u8>>, Error> {
    let mut subject = Subject::Nothing;
    let reading = pipeline
        .read_at_best(|state: &State, rights: &Rights| {
            subject = names::subject(labels, |namespace| state.has_instances_in(namespace, rights));
            match &subject {
                Subject::Service { namespace, name, .. } => {
                    Lookup { namespace: namespace.clone(), name: name.clone() }
                }
                _ => Lookup { namespace: String::new(), name: String::new() },
            }
        })
        .await?;
    let (view, serial) = (pipeline.view(), reading.meta.index as u32);
    reading
        .render(move |instances| {
            let found = match subject {
                Subject::Apex => records::apex(kind, serial),
                Subject::Branch => Found::Nothing,
                Subject::Nothing => Found::NoSuchName,
                Subject::Address(address) => records::of(vec![Endpoint::at(address)], kind, false),
                Subject::Servers => records::of(
                    view.members.iter().filter_map(Endpoint::of_server).collect(),
                    kind,
                    true,
                ),
                Subject::Service { tag, is_srv_only, .. } => {
                    records::of_service(instances, tag.as_deref(), kind, is_srv_only)
                }
            };
            envelope.answer(found, serial)
        })
        .await
}
