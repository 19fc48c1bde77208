//! Certificates: who gets in with which.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_client::{Client, NodeSpec, Reason, Tls, query};
use muster_harness::{Cluster, Program, Server, Signal, eventually, require};
use muster_tls::Files;
use tonic::Code;

use crate::{cluster, rows, uid};

/// Runs `muster tls init` in a directory of the cluster's, with the CA of `like` if that is given.
async fn init(cluster: &Cluster, name: &str, like: Option<&Path>, flags: &[&str]) -> PathBuf {
    let dir = cluster.dir().join(name);
    std::fs::create_dir_all(&dir).unwrap();
    for file in like.iter().flat_map(|like| ["ca.pem", "ca-key.pem"].map(|file| like.join(file))) {
        std::fs::copy(&file, dir.join(file.file_name().unwrap())).unwrap();
    }
    cluster.cli_ok(&[&["tls", "init", "--dir", name], flags].concat()).await;
    dir
}

fn give(server: &mut Server, dir: &Path, role: &str) {
    for (flag, file) in [
        ("--tls-ca", "ca.pem".into()),
        ("--tls-cert", format!("{role}.pem")),
        ("--tls-key", format!("{role}-key.pem")),
    ] {
        server.set_flag(flag, dir.join(file).to_str());
    }
}

/// Running, with certificates in the directory that is returned.
async fn secured(mut cluster: Cluster) -> (Cluster, PathBuf) {
    let certs = init(&cluster, "certs", None, &[]).await;
    for server in &mut cluster.servers {
        give(server, &certs, "server");
        server.start();
    }
    for server in &cluster.servers {
        client(server, &certs, None)
            .with_timeout(Duration::from_secs(30))
            .check_health()
            .await
            .unwrap();
    }
    (cluster, certs)
}

/// Trusts the CA of `dir`, and presents the certificate of `role` there.
fn client(server: &Server, dir: &Path, role: Option<&str>) -> Client {
    let tls = match role {
        Some(role) => Tls::with_certificate(
            dir.join("ca.pem"),
            dir.join(format!("{role}.pem")),
            dir.join(format!("{role}-key.pem")),
        ),
        None => Tls::new(dir.join("ca.pem")),
    };
    Client::secure([&server.rpc], &tls.unwrap()).unwrap()
}

fn presenting(ca: &Path, dir: &Path, role: &str) -> muster_tls::Tls {
    let identity = Some((dir.join(format!("{role}.pem")), dir.join(format!("{role}-key.pem"))));
    muster_tls::Tls::for_client(Files { ca: ca.into(), identity }).unwrap()
}

/// Sends an empty message to one of the calls between servers.
async fn peer_call(server: &Server, tls: &muster_tls::Tls, method: &str) -> Code {
    let endpoint =
        tonic::transport::Endpoint::from_shared(format!("http://{}", server.rpc)).unwrap();
    let mut grpc = tonic::client::Grpc::new(
        tls.channel(muster_platform::Platform::system().network, endpoint),
    );
    grpc.ready().await.unwrap();
    let path = format!("/muster.peer.v1.Peer/{method}").parse().unwrap();
    let answer = grpc
        .unary::<(), (), _>(tonic::Request::new(()), path, tonic_prost::ProstCodec::default())
        .await;
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn only_a_live_certificate_of_this_regions_servers_makes_a_call_between_servers() {
    let (cluster, certs) = secured(cluster(3).flag("--election-timeout", "3s").plan()).await;
    let (server, ca) = (&cluster[0], certs.join("ca.pem"));
    let brief = presenting(
        &ca,
        &init(&cluster, "brief", Some(&certs), &["--valid-for", "5s"]).await,
        "server",
    );
    for server in &cluster.servers {
        assert_eq!(uid(&client(server, &certs, None), "web").await, 50_000);
    }
    assert_eq!(peer_call(server, &presenting(&ca, &certs, "server"), "Describe").await, Code::Ok);

    let far = init(&cluster, "far", Some(&certs), &["--region", "far"]).await;
    let nobody = muster_tls::Tls::for_client(Files { ca: ca.clone(), identity: None }).unwrap();
    let methods = include_str!("../../raft/proto/peer.proto")
        .lines()
        .filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next());
    for method in methods {
        for tls in [&nobody, &presenting(&ca, &certs, "client"), &presenting(&ca, &far, "server")] {
            assert_eq!(
                peer_call(server, tls, method).await,
                Code::PermissionDenied,
                "{method} {tls:?}"
            );
        }
    }

    // This caller trusts both, so it is the server that refuses.
    let (foreign, both) =
        (init(&cluster, "foreign", None, &[]).await, cluster.dir().join("both.pem"));
    std::fs::write(
        &both,
        [&ca, &foreign.join("ca.pem")].map(|file| std::fs::read(file).unwrap()).concat(),
    )
    .unwrap();
    assert_ne!(
        peer_call(server, &presenting(&both, &foreign, "server"), "Describe").await,
        Code::Ok
    );
    eventually("a warning", async || {
        require(server.log(), |log| log.contains("not signed by the CA"))
    })
    .await;
    let refused = client(server, &foreign, None)
        .with_timeout(Duration::ZERO)
        .ensure_identity("db")
        .await
        .unwrap_err();
    assert!(
        refused.reason() == Reason::NotApplied
            && refused.message().contains("not signed by the CA"),
        "{refused}"
    );

    eventually("the expiry", async || {
        require(peer_call(&cluster[1], &brief, "Describe").await, |&code| code != Code::Ok)
    })
    .await;
    eventually("a warning", async || {
        require(cluster[1].log(), |log| log.contains("the certificate has expired"))
    })
    .await;
}

