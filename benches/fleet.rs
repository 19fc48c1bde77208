//! A fleet's heartbeats through the loss of the leader, its watchers, and the memory of an idle agent.
//!
//! `cargo bench --bench fleet` fails if a target is missed. With `--large` the fleet has 1,000,000
//! instances. With `--smoke` it is small, and only what depends on neither machine nor build is judged.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};
use muster_client::{Client, NodeCredentials, NodeSpec, NodeStatus, Registration, Watch, query};
use muster_harness::{
    Backend, Builder, Cluster, Host, PATIENCE, eventually, require, resident_mib,
};
use tokio::net::UdpSocket;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const AGENT_SERVICES: usize = 50;
const AGENT_MIB: f64 = 25.0;
const INSTANCES_PER_SERVICE: usize = 100;
const WAKE_UP: Duration = Duration::from_secs(1);

struct Scale {
    nodes: usize,
    instances: usize,
    watchers: usize,
    /// Nodes share connections, so that the bench fits in one process's files.
    connections: usize,
    ttl: Duration,
}

#[tokio::main]
async fn main() {
    let is_smoke = std::env::args().any(|arg| arg == "--smoke");
    let usual = Scale {
        nodes: 10_000,
        instances: 10_000,
        watchers: 10_000,
        connections: 500,
        ttl: Duration::from_secs(15),
    };
    let scale = if is_smoke {
        Scale {
            nodes: 100,
            instances: 300,
            watchers: 100,
            connections: 10,
            ttl: Duration::from_secs(6),
        }
    } else if std::env::args().any(|arg| arg == "--large") {
        Scale { nodes: 30_000, instances: 1_000_000, ..usual }
    } else {
        usual
    };
    let builder = Builder::new(env!("CARGO_BIN_EXE_muster"), 3);
    let builder = builder.flag("--hold-mass-expiry-for", "0s");
    let mut cluster =
        builder.flag("--heartbeat-ttl", &format!("{}s", scale.ttl.as_secs())).start().await;
    let agent_mib = idle_agent(&mut cluster, scale.ttl).await;
    println!(
        "idle agent with {AGENT_SERVICES} checked services in its DNS cache: {agent_mib:.1} MiB resident"
    );
    let slowest_watcher = fleet(&mut cluster, &scale).await;
    // The targets are judged last, so that a miss hides no other figure.
    assert!(is_smoke || agent_mib < AGENT_MIB);
    assert!(is_smoke || slowest_watcher < WAKE_UP);
}

/// The most that it holds over two TTLs, with each service checked every second and its name in
/// the cache of DNS.
async fn idle_agent(cluster: &mut Cluster, ttl: Duration) -> f64 {
    let address = cluster.ports.take();
    let _backend = Backend::start(&address, "").await;
    let host = Host::new(cluster, "host");
    let service = |at| {
        format!(
            "[[service]]\nname = 's{at}'\n[[service.check]]\nhttp = 'http://{address}/{at}'\ninterval = '1s'\n"
        )
    };
    host.configure(&(0..AGENT_SERVICES).map(service).collect::<String>());
    let dns = cluster.ports.take();
    let agent = host.start_agent(cluster, &["--leave-on-stop", "--dns-addr", &dns]);
    let client = cluster.client();
    eventually("the agent's services", async || {
        require(client.read(query::Services::in_namespace("*")).await.unwrap().value.len(), |&n| {
            n == AGENT_SERVICES
        })
    })
    .await;
    let mut most = 0.0_f64;
    for _ in 0..10 {
        for at in 0..AGENT_SERVICES {
            resolve(&dns, &format!("s{at}.service.muster.")).await;
        }
        sleep(ttl / 5).await;
        most = most.max(resident_mib(agent.pid()));
    }
    agent.stop().await;
    most
}

async fn resolve(server: &str, name: &str) {
    let mut question = Message::query();
    question.add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::A));
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.send_to(&question.to_vec().unwrap(), server).await.unwrap();
    let mut reply = Vec::with_capacity(512);
    timeout(PATIENCE, socket.recv_buf(&mut reply)).await.unwrap().unwrap();
    assert_eq!(Message::from_vec(&reply).unwrap().answers.len(), 1);
}

