//! Containers that are registered by their labels, with the real Docker and Traefik.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use muster_client::{Health, Instance, query};
use muster_harness::{Builder, Cluster, Host, Program, Request, eventually, require};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::image::Image;
use crate::{MUSTER, from_conda, run};

/// As the first process of a container it ignores SIGTERM, so `docker stop` takes its whole timeout.
const SERVE: &str = "echo shop > /data/index.html; exec httpd -f -p 80 -h /data";

/// Starts a container of the service `name`, and returns the container's name.
fn start(image: &Image, name: &str, options: &[&str]) -> String {
    let container = format!("{}-{name}", image.0);
    let mut docker = Command::new("docker");
    docker.args(["run", "--detach", "--name", &container]);
    docker.arg(format!("--label=muster.service.name={name}")).args(options);
    run(docker.args([&image.0, "sh", "-c", SERVE]));
    container
}

fn docker(args: &[&str]) -> String {
    run(Command::new("docker").args(args))
}

/// Waits until the cluster has exactly these services, each with its one instance's health.
async fn has(cluster: &Cluster, expected: &[(&str, Health)]) -> Vec<Instance> {
    eventually(&format!("{expected:?}"), async || {
        let all = query::Instances::in_namespace("*").including_critical();
        require(cluster.client().read(all).await.unwrap().value, |rows| {
            rows.iter().map(|row| (&*row.service_name, row.status())).eq(expected.iter().copied())
        })
    })
    .await
}

#[tokio::test]
async fn a_labelled_container_is_routed_within_two_seconds_and_leaves_dns_within_one() {
    let image = Image::build();
    let mut cluster = Builder::new(MUSTER, 3).start().await;
    let [dns, proxy] = [(); 2].map(|()| cluster.ports.take());
    let host = Host::new(&cluster, "host");
    host.configure("[docker]");
    let agent = host.start_agent(&cluster, &["--dns-addr", &dns]);
    agent.says(1, "registered the node").await;
    let mut traefik = Command::new(from_conda("traefik"));
    traefik.args(["--global.checknewversion=false", "--global.sendanonymoususage=false"]);
    traefik.args(["--providers.nomad.watch=true", "--providers.providersThrottleDuration=200ms"]);
    traefik.arg(format!("--entrypoints.web.address={proxy}"));
    traefik.arg(format!("--providers.nomad.endpoint.address=http://{}", cluster[0].http));
    let _traefik = Program::start(&mut traefik, cluster.dir().join("traefik.log"));
    let get = async || Request::new(&proxy, "GET", "/index.html").try_send().await;
    eventually("Traefik", get).await;
    let resolve = || {
        let port = dns.rsplit(':').next().unwrap();
        run(Command::new("dig").args([
            "-r",
            "+short",
            "@127.0.0.1",
            "-p",
            port,
            "shop.service.muster",
        ]))
    };
    assert_eq!(resolve(), "");

    let options = [
        "--publish=127.0.0.1::80",
        "--stop-signal=SIGQUIT",
        "--label=muster.check.http=/index.html",
        "--label=traefik.http.routers.shop.rule=Path(`/index.html`)",
    ];
    let container = start(&image, "shop", &options);
    let started = Instant::now();
    eventually("the route", async || require(get().await.unwrap(), |own| own.text() == "shop\n"))
        .await;
    let routed_after = started.elapsed();
    assert_eq!(resolve(), "127.0.0.1");

    // A signal that makes a program reload takes nothing out.
    let before = has(&cluster, &[("shop", Health::Passing)]).await;
    docker(&["kill", "--signal=HUP", &container]);
    start(&image, "witness", &[]);
    let after = has(&cluster, &[("shop", Health::Passing), ("witness", Health::Passing)]).await;
    assert_eq!(after[0], before[0]);

    let mut stop = Command::new("docker");
    stop.args(["stop", "-t", "5", &container]);
    let stopped = Instant::now();
    let mut stopping = Program::start(&mut stop, cluster.dir().join("stop.log"));
    eventually("its name gone", async || require(resolve(), String::is_empty)).await;
    let gone_after = stopped.elapsed();
    println!("routed after {routed_after:?}, and out of DNS after {gone_after:?}");
    assert!(routed_after < Duration::from_secs(2) && gone_after < Duration::from_secs(1));
    assert!(stopping.exit().await.success());
    docker(&["start", &container]);
    has(&cluster, &[("shop", Health::Passing), ("witness", Health::Passing)]).await;
}