#[tokio::test]
async fn a_server_says_what_is_wrong_with_its_certificates_or_with_having_none() {
    let mut cluster = cluster(1).plan();
    let certs = init(&cluster, "certs", None, &[]).await;
    for key in ["ca-key.pem", "server-key.pem", "client-key.pem"] {
        assert_eq!(certs.join(key).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(cluster.cli(&["tls", "init", "--dir", "certs"]).await.status.code(), Some(4));
    let (foreign, brief) = (
        init(&cluster, "foreign", None, &[]).await,
        init(&cluster, "brief", Some(&certs), &["--valid-for", "2s"]).await,
    );
    let expired = || {
        Tls::with_certificate(
            brief.join("ca.pem"),
            brief.join("server.pem"),
            brief.join("server-key.pem"),
        )
        .err()
        .ok_or("valid")
    };
    eventually("the expiry", async || expired()).await;
    let server = &mut cluster[0];
    for (dir, role, change, words) in [
        (&certs, "client", None, "client.pem: is not a server's certificate"),
        (&brief, "server", None, "server.pem: the certificate has expired"),
        (
            &certs,
            "server",
            Some(("--tls-ca", foreign.join("ca.pem"))),
            "server.pem: the certificate is not signed by the CA",
        ),
        (
            &certs,
            "server",
            Some(("--tls-key", certs.join("client-key.pem"))),
            "client-key.pem: the key does not belong",
        ),
        (
            &certs,
            "server",
            Some(("--tls-cert", certs.join("server-key.pem"))),
            "holds no certificate",
        ),
    ] {
        give(server, dir, role);
        change.inspect(|(flag, file)| server.set_flag(flag, file.to_str()));
        server.start();
        let said = server.failure().await;
        assert!(said.contains(words), "{said}");
    }

    give(server, &certs, "server");
    server.http = server.http.replace("127.0.0.1", "0.0.0.0");
    server.start();
    assert!(
        server.failure().await.contains("--insecure") && server.log().contains("lacks --acl\n")
    );
    server.flags.retain(|flag| !flag.starts_with("--tls"));
    server.flags.push("--acl".into());
    server.start();
    assert!(server.failure().await.contains("--insecure") && server.log().contains("lacks TLS\n"));
    assert!(!server.data_dir.exists());
}

#[tokio::test]
async fn https_is_served_with_the_certificates_of_the_last_good_reload() {
    let (cluster, certs) = secured(cluster(1).plan()).await;
    let server = &cluster[0];
    let trusts = async |ca: &[u8]| {
        let ca = reqwest::Certificate::from_pem(ca).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap();
        client
            .get(format!("https://{}/v1/agent/health", server.http))
            .send()
            .await
            .is_ok_and(|reply| reply.status() == 200)
    };
    let old = std::fs::read(certs.join("ca.pem")).unwrap();
    assert!(trusts(&old).await);
    server.get("/v1/services").send().await.assert_error(400, "invalid", "only HTTPS");

    std::fs::remove_dir_all(&certs).unwrap();
    server.signal(Signal::HUP);
    eventually("an error", async || require(server.log(), |log| log.contains("cannot reload")))
        .await;
    assert!(trusts(&old).await);

    let new = std::fs::read(init(&cluster, "certs", None, &[]).await.join("ca.pem")).unwrap();
    server.signal(Signal::HUP);
    eventually("the new certificate", async || require(trusts(&new).await, |&trusts| trusts)).await;
    assert!(!trusts(&old).await);
    client(server, &certs, Some("client")).check_health().await.unwrap();
}

#[tokio::test]
async fn a_watch_on_the_command_line_outlasts_a_change_of_the_authority() {
    let (mut cluster, certs) = secured(cluster(1).plan()).await;
    client(&cluster[0], &certs, None).register(rows("web", 1)).await.unwrap();
    let mut show =
        cluster.command(&["service", "show", "web", "--watch", "--tls-ca", "certs/ca.pem"]);
    let watching = Program::start(&mut show, cluster.dir().join("watch.log"));
    watching.says(1, "web-0").await;

    cluster[0].kill();
    std::fs::remove_dir_all(&certs).unwrap();
    init(&cluster, "certs", None, &[]).await;
    cluster[0].start();
    client(&cluster[0], &certs, None).register(rows("web", 2)).await.unwrap();
    watching.says(1, "web-1").await;
}

#[tokio::test]
async fn where_certificates_are_required_a_node_needs_a_clients_and_forwarding_lends_none() {
    let builder =
        cluster(3).switch("--tls-verify-client").switch("--acl").flag("--election-timeout", "3s");
    let (cluster, certs) = secured(builder.plan()).await;
    let secret = client(&cluster[0], &certs, Some("client")).bootstrap(None).await.unwrap().secret;
    for server in &cluster.servers {
        let [bare, as_server, as_client] =
            [None, Some("server"), Some("client")].map(|role| client(server, &certs, role));
        let node =
            as_client.with_token(&secret).register_node(NodeSpec::new(&server.name)).await.unwrap();
        as_client.with_token(&node.secret).heartbeat(&node.id, "").await.unwrap();
        as_server.with_token(&secret).register(rows("web", 1)).await.unwrap();
        for (refused, words) in [
            (
                bare.with_token(&secret).read(query::Nodes::all()).await.err(),
                "requires a client certificate",
            ),
            (
                bare.with_token(&secret).register(rows("web", 1)).await.err(),
                "requires a client certificate",
            ),
            (as_server.register(rows("web", 1)).await.err(), "Permission denied"),
            (
                as_server.with_token(&secret).register_node(NodeSpec::new("new")).await.err(),
                "a node's calls need",
            ),
            (
                as_server.with_token(&node.secret).heartbeat(&node.id, "").await.err(),
                "a node's calls need",
            ),
            (
                as_server.with_token(&node.secret).read(query::Node::with_id(&node.id)).await.err(),
                "a node's calls need",
            ),
        ] {
            assert!(
                refused.as_ref().is_some_and(
                    |error| error.reason() == Reason::Denied && error.message().contains(words)
                ),
                "{refused:?}"
            );
        }
    }
}

#[tokio::test]
async fn regions_know_one_another_by_their_certificates_and_vouch_for_no_caller() {
    let plan = |region: &str| cluster(1).flag("--region", region).flag("--primary-region", "east");
    let (mut east, mut west) =
        (plan("east").switch("--tls-verify-client").plan(), plan("west").plan());
    let east_certs = init(&east, "certs", None, &["--region", "east"]).await;
    let west_certs = init(&west, "certs", Some(&east_certs), &["--region", "west"]).await;
    let addresses = format!("east={0},impostor={0}", east[0].rpc);
    west[0].set_flag("--region-addr", Some(&addresses));
    for (server, certs) in [(&mut east[0], &east_certs), (&mut west[0], &west_certs)] {
        give(server, certs, "server");
        server.start();
    }
    let (bare, certified) =
        (client(&west[0], &west_certs, None), client(&west[0], &west_certs, Some("client")));
    assert_eq!(uid(&bare.with_timeout(Duration::from_secs(30)), "films").await, 50_000);
    certified.with_region("east").read(query::Nodes::all()).await.unwrap();
    let refused = async |region| {
        bare.with_timeout(Duration::ZERO)
            .with_region(region)
            .read(query::Nodes::all())
            .await
            .unwrap_err()
            .to_string()
    };
    assert!(refused("east").await.contains("requires a client certificate"));
    assert!(refused("impostor").await.contains("server.impostor.muster"));
}
