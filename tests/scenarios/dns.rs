//! DNS

use std::collections::BTreeSet;

use hickory_proto::op::ResponseCode::{self, NXDomain, NoError, Refused, ServFail};
use hickory_proto::op::{Edns, Message, Query};
use hickory_proto::rr::RecordType::{self, A, AAAA, SOA, SRV, TXT};
use hickory_proto::rr::{Name, RData, Record};
use muster_client::{NamespaceSpec, Registration};
use muster_harness::{PATIENCE, Server, eventually, require};
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use crate::host_dns::agent_with_dns;
use crate::{cluster, guarded, rows};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    Udp,
    Edns(u16),
    Tcp,
}

/// A server, or the address of an agent's DNS.
pub(crate) trait Resolver {
    fn address(&self) -> &str;
}

impl Resolver for Server {
    fn address(&self) -> &str {
        self.dns.as_ref().unwrap()
    }
}

impl Resolver for String {
    fn address(&self) -> &str {
        self
    }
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
async fn over_tcp(server: &impl Resolver, request: &[u8]) -> Vec<u8> {
    let mut stream = TcpStream::connect(server.address()).await.unwrap();
    stream.write_all(&[&(request.len() as u16).to_be_bytes(), request].concat()).await.unwrap();
    let mut reply = vec![0; stream.read_u16().await.unwrap_or(0).into()];
    stream.read_exact(&mut reply).await.unwrap();
    reply
}

/// In order.
pub(crate) async fn addresses(server: &impl Resolver, name: &str) -> Vec<String> {
    let (_, all) = answers(server, name, A).await;
    all.split_terminator(", ").map(Into::into).collect()
}

/// The reply and its size.
async fn ask(server: &impl Resolver, name: &str, kind: RecordType, way: Way) -> (Message, usize) {
    let request = question(name, kind, way);
    let reply = if way == Way::Tcp {
        over_tcp(server, &request).await
    } else {
        let (socket, mut reply) =
            (UdpSocket::bind("127.0.0.1:0").await.unwrap(), Vec::with_capacity(65_536));
        socket.send_to(&request, server.address()).await.unwrap();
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
    server: &impl Resolver,
    name: &str,
    kind: RecordType,
) -> (ResponseCode, String) {
    let (reply, _) = ask(server, name, kind, Way::Udp).await;
    let (code, data) =
        (reply.metadata.response_code, reply.answers.iter().map(|record| record.data.to_string()));
    let has_soa = reply.authorities.iter().any(|record| record.record_type() == SOA);
    let is_inner_alias = |record: &Record| matches!(&record.data, RData::CNAME(name) if name.to_ascii().ends_with(".muster."));
    let is_negative =
        reply.answers.iter().all(is_inner_alias) && matches!(code, NoError | NXDomain);
    assert_eq!(has_soa, is_negative, "{reply}");
    (code, Vec::from_iter(BTreeSet::from_iter(data)).join(", "))
}

#[tokio::test]
async fn each_name_has_its_answer_on_a_server_and_on_an_agent() {
    const ZONES: &str = "muster,consul,Lab.Example.";
    let mut cluster = cluster(1).with_dns().flag("--dns-zone", ZONES).start().await;
    let client = cluster.client();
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
        at("cache", "10.0.0.4").datacenter("dc1"),
        at("cache", "10.0.0.5").datacenter("dc2"),
        at("alias", "Web.Service.Muster"),
        at("far-alias", "alias.service.muster."),
        at("dangling", "absent.service.muster"),
        at("loop", "loop.service.muster"),
    ];
    client.register(instances).await.unwrap();
    let (_agent, of_agent) = agent_with_dns(&mut cluster, &["--dns-zone", ZONES]).await;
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
        ("_web._udp.service.muster", SRV, NoError, &format!("1 1 80 {six}., 1 {blue}")),
        ("host-1.node.muster", A, NoError, "10.9.9.9"),
        ("cache.nearest.muster", A, NoError, "10.0.0.4"),
        ("web.nearest.prod.muster", A, NoError, "10.0.0.3"),
        ("blue.web.service.lab.example", SRV, NoError, "1 3 80 0a000001.addr.lab.example."),
        ("cache.service.consul", A, NoError, "10.0.0.4, 10.0.0.5"),
        ("cache.service.dc2.consul", A, NoError, "10.0.0.5"),
        ("host-1.node.dc1.consul", A, NoError, "10.9.9.9"),
        ("web.service.prod.consul", A, NXDomain, ""),
        ("alias.service.muster", A, NoError, "10.0.0.1, Web.Service.Muster."),
        (
            "far-alias.service.muster",
            AAAA,
            NoError,
            "2001:db8::1, Web.Service.Muster., alias.service.muster.",
        ),
        ("dangling.service.muster", A, NXDomain, "absent.service.muster."),
        ("loop.service.muster", A, ServFail, ""),
        ("absent.node.muster", A, NXDomain, ""),
        // These names exist. A resolver that was told otherwise would not ask for the rest.
        ("green.web.service.muster", A, NoError, ""),
        ("web.service.prod.muster", AAAA, NoError, ""),
        ("web.service.muster", TXT, NoError, ""),
        ("service.muster", A, NoError, ""),
        ("service.prod.muster", A, NoError, ""),
        ("red.web.service.muster", A, NXDomain, ""),
        ("absent.service.muster", A, NXDomain, ""),
        ("web.service.absent.muster", A, NXDomain, ""),
        ("web.service.example", A, Refused, ""),
    ] {
        for server in [cluster[0].dns.as_ref().unwrap(), &of_agent] {
            let answer = answers(server, name, kind).await;
            assert_eq!(answer, (code, expected.into()), "{name} {kind} at {server}");
        }
    }
    let (chain, _) = ask(&cluster[0], "far-alias.service.muster", A, Way::Udp).await;
    let owners: Vec<_> = chain.answers.iter().map(|record| record.name.to_ascii()).collect();
    assert_eq!(
        owners,
        ["far-alias.service.muster.", "alias.service.muster.", "Web.Service.Muster."]
    );
}

#[tokio::test]
async fn records_carry_the_ttls_of_the_flags_and_only_the_given_zone_is_answered() {
    let builder = cluster(1).with_dns().flag("--dns-zone", "fleet").flag("--dns-ttl", "30s");
    let cluster = builder.flag("--dns-negative-ttl", "5s").start().await;
    cluster.client().register(rows("web", 1)).await.unwrap();
    let (found, _) = ask(&cluster[0], "web.service.fleet", SRV, Way::Udp).await;
    assert_eq!((found.answers[0].ttl, found.additionals[0].ttl), (30, 30));
    let (absent, _) = ask(&cluster[0], "absent.service.fleet", A, Way::Udp).await;
    let soa = &absent.authorities[0];
    assert!(matches!(&soa.data, RData::SOA(data) if (data.minimum, soa.ttl) == (5, 5)), "{soa}");
    assert_eq!(answers(&cluster[0], "web.service.muster", A).await.0, Refused);

    let lone_flag = cluster.cli(&["agent", "--name=a", "--data-dir=a", "--dns-zone=fleet"]).await;
    assert!(String::from_utf8_lossy(&lone_flag.stderr).contains("--dns-zone needs --dns-addr"));
}

#[tokio::test]
async fn a_server_warns_if_access_control_leaves_dns_nothing_to_show() {
    let (cluster, _) = guarded(cluster(1).with_dns()).await;
    let warning = "DNS can resolve no service: there is no --dns-token-file";
    eventually(warning, async || require(cluster[0].log(), |log| log.contains(warning))).await;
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
