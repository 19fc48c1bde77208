//! Initializers with real servers, an agent, DNS and the example controller.

#[path = "../../client/examples/firewall.rs"]
mod firewall;

use std::time::{Duration, Instant};

use muster_client::{
    CheckStatus, HealthCheck, HeldObject, InitializerRule, InitializerSpec, OnTimeout, Reason,
    Registration, Verdict, query,
};
use muster_harness::{Host, eventually, require};
use serde_json::json;

use crate::dns::addresses;
use crate::{cluster, guarded, one_row, shows, token_for};

#[tokio::test]
async fn a_leader_dies_between_two_initializers_and_another_during_a_timeout() {
    const TIMEOUT: Duration = Duration::from_secs(4);
    let mut cluster = cluster(3).start().await;
    let (client, first) = (cluster.client(), cluster.leader().await);
    let server = &cluster[cluster.follower().await];
    for (name, order) in [("second", 2), ("first", 1)] {
        let rules = json!([{"Kinds": ["*"], "Namespaces": ["*"], "Names": ["web"]}]);
        server
            .put(&format!("/v1/initializer/{name}"))
            .json(json!({"Rules": rules, "Order": order}))
            .settle()
            .await
            .json();
    }
    let written = server.put("/v1/services").json(one_row("web", "w", 80)).settle().await.json();
    assert_eq!(
        written["Held"][0]["Initializers"],
        json!({"Pending": [{"Name": "first"}, {"Name": "second"}], "Result": null})
    );
    let complete = |name: &str| {
        server
            .put(&format!("/v1/initializer/{name}/complete"))
            .json(json!({"Kind": "service", "ID": "w"}))
    };
    complete("second").settle().await.assert_error(409, "conflict", "waits for first, second");
    complete("first").settle().await.json();
    let (again, last) = (complete("first"), complete("second"));
    let (by_default, with_held) =
        (server.get("/v1/service/web"), server.get("/v1/service/web?include_uninitialized=true"));

    cluster[first].kill();
    again.settle().await.assert_error(409, "conflict", "waits for second");
    assert_eq!(by_default.clone().settle().await.json(), json!([]));
    assert_eq!(
        with_held.settle().await.json()[0]["Initializers"]["Pending"],
        json!([{"Name": "second"}])
    );
    last.settle().await.json();
    assert_eq!(by_default.settle().await.json()[0].get("Initializers"), None);

    cluster.start_all().await;
    for (name, then) in [("skipped", OnTimeout::Ignore), ("failed", OnTimeout::Fail)] {
        let spec = InitializerSpec::new(name).rule(InitializerRule::any().name(name));
        client.put_initializer(spec.timeout(TIMEOUT, then)).await.unwrap();
    }
    let (second, began) = (cluster.leader().await, Instant::now());
    client.register(["skipped", "failed"].map(|name| Registration::new(name, name))).await.unwrap();
    cluster[second].kill();
    shows(&client, &["skipped", "web"]).await;
    assert!(began.elapsed() >= TIMEOUT);
    let held = client.read(query::Held::all()).await.unwrap().value;
    let failures: Vec<_> = held
        .into_iter()
        .map(|object| object.instance.unwrap().initializers.unwrap().failure)
        .collect();
    assert_eq!(failures, ["timeout: failed did not answer within 4s"]);
}

