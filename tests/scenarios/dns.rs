//! DNS

use std::collections::BTreeSet;

use hickory_proto::op::ResponseCode::{self, NXDomain, NoError, Refused, ServFail};
use hickory_proto::op::{Edns, Message, Query};
use hickory_proto::rr::RecordType::{self, A, AAAA, SOA, SRV, TXT};
use hickory_proto::rr::{Name, RData};
use muster_client::{NamespaceSpec, Registration};
use muster_harness::{PATIENCE, Server};
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use crate::{cluster, rows};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    Udp,
    Edns(u16),
    Tcp,
}

fn question(name: &str, kind: RecordType, way: Way) -> Vec<u8> {
    let mut message = Message::query();
    message.add_query(Query::query(
        Name::from_labels(name.split('.').map(str::as_bytes)).unwrap(),
        kind,
    ));
    if let Way::Edns(bytes) = way {
        message.edns.get_or_insert_with(Edns::new).set_max_payload(bytes);
    }
    message.to_vec().unwrap()
}

/// Empty if the server closes the connection instead.
async fn over_tcp(server: &Server, request: &[u8]) -> Vec<u8> {
    let mut stream = TcpStream::connect(server.dns.as_ref().unwrap()).await.unwrap();
    stream.write_all(&[&(request.len() as u16).to_be_bytes(), request].concat()).await.unwrap();
    let mut reply = vec![0; stream.read_u16().await.unwrap_or(0).into()];
    stream.read_exact(&mut reply).await.unwrap();
    reply
}

pub(crate) async fn addresses(server: &Server, name: &str) -> Vec<String> {
    ask(server, name, A, Way::Udp)
        .await
        .0
        .answers
        .iter()
        .map(|record| record.data.to_string())
        .collect()
}

/// The reply and its size.
async fn ask(server: &Server, name: &str, kind: RecordType, way: Way) -> (Message, usize) {
    let request = question(name, kind, way);
    let reply = if way == Way::Tcp {
        over_tcp(server, &request).await
    } else {
        let (socket, mut reply) =
            (UdpSocket::bind("127.0.0.1:0").await.unwrap(), Vec::with_capacity(65_536));
        socket.send_to(&request, server.dns.as_ref().unwrap()).await.unwrap();
        tokio::time::timeout(PATIENCE, socket.recv_buf(&mut reply)).await.unwrap().unwrap();
        reply
    };
    let message = Message::from_vec(&reply).unwrap();
    assert_eq!(
        (&reply[..2], message.queries[0].name().to_ascii()),
        (&request[..2], format!("{name}."))
    );
    (message, reply.len())
}

/// The code, and the answers in order.
pub(crate) async fn answers(
    server: &Server,
    name: &str,
    kind: RecordType,
) -> (ResponseCode, String) {
    let (reply, _) = ask(server, name, kind, Way::Udp).await;
    let (code, data) =
        (reply.metadata.response_code, reply.answers.iter().map(|record| record.data.to_string()));
    let has_soa = reply.authorities.iter().any(|record| record.record_type() == SOA);
    assert_eq!(has_soa, reply.answers.is_empty() && matches!(code, NoError | NXDomain), "{reply}");
    (code, Vec::from_iter(BTreeSet::from_iter(data)).join(", "))
}

