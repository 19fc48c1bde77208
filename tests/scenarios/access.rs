//! Tokens from the bootstrap on: the command line, retries, secrets, the log, DNS and the agent.

use std::path::Path;

use hickory_proto::op::ResponseCode::{NXDomain, NoError, Refused};
use hickory_proto::rr::RecordType::A;
use muster_client::{NamespaceSpec, NodeSpec, NodeStatus, PoolSpec, TokenSpec, query};
use muster_harness::{Host, Signal, eventually, require};
use serde_json::json;

use crate::{ADMIN, cluster, guarded, node_is, rows, services, shows, steady, token_for};

#[tokio::test]
async fn the_bootstrap_works_once_and_again_only_through_the_leaders_data_directory() {
    let open = steady(1).await;
    for request in [open[0].put("/v1/acl/bootstrap"), open[0].get("/v1/acl/tokens")] {
        request.send().await.assert_error(400, "invalid", "ACL support disabled");
    }
    let cluster = cluster(3).switch("--acl").flag("--election-timeout", "3s").start().await;
    let (leader, follower) = (&cluster[cluster.leader().await], &cluster[cluster.follower().await]);
    let bootstrap = || follower.put("/v1/acl/bootstrap");
    bootstrap()
        .json(json!({"BootstrapSecret": "1234"}))
        .send()
        .await
        .assert_error(400, "invalid", "UUID");
    let race = futures::future::join_all((0..8).map(|_| bootstrap().send())).await;
    let [won] = &race.iter().filter(|reply| reply.status == 200).collect::<Vec<_>>()[..] else {
        panic!("{race:?}")
    };
    let (first, index) = (won.json(), won.json()["CreateIndex"].to_string());
    let own = follower
        .get("/v1/agent/self")
        .token(first["SecretID"].as_str().unwrap())
        .send()
        .await
        .json();
    assert_eq!(own["config"]["ACL"]["Enabled"], true);

    let done = format!("ACL bootstrap already done (reset index: {index})");
    for (server, text) in [(follower, &*index), (leader, "1")] {
        std::fs::write(server.data_dir.join("acl-bootstrap-reset"), text).unwrap();
        bootstrap().send().await.assert_error(400, "invalid", &done);
    }
    std::fs::write(leader.data_dir.join("acl-bootstrap-reset"), format!("{index}\r\n")).unwrap();
    assert_eq!(bootstrap().send().await.json()["Type"], "management");
    bootstrap().send().await.assert_error(400, "invalid", "already done");
}

fn files_under(path: &Path) -> Vec<std::path::PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[tokio::test]
async fn no_secret_is_shown_twice_or_reaches_a_disk_and_changes_and_denials_are_logged() {
    let (mut cluster, admin) =
        guarded(cluster(3).flag("--snapshot-after-bytes", "1024").flag("--log", "debug")).await;
    let server = &cluster[cluster.follower().await];
    let create = server
        .put("/v1/acl/token")
        .token(ADMIN)
        .header("Idempotency-Key", "k")
        .json(json!({"Policies": ["none"]}));
    let made = create.clone().send().await.json();
    let (accessor, generated) =
        (made["AccessorID"].as_str().unwrap(), made["SecretID"].as_str().unwrap().to_owned());
    create.send().await.assert_error(409, "conflict", accessor);
    let path = format!("/v1/acl/token/{accessor}");
    server.put(&path).token(ADMIN).json(json!({"Name": "renamed"})).send().await.assert_error(
        400,
        "invalid",
        "Type: is required",
    );
    let updated = server.put(&path).token(ADMIN).json(made.clone()).send().await;
    for reply in [
        updated,
        server.get(&path).token(ADMIN).send().await,
        server.get("/v1/acl/tokens").token(ADMIN).send().await,
    ] {
        assert!(!reply.json().to_string().contains("SecretID"));
    }

    // A retry is answered, although the first attempt has taken its own right away.
    let (chosen, node) = (
        admin.create_token(TokenSpec::management()).await.unwrap(),
        admin.register_node(NodeSpec::new("host")).await.unwrap(),
    );
    let once = admin.with_token(&chosen.secret).with_request_id("k");
    assert_eq!(
        once.delete_token(&chosen.token.accessor_id).await.unwrap(),
        once.delete_token(&chosen.token.accessor_id).await.unwrap()
    );
    admin.with_token(&node.secret).heartbeat(&node.id, "").await.unwrap();
    admin.delete_token(&generated).await.unwrap_err();
    admin.remove_server("0000000000000001").await.unwrap_err();
    admin.put_pool(PoolSpec::new("more").range(2000..=2001)).await.unwrap();
    admin.ensure_identity("spent").await.unwrap();
    admin.retire_identity("spent").await.unwrap();
    admin.with_token(&generated).register(rows("web", 1)).await.unwrap_err();
    admin.with_token(&generated).read(query::Nodes::all()).await.unwrap_err();
    admin.register(rows("web", 100)).await.unwrap();
    cluster.cli_ok(&["snapshot", "save", "backup", "--token", ADMIN]).await;
    eventually("a snapshot", async || {
        require(server.data_dir.join("snapshot").exists(), |&exists| exists)
    })
    .await;

    let logs: String = cluster.servers.iter().map(|server| server.log()).collect();
    let own = admin.read(query::Token::own()).await.unwrap().value.unwrap().accessor_id;
    for words in [
        [&*own, "PutToken", accessor],
        [&own, "PutPool", "more"],
        [&own, "RetireIdentity", "spent"],
        [&own, "RemoveServer", "failed"],
        [accessor, "RegisterInstances", "denied"],
        [accessor, "ListNodes", "denied"],
    ] {
        assert!(logs.lines().any(|line| words.iter().all(|word| line.contains(word))), "{words:?}");
    }
    cluster.servers.iter_mut().for_each(|server| server.kill());
    let texts: Vec<_> = files_under(cluster.dir())
        .into_iter()
        .map(|file| (String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned(), file))
        .collect();
    let holding = |text: &str| {
        texts
            .iter()
            .filter(|(contents, _)| contents.contains(text))
            .map(|(_, file)| file)
            .collect::<Vec<_>>()
    };
    assert!(holding(accessor).len() >= 5, "the search sees too little: {:?}", holding(accessor));
    for secret in [ADMIN, &generated, &chosen.secret, &node.secret] {
        assert_eq!(holding(secret), Vec::<&Path>::new());
    }
}