/// Returns how long one change took to reach the last of the watchers.
async fn fleet(cluster: &mut Cluster, scale: &Scale) -> Duration {
    let &Scale { nodes, instances, watchers, connections, ttl } = scale;
    let clients: Vec<Client> = (0..connections).map(|at| cluster.client_from(at % 3)).collect();
    let latencies = Arc::new(Mutex::new(Vec::new()));
    let mut beating = JoinSet::new();
    let mut joining = stream::iter(0..nodes)
        .map(|at| join(&clients[at % connections], at, scale))
        .buffer_unordered(64);
    while let Some((client, node)) = joining.next().await {
        beating.spawn(keep_beating(client, node, latencies.clone()));
    }
    let status =
        async |cluster: &Cluster| cluster[cluster.leader().await].client().status().await.unwrap();

    let slowest_watcher = wake_watchers(&clients, watchers).await;
    println!("one change reaches {watchers} watchers in {slowest_watcher:.0?}");

    let start = status(cluster).await;
    latencies.lock().await.clear();
    sleep(ttl).await;
    let mib = cluster.servers.iter().map(|server| resident_mib(server.pid())).fold(0.0, f64::max);
    println!("{instances} instances on {nodes} nodes: the largest server holds {mib:.0} MiB");
    let steady = status(cluster).await;
    let leader = cluster.leader().await;
    report("steady", ttl, std::mem::take(&mut *latencies.lock().await));
    cluster[leader].kill();
    sleep(2 * ttl).await;
    let end = status(cluster).await;
    report("after SIGKILL of the leader", 2 * ttl, std::mem::take(&mut *latencies.lock().await));
    let before = steady.log_entries - start.log_entries;
    let after = end.log_entries - steady.log_entries;
    println!(
        "{nodes} nodes: {before} log entries before the kill and {after} after, {} changes",
        end.index - start.index
    );
    // Each leader starts its term with one empty entry.
    assert!(end.index == start.index && before + after <= end.term - start.term);
    assert!(beating.try_join_next().is_none());

    beating.shutdown().await;
    let silenced = Instant::now();
    let mut services = cluster.client().watch(query::Services::in_namespace("*"));
    while !services.next().await.unwrap().value.is_empty() {}
    println!(
        "all fall silent: the last instance leaves after {:.1?}, with a TTL of {ttl:?}",
        silenced.elapsed()
    );
    let all = cluster.client().read(query::Nodes::all()).await.unwrap().value;
    assert_eq!(all.iter().filter(|node| node.status() == NodeStatus::Down).count(), nodes);
    slowest_watcher
}

/// The slowest of five changes to a service of ten instances, from the write to the last watcher.
async fn wake_watchers(clients: &[Client], count: usize) -> Duration {
    let row = |at: u16, port| Registration::new("watched", format!("watched-{at}")).port(port);
    clients[0].register((0..10).map(|at| row(at, 0))).await.unwrap();
    let open = async |client: &Client| {
        let mut watch = client.watch(query::Service::named("watched"));
        watch.next().await.unwrap();
        watch
    };
    let opening = stream::iter(clients.iter().cycle().take(count)).map(open);
    let mut watches: Vec<_> = opening.buffer_unordered(64).collect().await;
    let mut slowest = Duration::ZERO;
    for port in 1..=5 {
        let sent = Instant::now();
        clients[0].register([row(0, port)]).await.unwrap();
        let shows_change = async |watch: &mut Watch<query::Service>| {
            let page: query::Page = watch.next().await.unwrap().value;
            assert_eq!(page.instances[0].port, u32::from(port));
        };
        stream::iter(&mut watches).for_each_concurrent(None, shows_change).await;
        slowest = slowest.max(sent.elapsed());
    }
    drop(watches);
    for at in 0..10 {
        clients[0].deregister("default", &format!("watched-{at}")).await.unwrap();
    }
    slowest
}

async fn join(client: &Client, at: usize, scale: &Scale) -> (Client, NodeCredentials) {
    let node = client.register_node(NodeSpec::new(format!("node-{at}"))).await.unwrap();
    let client = client.with_token(&node.secret);
    let row = |number| {
        let service = format!("s{}", number / INSTANCES_PER_SERVICE);
        let id = format!("{}-{service}", node.id);
        Registration::new(service, id).node(&node.id).address("10.0.0.1").port(8080).tag("http")
    };
    client.register((at..scale.instances).step_by(scale.nodes).map(row)).await.unwrap();
    (client, node)
}

/// At an agent's pace and with its patience.
async fn keep_beating(client: Client, node: NodeCredentials, latencies: Arc<Mutex<Vec<Duration>>>) {
    let client = client.with_attempt_timeout(node.heartbeat_ttl / 5);
    let interval = node.heartbeat_ttl / 3;
    sleep(interval.mul_f64(rand::random())).await;
    loop {
        let sent = Instant::now();
        client.heartbeat(&node.id, "").await.unwrap();
        latencies.lock().await.push(sent.elapsed());
        sleep_until(sent + interval.mul_f64(rand::random_range(0.8..=1.0))).await;
    }
}

fn report(phase: &str, time: Duration, mut latencies: Vec<Duration>) {
    latencies.sort();
    let [median, p99, most] =
        [50, 99, 100].map(|percent| latencies[(latencies.len() - 1) * percent / 100]);
    let rate = latencies.len() as f64 / time.as_secs_f64();
    println!(
        "{phase}: {rate:.0} heartbeats/s, p50 {median:.1?}, p99 {p99:.1?}, slowest {most:.1?}"
    );
}
