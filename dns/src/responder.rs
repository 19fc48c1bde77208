//! From a query's bytes to its reply's.

use std::sync::Arc;

use hickory_proto::op::{Header, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};
use hickory_proto::serialize::binary::BinDecodable;
use muster_platform::Random;
use muster_proto::Error;
use muster_proto::v1::resolve_name_request::Subject as Asked;
use muster_proto::v1::{Reason, ResolveNameRequest};

use crate::directory::{Directory, Reading};
use crate::names::{self, Subject};
use crate::records::{self, Maker, Records};
use crate::reply::{Answer, Envelope, Transport};
use crate::settings::{Settings, Zone};

/// A longer chain of aliases is taken for a loop.
const MAX_ALIASES: usize = 8;

pub struct Responder<D> {
    settings: Settings,
    directory: Arc<D>,
    random: Arc<dyn Random>,
}

impl<D: Directory> Responder<D> {
    pub fn new(settings: Settings, directory: Arc<D>, random: Arc<dyn Random>) -> Self {
        Self { settings, directory, random }
    }

    /// Returns `None` for what deserves no reply. Answering a reply could start a loop between two servers.
    pub(crate) async fn respond(&self, request: &[u8], transport: Transport) -> Option<Vec<u8>> {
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
        let Some((zone, labels)) = self.settings.zone_of(question.name()) else {
            return envelope.refuse(ResponseCode::Refused);
        };
        match self.answer(zone, labels, question.query_type()).await {
            Ok(answer) => envelope.answer(answer),
            Err(error) if error.reason() == Reason::Denied => {
                envelope.refuse(ResponseCode::Refused)
            }
            Err(_) => envelope.refuse(ResponseCode::ServFail),
        }
    }

    /// Follows aliases while they stay within the zones, since a forwarder such as dnsmasq does not.
    async fn answer<'a>(
        &'a self,
        mut zone: &'a Zone,
        mut labels: Vec<String>,
        kind: RecordType,
    ) -> Result<Answer<'a>, Error> {
        let reading = self.directory.open().await?;
        let mut aliases = Vec::new();
        while aliases.len() <= MAX_ALIASES {
            let records = self.find(&reading, zone, &labels, kind).await?;
            let alias =
                alias_in(&records).filter(|_| matches!(kind, RecordType::A | RecordType::AAAA));
            let Some((alias, place)) =
                alias.and_then(|name| Some((name, self.settings.zone_of(name)?)))
            else {
                let soa = self.soa(zone, &reading);
                let soa = Record::from_rdata(zone.name(&[]), self.negative_ttl(), soa);
                let ttl = self.settings.ttl.as_secs() as u32;
                return Ok(Answer { aliases, records, zone, soa, ttl });
            };
            aliases.push(alias.clone());
            (zone, labels) = place;
        }
        Err(Reason::Invalid.because("the aliases form a loop"))
    }

    async fn find(
        &self,
        reading: &impl Reading,
        zone: &Zone,
        labels: &[String],
        kind: RecordType,
    ) -> Result<Records, Error> {
        let labels: Vec<&str> = labels.iter().map(String::as_str).collect();
        let subject = match names::possible_namespace(&labels) {
            _ if zone.is_consuls() => names::subject_in_consul(&labels),
            Some(name) => {
                let exists = reading.resolve(request(name, None), |found| found.exists).await?;
                names::subject(&labels, exists)
            }
            None => names::subject(&labels, false),
        };
        let datacenter = reading.datacenter();
        let maker = Maker { zone: zone.clone(), kind, datacenter, rng: self.random.small_rng() };
        match subject {
            Subject::Apex => Ok(maker.of_apex(self.soa(zone, reading))),
            Subject::Branch => Ok(Records::Nothing),
            Subject::Nothing => Ok(Records::NoSuchName),
            Subject::Address(address) => Ok(maker.of_address(address)),
            Subject::Servers => Ok(maker.of_servers(&reading.servers().await?)),
            Subject::Node { name, place } => {
                let request = request("", Some(Asked::Node(name)));
                reading.resolve(request, move |found| maker.of_node(found.targets, &place)).await
            }
            Subject::Service { namespace, name, selection } => {
                let request = request(&namespace, Some(Asked::Service(name)));
                reading
                    .resolve(request, move |found| maker.of_service(found.targets, &selection))
                    .await
            }
        }
    }

    fn soa(&self, zone: &Zone, reading: &impl Reading) -> RData {
        records::soa(zone, reading.index() as u32, self.negative_ttl())
    }

    fn negative_ttl(&self) -> u32 {
        self.settings.negative_ttl.as_secs() as u32
    }
}

fn request(namespace: &str, subject: Option<Asked>) -> ResolveNameRequest {
    ResolveNameRequest { options: None, namespace: namespace.to_owned(), subject }
}

fn alias_in(records: &Records) -> Option<&Name> {
    match records {
        Records::Some(all) if let [(RData::CNAME(CNAME(name)), _)] = &all[..] => Some(name),
        _ => None,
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