#[tokio::test]
async fn dns_answers_for_an_agents_service_only_once_the_example_controller_has_released_it() {
    let (cluster, admin) = guarded(cluster(1).with_dns().flag("--heartbeat-ttl", "2s")).await;
    token_for(
        &admin,
        "anonymous",
        "namespace default { policy = read } operator { policy = write } node { policy = write }",
    )
    .await;
    let controller = admin.with_token(
        &token_for(&admin, "firewall", "namespace default { capabilities = [initialize] }").await,
    );
    cluster.cli_ok(&["initializer", "apply", "firewall", "--kind", "service"]).await;
    let host = Host::new(&cluster, "host");
    host.configure("[[service]]\nname = 'web'\naddress = '10.0.0.7'\nport = 80\n[[service]]\nname = 'ssh'\nport = 22");
    let agent = host.start_agent(&cluster, &[]);
    agent.says(1, "service \"web\" is held, and waits for firewall").await;
    assert!(addresses(&cluster[0], "web.service.muster").await.is_empty());
    let held = cluster.cli_ok(&["initializer", "held"]).await;
    let cells: Vec<_> = held.lines().last().unwrap().split_whitespace().collect();
    assert_eq!([cells[0], cells[2], cells[4]], ["service", "web", "firewall"], "{held}");
    assert!(muster_proto::parse_duration(cells[5]).unwrap() < muster_harness::PATIENCE, "{held}");

    let allowed = cluster.dir().join("allowed");
    let released = async {
        eventually("an answer", async || {
            require(addresses(&cluster[0], "web.service.muster").await, |found| {
                *found == ["10.0.0.7"]
            })
        })
        .await;
        assert_eq!(std::fs::read_to_string(&allowed).unwrap(), "10.0.0.7 80\n");
        agent
            .says(
                1,
                "service \"ssh\" is held, as initializer firewall failed: port 22 stays closed",
            )
            .await;
    };
    tokio::select! {
        () = released => {}
        Err(error) = firewall::guard(&controller, &allowed) => panic!("{error}"),
    }
    shows(&admin, &["web"]).await;
    assert_eq!(agent.log().matches("registered instances").count(), 1);

    cluster.cli_ok(&["initializer", "delete", "firewall"]).await;
    shows(&admin, &["ssh", "web"]).await;
}

#[tokio::test]
async fn a_controller_gets_past_many_objects_that_it_leaves_for_later() {
    let cluster = crate::steady(1).await;
    let client = cluster.client();
    let spec = InitializerSpec::new("gate").rule(InitializerRule::any());
    client.put_initializer(spec).await.unwrap();
    client.register(crate::rows("slow", 1100)).await.unwrap();
    client.register([Registration::new("web", "newest")]).await.unwrap();
    let judge = async |object: &HeldObject| match &object.instance {
        Some(instance) if instance.service_name == "web" => Verdict::Done,
        _ => Verdict::Later,
    };
    tokio::select! {
        Err(error) = client.control("gate", judge) => panic!("{error}"),
        () = shows(&client, &["web"]) => {}
    }
}

#[tokio::test]
async fn a_controller_warns_of_an_initializer_that_does_not_exist() {
    let cluster = crate::steady(1).await;
    let client = cluster.client();
    let path = cluster.dir().join("controller.log");
    let log = std::sync::Arc::new(std::fs::File::create(&path).unwrap());
    let subscriber = tracing_subscriber::fmt().with_writer(log).finish();
    let _logging = tracing::subscriber::set_default(subscriber);
    let warned = eventually("the warning", async || {
        require(std::fs::read_to_string(&path).unwrap(), |log| {
            log.contains("no initializer \"gaet\"")
        })
    });
    tokio::select! {
        Err(error) = client.control("gaet", async |_| Verdict::Done) => panic!("{error}"),
        _ = warned => {}
    }
}

#[tokio::test]
async fn a_writer_may_report_the_checks_of_anothers_held_instance_and_change_nothing_else() {
    let (_cluster, admin) = crate::guarded(crate::cluster(1)).await;
    admin.put_initializer(InitializerSpec::new("gate").rule(InitializerRule::any())).await.unwrap();
    let row = Registration::new("web", "web-1");
    admin.register([row.clone()]).await.unwrap();
    let writer =
        admin.with_token(&crate::token_for(&admin, "web", "service web { policy = write }").await);
    let check = HealthCheck::new("http", CheckStatus::Critical, "refused");
    writer.register([row.clone().warning("slow").check(check)]).await.unwrap();
    assert_eq!(writer.register([row.port(22)]).await.unwrap_err().reason(), Reason::Denied);
}