#[tokio::test]
async fn the_command_line_manages_all_of_it_and_explains_a_denial() {
    let (cluster, _) = guarded(cluster(1)).await;
    let run = async |line: &str| {
        let output = cluster
            .cli(&format!("acl {line} --token {ADMIN}").split(' ').collect::<Vec<_>>())
            .await;
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    let rules = "namespace \"*\" { policy = \"write\" }\nservice \"db\" { policy = \"read\" }\n";
    std::fs::write(cluster.dir().join("shop.hcl"), rules).unwrap();
    std::fs::write(cluster.dir().join("bad.hcl"), rules.replace("service", "servise")).unwrap();
    for (line, code, words) in [
        (
            "policy apply shop bad.hcl",
            2,
            "line 2: a policy has no \"servise\"; did you mean \"service\"?",
        ),
        ("policy apply shop shop.hcl --if-index 0", 0, "applied"),
        ("policy apply shop shop.hcl --if-index 0", 4, "exists already"),
        ("policy apply far shop.hcl --in-region west", 0, "applied"),
        ("policy apply near shop.hcl --in-region west --description old", 0, "applied"),
        ("policy apply near shop.hcl", 0, "applied"),
        ("policy show near", 0, "Description  old\nRegions      west\n"),
        ("policy apply near shop.hcl --everywhere", 0, "applied"),
        ("policy show near", 0, "Regions      -\n"),
        ("policy delete near", 0, "deleted"),
        ("policy show shop", 0, rules),
        ("role apply team --policy absent", 2, "no policy \"absent\""),
        ("role apply team --policy far", 0, "applied"),
        ("role apply team --policy shop,far --service-identity prod/web@global", 0, "applied"),
        ("role list", 0, "shop far  prod/web@global"),
        ("token create", 2, "needs a policy"),
        ("token create --policy hsots", 0, "policy \"hsots\" does not exist"),
        ("token create --policy shop --secret-file /dev/null", 2, "is empty"),
        ("policy apply shop /dev/null", 2, "is empty"),
    ] {
        let (status, printed) = run(line).await;
        assert!(status == code && printed.contains(words), "{line}: {status} {printed}");
    }
    let first = run("token create --policy shop --ttl 1h --request-id one").await;
    assert!(first.0 == 0 && first.1.contains("Secret"), "{first:?}");
    assert_eq!(run("token create --policy shop --ttl 1h --request-id one").await, first);
    let (status, other_secret) = run("token create --policy shop --quiet --request-id two").await;
    assert!(status == 0 && !first.1.contains(other_secret.trim()), "{other_secret}");
    let create =
        format!("acl token create --role team --policy later --ttl 1h --json --token {ADMIN}");
    let made: serde_json::Value =
        serde_json::from_str(&cluster.cli_ok(&create.split(' ').collect::<Vec<_>>()).await)
            .unwrap();
    let accessor = made["AccessorID"].as_str().unwrap();
    assert!(run(&format!("token update {accessor} --name ci")).await.1.contains("team"));
    let explained = "denied
  policy \"shop\", line 2: service \"db\" in \"default\" does not grant it
  policy \"shop\", line 1: namespace \"*\" matches less closely, and does not count
  policy \"later\" does not exist
  policy \"far\" counts only in west
";
    assert_eq!(
        run(&format!("explain service:write db --accessor {accessor}")).await,
        (5, explained.into())
    );
    assert_eq!(run(&format!("explain service:write web --accessor {accessor}")).await.0, 0);
    for line in ["role delete team", "policy delete shop", &format!("token delete {accessor}")] {
        assert_eq!((run(line).await.0, run(line).await.0), (0, 3), "{line}");
    }
}

#[tokio::test]
async fn dns_answers_as_its_token() {
    let dir = tempfile::TempDir::new().unwrap();
    let file = dir.path().join("token");
    std::fs::write(&file, "").unwrap();
    let (cluster, admin) =
        guarded(cluster(1).with_dns().flag("--dns-token-file", file.to_str().unwrap())).await;
    admin.register(rows("web", 1).chain(rows("db", 1))).await.unwrap();
    let code = async |name: &str| crate::dns::answers(&cluster[0], name, A).await.0;
    admin.put_namespace(NamespaceSpec::new("prod")).await.unwrap();
    admin.register(rows("web", 1).map(|row| row.namespace("prod"))).await.unwrap();
    assert_eq!(
        [code("web.service.muster").await, code("service.prod.muster").await],
        [NXDomain; 2]
    );

    let secret = token_for(&admin, "dns", "service web { policy = read }").await;
    std::fs::write(&file, format!("{secret}\n")).unwrap();
    cluster[0].signal(Signal::HUP);
    eventually("an answer", async || {
        require(code("WEB.service.muster").await, |&code| code == NoError)
    })
    .await;
    assert_eq!(code("db.service.muster").await, NXDomain);
    let accessor = admin
        .with_token(&secret)
        .read(query::Token::own())
        .await
        .unwrap()
        .value
        .unwrap()
        .accessor_id;
    admin.delete_token(&accessor).await.unwrap();
    for _ in 0..5 {
        assert_eq!(code("web.service.muster").await, Refused);
    }
    // The log is in order, so every query's line would come before the line of this change.
    admin.delete_policy("dns").await.unwrap();
    let log = eventually("the last change in the log", async || {
        require(cluster[0].log(), |log| log.contains("DeletePolicy"))
    })
    .await;
    assert_eq!(log.matches(r#"operation="DNS""#).count(), 1, "{log}");
}

#[tokio::test]
async fn an_agent_needs_its_token_only_to_make_its_node() {
    let (cluster, admin) = guarded(cluster(1).flag("--heartbeat-ttl", "3s")).await;
    let mut host = Host::new(&cluster, "host");
    let file = cluster.dir().join("host.token");
    std::fs::write(&file, token_for(&admin, "reader", "node { policy = read }").await).unwrap();
    host.configure(&services(&["web"]));
    let flags = ["--token-file", file.to_str().unwrap()];
    let agent = host.start_agent(&cluster, &flags);
    agent.says(1, "--token-file must hold a token that may register nodes").await;
    std::fs::write(&file, token_for(&admin, "hosts", "node { capabilities = [register] }").await)
        .unwrap();
    shows(&admin, &["web"]).await;
    admin.delete_node(&node_is(&admin, "host", NodeStatus::Ready).await.id).await.unwrap();
    shows(&admin, &["web"]).await;

    agent.stop().await;
    std::fs::remove_file(&file).unwrap();
    host.name = "renamed".into();
    host.configure(&services(&["db"]));
    let agent = host.start_agent(&cluster, &[&flags[..], &["--leave-on-stop"]].concat());
    shows(&admin, &["db"]).await;
    agent.stop().await;
    assert_eq!(admin.read(query::Nodes::all()).await.unwrap().value, []);
}

#[tokio::test]
async fn an_agents_first_start_raises_no_alarm() {
    let (cluster, admin) = guarded(cluster(1)).await;
    let (host, file) = (Host::new(&cluster, "host"), cluster.dir().join("host.token"));
    std::fs::write(&file, token_for(&admin, "hosts", "node { capabilities = [register] }").await)
        .unwrap();
    host.configure(&services(&["web"]));
    let _agent = host.start_agent(&cluster, &["--token-file", file.to_str().unwrap()]);
    shows(&admin, &["web"]).await;
    assert!(!cluster[0].log().contains("denied"), "{}", cluster[0].log());
}

#[tokio::test]
async fn a_server_with_acl_has_its_writes_checked_by_a_leader_without() {
    let mut cluster = steady(3).await;
    let follower = cluster.follower().await;
    cluster[follower].stop().await;
    cluster[follower].flags.push("--acl".into());
    cluster.start_all().await;
    cluster[follower].put("/v1/identity/web").settle().await.assert_error(
        403,
        "denied",
        "Permission denied",
    );
}

#[tokio::test]
async fn a_rule_that_can_match_nothing_brings_a_warning() {
    let (_cluster, admin) = crate::guarded(crate::cluster(1)).await;
    let rules = "module \"sonarr\" { policy = \"deny\" }\nmodule \"Sonarr\" { policy = \"deny\" }\n\
                 identity_prefix \"a_\" { policy = \"deny\" }";
    let warnings =
        admin.put_policy(muster_client::PolicySpec::new("p", rules)).await.unwrap().warnings;
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert!(warnings[0].starts_with("line 2: \"Sonarr\" matches no module"));
}