#[tokio::test]
async fn a_containers_own_health_counts_and_its_drain_outlasts_a_restart() {
    let image = Image::build();
    let cluster = Builder::new(MUSTER, 1).flag("--heartbeat-ttl", "3s").start().await;
    let host = Host::new(&cluster, "host");
    host.configure("[docker]");
    let _agent = host.start_agent(&cluster, &[]);
    let health = ["--health-cmd=cat /data/up", "--health-interval=200ms", "--health-retries=1"];
    let container = start(&image, "db", &[&health[..], &["--expose=80"]].concat());
    eventually("the healthcheck's output", async || {
        require(cluster.cli_ok(&["service", "checks", "db"]).await, |shown| {
            shown.contains("fails its healthcheck")
        })
    })
    .await;
    docker(&["exec", &container, "touch", "/data/up"]);
    let row = has(&cluster, &[("db", Health::Passing)]).await.remove(0);
    let own_address = format!("{}:{}", row.address, row.port);
    assert_eq!(Request::new(&own_address, "GET", "/").send().await.text(), "shop\n");
    docker(&["pause", &container]);
    has(&cluster, &[("db", Health::Critical)]).await;
    docker(&["unpause", &container]);
    has(&cluster, &[("db", Health::Passing)]).await;

    cluster.cli_ok(&["service", "drain", &row.id, "--reason", "repair"]).await;
    docker(&["rm", "--force", &container]);
    start(&image, "db", &[]);
    start(&image, "witness", &[]);
    let rows = has(&cluster, &[("db", Health::Critical), ("witness", Health::Passing)]).await;
    assert_eq!((&*rows[0].drain_reason, &*rows[0].failure), ("repair", ""));
}

/// Passes connections on to Docker until it is dropped. That breaks them all, as a restart of Docker does.
fn relay_to_docker(socket: &Path) -> JoinSet<()> {
    let _ = std::fs::remove_file(socket);
    let listener = UnixListener::bind(socket).unwrap();
    JoinSet::from_iter([async move {
        let mut connections = JoinSet::new();
        while let Ok((mut caller, _)) = listener.accept().await {
            let mut docker = UnixStream::connect("/var/run/docker.sock").await.unwrap();
            connections.spawn(async move {
                tokio::io::copy_bidirectional(&mut caller, &mut docker).await
            });
        }
    }])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_of_docker_or_of_the_agent_loses_nothing_and_leaves_nothing() {
    use Health::{Critical, Passing};
    let image = Image::build();
    let cluster = Builder::new(MUSTER, 1).start().await;
    let socket = cluster.dir().join("docker.sock");
    let relay = relay_to_docker(&socket);
    let host = Host::new(&cluster, "host");
    host.configure(&format!("[docker]\nsocket = {socket:?}"));
    let [_, b, c] = ["a", "b", "c"].map(|name| start(&image, name, &["--publish=127.0.0.1::80"]));
    let agent = host.start_agent(&cluster, &[]);
    let first = has(&cluster, &[("a", Passing), ("b", Passing), ("c", Passing)]).await.remove(0);
    let mut events = cluster.client().events(
        muster_client::EventFilter::in_namespace("*").topic("Service:a").after(first.modify_index),
    );

    drop(relay);
    agent.says(1, "cannot follow the containers").await;
    docker(&["rm", "--force", &b]);
    start(&image, "d", &[]);
    has(&cluster, &[("a", Passing), ("b", Critical), ("c", Passing)]).await;
    let relay = relay_to_docker(&socket);
    has(&cluster, &[("a", Passing), ("c", Passing), ("d", Passing)]).await;

    drop(agent);
    drop(relay);
    docker(&["rm", "--force", &c]);
    start(&image, "e", &[]);
    let agent = host.start_agent(&cluster, &[]);
    agent.says(1, "cannot follow the containers").await;
    let _relay = relay_to_docker(&socket);
    has(&cluster, &[("a", Passing), ("d", Passing), ("e", Passing)]).await;

    // Without the section no container counts. That is the first time that `a` leaves.
    let index = cluster.client().status().await.unwrap().index;
    host.configure("# No [docker].");
    has(&cluster, &[]).await;
    loop {
        let frame = events.next().await.unwrap();
        if frame.events[0].kind() == muster_client::EventKind::ServiceDeregistration {
            break assert!(frame.index > index);
        }
    }
}
