//! From a query's bytes to its reply's.

use std::sync::Arc;

use arc_swap::ArcSwap;
use hickory_proto::op::{Header, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RecordType};
use hickory_proto::serialize::binary::BinDecodable;
use muster_fsm::{Lookup, Rights, State};
use muster_platform::Random;
use muster_proto::Error;
use muster_proto::v1::Reason;

use super::names::{self, Subject};
use super::records::{self, Endpoint, Found};
use super::reply::{Envelope, Transport};
use crate::call::Call;
use crate::cluster::Cluster;
use crate::pipeline::Reads;

pub(crate) struct Responder {
    reads: Arc<Reads>,
    cluster: Arc<Cluster>,
    random: Arc<dyn Random>,
    /// A query carries no secret, so every query is answered as this call would be.
    call: ArcSwap<Call>,
}

impl Responder {
    pub(crate) fn new(reads: Arc<Reads>, cluster: Arc<Cluster>, random: Arc<dyn Random>) -> Self {
        Self { reads, cluster, random, call: ArcSwap::default() }
    }

    /// Sets the secret that queries are answered for.
    pub(crate) fn set_token(&self, credential: String) {
        self.call.store(Arc::new(Call { credential, ..Call::default() }));
    }

    /// Returns `None` for what deserves no reply. Answering a reply could start a loop between two servers.
    pub(super) async fn respond(&self, request: &[u8], transport: Transport) -> Option<Vec<u8>> {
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
        let reply = envelope.clone();
        let encode = move |found, serial| reply.answer(found, serial);
        match self.find(&labels, question.query_type(), encode).await {
            Ok(reply) => reply,
            Err(error) if error.reason() == Reason::Denied => {
                envelope.refuse(ResponseCode::Refused)
            }
            Err(_) => envelope.refuse(ResponseCode::ServFail),
        }
    }

    /// Gives `encode` the records of a name, and the zone's serial number.
    async fn find<T: Send + 'static>(
        &self,
        labels: &[String],
        kind: RecordType,
        encode: impl FnOnce(Found, u32) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let mut subject = Subject::Nothing;
        let make_query = |state: &State, rights: &Rights| {
            subject = names::subject(labels, |namespace| state.has_instances_in(namespace, rights));
            match &subject {
                Subject::Service { namespace, name, .. } => {
                    Lookup { namespace: namespace.clone(), name: name.clone() }
                }
                _ => Lookup { namespace: String::new(), name: String::new() },
            }
        };
        let pending = self.reads.read_for_dns(&self.call.load_full(), make_query).await?;
        let view = self.cluster.view();
        let serial = pending.meta.index as u32;
        let mut rng = self.random.small_rng();
        let render = move |instances| {
            let found = match subject {
                Subject::Apex => records::apex(kind, serial),
                Subject::Branch => Found::Nothing,
                Subject::Nothing => Found::NoSuchName,
                Subject::Address(address) => {
                    records::of(vec![Endpoint::at(address)], kind, false, &mut rng)
                }
                Subject::Servers => {
                    let servers = view.members.iter().filter_map(Endpoint::of_server).collect();
                    records::of(servers, kind, true, &mut rng)
                }
                Subject::Service { tag, is_srv_only, .. } => {
                    records::of_service(instances, tag.as_deref(), kind, is_srv_only, &mut rng)
                }
            };
            encode(found, serial)
        };
        pending.render(render).await
    }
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
