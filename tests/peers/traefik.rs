use muster_harness::{Backend, Host, Program, Request, eventually, require};

use crate::{cluster, command};

fn routed(name: &str, port: u16) -> String {
    format!(
        "[[service]]\nname = '{name}'\nport = {port}\ntags = ['traefik.http.routers.{name}.rule=Path(`/{name}`)']
         [[service.check]]\nhttp = 'http://127.0.0.1:{port}/'\ninterval = '200ms'\n"
    )
}

/// `mode` is the flags that say how Traefik learns of changes.
async fn follows_an_agent_through_a_leader_kill(mode: &[&str]) {
    let mut cluster = cluster(3).await;
    let [proxy, first, second] = [(); 3].map(|()| cluster.ports.take());
    let (first, second) =
        (Backend::start(&first, "first").await, Backend::start(&second, "second").await);
    let host = Host::new(&cluster, "host");
    host.configure(&routed("web", first.port));
    let _agent = host.start_agent(&cluster, &[]);

    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let mut traefik = command("traefik", &cluster);
    traefik
        .args(["--global.checknewversion=false", "--global.sendanonymoususage=false"])
        .args(mode);
    traefik.arg(format!("--entrypoints.web.address={proxy}"));
    traefik.arg(format!("--providers.nomad.endpoint.address=http://{}", cluster[follower].http));
    let _traefik = Program::start(&mut traefik, cluster.dir().join("traefik.log"));
    let gives = async |path: &str, status: u16, text: &str| {
        eventually(&format!("{status} {text} at {path}"), async || {
            require(Request::new(&proxy, "GET", path).try_send().await, |reply| {
                reply
                    .as_ref()
                    .is_ok_and(|reply| reply.status == status && reply.text().contains(text))
            })
            .map(drop)
        })
        .await;
    };
    gives("/web", 200, "first").await;

    cluster[leader].kill();
    host.configure(&(routed("web", second.port) + &routed("api", first.port)));
    gives("/web", 200, "second").await;
    gives("/api", 200, "first").await;
    second.answer_with(500);
    gives("/web", 404, "not found").await;
    second.answer_with(200);
    gives("/web", 200, "second").await;
}

#[tokio::test]
async fn by_polling() {
    follows_an_agent_through_a_leader_kill(&["--providers.nomad.refreshInterval=500ms"]).await;
}

#[tokio::test]
async fn by_watching() {
    follows_an_agent_through_a_leader_kill(&[
        "--providers.nomad.watch=true",
        "--providers.nomad.refreshInterval=1h",
    ])
    .await;
}
