//! DNS on an agent.

use futures::{StreamExt, stream};
use hickory_proto::op::ResponseCode::{self, NXDomain, NoError, Refused, ServFail};
use hickory_proto::rr::RecordType::A;
use muster_client::{NodeStatus, Registration};
use muster_harness::{Cluster, Host, Program, Signal, eventually, require};

use crate::dns::answers;
use crate::{ADMIN, cluster, guarded, node_is, rows, token_for};

/// An agent at 10.9.9.9, and the address of its DNS.
pub(crate) async fn agent_with_dns(cluster: &mut Cluster, flags: &[&str]) -> (Program, String) {
    let address = cluster.ports.take();
    let own = ["--dns-addr", &address, "--address", "10.9.9.9"];
    let agent = Host::new(cluster, "Host-1").start_agent(cluster, &[&own, flags].concat());
    agent.says(1, "the node").await;
    (agent, address)
}

async fn comes_to(resolver: &String, name: &str, code: ResponseCode, addresses: &str) {
    eventually(&format!("{code} {addresses} for {name}"), async || {
        require(answers(resolver, name, A).await, |seen| *seen == (code, addresses.into()))
    })
    .await;
}

/// The sum of the series whose line starts with `start`.
pub(crate) async fn metric(cluster: &Cluster, start: &str) -> f64 {
    let reply = cluster[0].get("/v1/metrics?format=prometheus").token(ADMIN).send().await;
    let lines = reply.text().lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

fn web_at(address: &str) -> Registration {
    Registration::new("Web", "web-1").address(address)
}

#[tokio::test]
async fn a_name_follows_each_change_and_nothing_else_costs_the_servers_a_call() {
    let mut cluster = cluster(1).start().await;
    let client = cluster.client();
    let (_agent, dns) = agent_with_dns(&mut cluster, &[]).await;
    comes_to(&dns, "web.service.muster", NXDomain, "").await;
    client.register([web_at("10.0.0.1")]).await.unwrap();
    comes_to(&dns, "web.service.muster", NoError, "10.0.0.1").await;
    comes_to(&dns, "host-1.node.muster", NoError, "10.9.9.9").await;

    let calls = r#"muster_requests_total{operation="ResolveName""#;
    let before = metric(&cluster, calls).await;
    for round in 0..50 {
        client.register([Registration::new("other", "other").port(round)]).await.unwrap();
        client.deregister("", "other").await.unwrap();
        assert_eq!(answers(&dns, "WEB.service.muster", A).await.1, "10.0.0.1");
    }
    assert_eq!(metric(&cluster, calls).await, before);

    client.drain_instance("", "web-1", "").await.unwrap();
    comes_to(&dns, "web.service.muster", NoError, "").await;
    client.deregister("", "web-1").await.unwrap();
    comes_to(&dns, "web.service.muster", NXDomain, "").await;
    assert_eq!(metric(&cluster, calls).await, before + 2.0);
}

#[tokio::test]
async fn without_servers_it_serves_what_it_knew_for_a_time_and_then_follows_again() {
    let mut cluster = cluster(3).start().await;
    let client = cluster.client();
    client.register(rows("db", 1).chain([web_at("10.0.0.1")])).await.unwrap();
    let (patient, dns) = agent_with_dns(&mut cluster, &[]).await;
    let strict_dns = cluster.ports.take();
    let flags = ["--dns-addr", &strict_dns, "--dns-serve-stale-for", "1s"];
    let _strict = Host::new(&cluster, "strict").start_agent(&cluster, &flags);
    node_is(&client, "strict", NodeStatus::Ready).await;
    for resolver in [&dns, &strict_dns] {
        comes_to(resolver, "web.service.muster", NoError, "10.0.0.1").await;
    }

    // A server without a leader still answers for a name that was never asked for.
    cluster.healthy().await;
    cluster[0].kill();
    cluster[1].kill();
    comes_to(&dns, "db.service.muster", NoError, "10.0.0.1").await;

    // A frozen server is harder to notice than a dead one.
    cluster[2].signal(Signal::STOP);
    comes_to(&strict_dns, "web.service.muster", ServFail, "").await;
    patient.says(1, "DNS answers from what it last knew").await;
    assert_eq!(answers(&dns, "web.service.muster", A).await, (NoError, "10.0.0.1".into()));
    cluster[2].kill();
    assert_eq!(answers(&dns, "unasked.service.muster", A).await.0, ServFail);

    cluster.start_all().await;
    comes_to(&strict_dns, "web.service.muster", NoError, "10.0.0.1").await;
    client.register([web_at("10.0.0.2")]).await.unwrap();
    comes_to(&dns, "web.service.muster", NoError, "10.0.0.2").await;
}

#[tokio::test]
async fn a_flood_of_names_is_bounded_and_displaces_no_service() {
    let mut cluster = cluster(1).start().await;
    cluster.client().register([web_at("10.0.0.1")]).await.unwrap();
    let (_agent, dns) = agent_with_dns(&mut cluster, &[]).await;
    comes_to(&dns, "web.service.muster", NoError, "10.0.0.1").await;
    let dns = &dns;
    let ask = async |at| comes_to(dns, &format!("absent-{at}.service.muster"), NXDomain, "").await;
    stream::iter(0..5000).for_each_concurrent(32, ask).await;
    eventually("a bounded number of watches", async || {
        require(metric(&cluster, "muster_waiters").await, |waiters| *waiters < 520.0)
    })
    .await;
    cluster[0].kill();
    assert_eq!(answers(dns, "web.service.muster", A).await, (NoError, "10.0.0.1".into()));
}

#[tokio::test]
async fn it_answers_as_its_node_or_its_token_and_listens_widely_only_if_told_to() {
    let (mut cluster, admin) = guarded(cluster(1)).await;
    admin.register(rows("web", 1).chain(rows("vault", 1))).await.unwrap();
    let write =
        |name: &str, secret: &str| std::fs::write(cluster.dir().join(name), secret).unwrap();
    write("host.token", ADMIN);
    write("dns.token", &token_for(&admin, "dns", "service web { policy = read }").await);

    let (agent, dns) = agent_with_dns(&mut cluster, &["--token-file", "host.token"]).await;
    comes_to(&dns, "vault.service.muster", NoError, "10.0.0.1").await;
    comes_to(&dns, "host-1.node.muster", NoError, "10.9.9.9").await;
    agent.stop().await;

    let mut open =
        Host::new(&cluster, "Host-1").start_agent(&cluster, &["--dns-addr", "0.0.0.0:0"]);
    assert_eq!(open.exit().await.code(), Some(2));
    assert!(open.log().contains("pass --dns-token-file"), "{}", open.log());

    let flags = ["--dns-addr", &dns, "--dns-token-file", "dns.token"];
    let agent = Host::new(&cluster, "Host-1").start_agent(&cluster, &flags);
    agent.says(1, "serving DNS").await;
    comes_to(&dns, "web.service.muster", NoError, "10.0.0.1").await;
    assert_eq!(answers(&dns, "vault.service.muster", A).await.0, NXDomain);
    assert_eq!(answers(&dns, "host-1.node.muster", A).await.0, NXDomain);
    let tokens = admin.read(muster_client::query::Tokens::all()).await.unwrap().value;
    let token = tokens.iter().find(|token| !token.management).unwrap();
    admin.delete_token(&token.accessor_id).await.unwrap();
    comes_to(&dns, "web.service.muster", Refused, "").await;
}

#[tokio::test]
async fn a_full_cache_drops_no_name_that_a_query_waits_for() {
    let mut cluster = cluster(1).start().await;
    let row = |at| Registration::new(format!("app-{at}"), format!("app-{at}")).address("10.0.0.1");
    cluster.client().register((0..1000).map(row)).await.unwrap();
    let (_agent, dns) = agent_with_dns(&mut cluster, &[]).await;
    let dns = &dns;
    let ask = async |at| {
        assert_eq!(
            answers(dns, &format!("app-{at}.service.muster"), A).await,
            (NoError, "10.0.0.1".into())
        );
    };
    stream::iter(0..1000).for_each_concurrent(16, ask).await;
}