#[tokio::test]
async fn each_name_has_its_answer() {
    let cluster = cluster(1).with_dns().start().await;
    let (server, client) = (&cluster[0], cluster.client());
    client.put_namespace(NamespaceSpec::new("prod")).await.unwrap();
    let at = |service: &str, address: &str| {
        Registration::new(service, address).address(address).port(80)
    };
    let instances = [
        at("web", "10.0.0.1").tag("Blue").weight(3),
        at("web", "2001:db8::1"),
        at("web", "10.0.0.2").tag("green").failure("refused"),
        at("web", "10.0.0.3").namespace("prod"),
        at("db", "db.example.test"),
    ];
    client.register(instances).await.unwrap();
    let (blue, six) =
        ("3 80 0a000001.addr.muster.", "20010db8000000000000000000000001.addr.muster");
    for (name, kind, code, expected) in [
        ("web.service.muster", A, NoError, "10.0.0.1"),
        ("web.service.default.muster", AAAA, NoError, "2001:db8::1"),
        ("web.service.prod.muster", A, NoError, "10.0.0.3"),
        ("blue.web.service.muster", SRV, NoError, &format!("1 {blue}")),
        ("_web._blue.service.muster", SRV, NoError, &format!("1 {blue}")),
        ("_web._tcp.service.muster", SRV, NoError, &format!("1 1 80 {six}., 1 {blue}")),
        ("0a000001.addr.muster", A, NoError, "10.0.0.1"),
        (six, AAAA, NoError, "2001:db8::1"),
        ("db.service.muster", SRV, NoError, "1 1 80 db.example.test."),
        ("db.service.muster", A, NoError, "db.example.test."),
        ("servers.muster", A, NoError, "127.0.0.1"),
        // These names exist. A resolver that was told otherwise would not ask for the rest.
        ("green.web.service.muster", A, NoError, ""),
        ("web.service.prod.muster", AAAA, NoError, ""),
        ("web.service.muster", TXT, NoError, ""),
        ("service.muster", A, NoError, ""),
        ("red.web.service.muster", A, NXDomain, ""),
        ("absent.service.muster", A, NXDomain, ""),
        ("web.service.absent.muster", A, NXDomain, ""),
        ("web.service.example", A, Refused, ""),
    ] {
        assert_eq!(answers(server, name, kind).await, (code, expected.into()), "{name} {kind}");
    }
}

#[tokio::test]
async fn replies_of_any_size_fit_say_when_udp_cut_them_and_are_shuffled() {
    let cluster = cluster(1).with_dns().start().await;
    for count in [1, 9, 100, 3000] {
        let spread = |(at, row): (usize, Registration)| {
            row.address(format!("10.0.{}.{}", at / 256, at % 256))
        };
        cluster
            .client()
            .register(rows(&format!("web{count}"), count).enumerate().map(spread))
            .await
            .unwrap();
        for (way, limit) in
            [(Way::Udp, 512), (Way::Edns(100), 512), (Way::Edns(1232), 1232), (Way::Tcp, 65_535)]
        {
            for kind in [A, SRV] {
                let (reply, bytes) =
                    ask(&cluster[0], &format!("wEB{count}.SerVice.MUSTER"), kind, way).await;
                let is_cut = reply.answers.len() < count;
                assert!(bytes <= limit && !reply.answers.is_empty(), "{count} {way:?} {kind}");
                assert!(!is_cut || bytes + 40 > limit, "{count} {way:?} {kind} was cut early");
                assert_eq!(
                    reply.metadata.truncation,
                    is_cut && way != Way::Tcp,
                    "{count} {way:?} {kind}"
                );
                assert_eq!(reply.edns.is_some(), matches!(way, Way::Edns(_)));
            }
        }
    }
    let some = async || -> Vec<RData> {
        ask(&cluster[0], "web3000.service.muster", A, Way::Udp)
            .await
            .0
            .answers
            .into_iter()
            .map(|record| record.data)
            .collect()
    };
    assert_ne!(some().await, some().await);
}

#[tokio::test]
async fn a_server_without_a_leader_answers_from_what_it_has_unless_it_is_new() {
    let mut cluster = cluster(3).with_dns().start().await;
    cluster.client().register(rows("web", 1)).await.unwrap();
    cluster.healthy().await;
    cluster[1].kill();
    cluster[2].wipe();
    cluster[0].health_says(503, "").await;
    assert_eq!(answers(&cluster[0], "web.service.muster", A).await, (NoError, "10.0.0.1".into()));

    cluster[2].start();
    cluster[2].health_says(503, "").await;
    assert_eq!(answers(&cluster[2], "web.service.muster", A).await.0, ServFail);
}

#[tokio::test]
async fn a_mangled_query_gets_a_sound_reply_or_none() {
    let cluster = cluster(1).with_dns().start().await;
    cluster.client().register(rows("web", 1)).await.unwrap();
    let mut random = rand::rngs::SmallRng::seed_from_u64(1);
    for _ in 0..1000 {
        let mut request = question("_web._tcp.service.default.muster", SRV, Way::Edns(1232));
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..request.len());
            request[at] = [0, 1, b'.', 0xc0, 0xff, random.random()][random.random_range(0..6)];
        }
        request.truncate(random.random_range(0..request.len() * 8));
        let reply = over_tcp(&cluster[0], &request).await;
        assert!(
            reply.is_empty() || Message::from_vec(&reply).is_ok(),
            "{request:?} gave {reply:?}"
        );
    }
    assert_eq!(answers(&cluster[0], "web.service.muster", A).await, (NoError, "10.0.0.1".into()));
}
