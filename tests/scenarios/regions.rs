//! A primary and a secondary: forwarding, numbers, roles and versions.

use std::time::Duration;

use muster_client::{Claim, Client, ModuleSpec, NamespaceSpec, Reason, RegionStatus, query};
use muster_harness::{Regions, eventually, numbers, require};
use serde_json::json;

use crate::{cluster, one_row, rows, uid};

const RUNS_AS_ITSELF: &str = r#"{"resources": [{"id": "c", "type": "container", "image": "i", "identity": {"user": "run"}}]}"#;

/// Waits until the secondary's last error holds `words`, or is empty if they are.
pub(crate) async fn west_says(client: &Client, words: &str) -> RegionStatus {
    eventually(words, async || {
        let west = client.status().await.unwrap().regions.pop().unwrap();
        require(west, |west| {
            west.last_error.contains(words) && words.is_empty() == west.last_error.is_empty()
        })
    })
    .await
}

#[tokio::test]
async fn a_request_goes_to_the_region_that_it_names_and_services_stay_there() {
    let regions = Regions::start(cluster(1), cluster(1)).await;
    let (east, west) = (&regions.primary[0], &regions.secondary[0]);
    assert_eq!(west.get("/v1/regions").send().await.json(), json!(["east", "west"]));
    west.get("/v1/services?region=mars").send().await.assert_error(
        500,
        "unknown_region",
        "the known ones are east, west",
    );

    let seen = east.get("/v1/service/web?region=west").send().await.index();
    let blocked =
        tokio::spawn(east.get(&format!("/v1/service/web?region=west&index={seen}")).send());
    let mut events = east.get("/v1/event/stream?region=west&topic=Service").lines().await;
    let mut watch =
        east.client().with_region("west").watch(query::Service::named("web")).after(seen);
    east.put("/v1/services?region=west").json(one_row("web", "w", 80)).send().await.json();
    assert_eq!(blocked.await.unwrap().json()[0]["Port"], 80);
    assert_eq!(events.next().await["Events"][0]["Key"], "w");
    assert_eq!(watch.next().await.unwrap().value.instances.len(), 1);
    assert_eq!(east.get("/v1/service/web").send().await.json(), json!([]));
    east.put("/v1/services?region=west").body("{").send().await.assert_error(
        400,
        "invalid",
        "not valid JSON",
    );

    let backup = east.get("/v1/operator/snapshot?region=west").send().await.body;
    east.client().with_region("west").deregister("", "w").await.unwrap();
    east.put("/v1/operator/snapshot?region=west").body(backup).send().await.json();
    assert_eq!(west.get("/v1/service/web").send().await.json()[0]["Port"], 80);
    let shown = regions.primary.cli_ok(&["status", "--region", "west"]).await;
    assert!(shown.contains("REGION  FOLLOWS") && shown.contains("west    east"), "{shown}");
}

#[tokio::test]
async fn a_secondary_reads_its_own_writes_and_when_cut_off_serves_all_but_new_names() {
    let mut regions = Regions::start(cluster(1), cluster(3).flag("--election-timeout", "3s")).await;
    let (east, follower) = (regions.primary.client(), regions.secondary.follower().await);
    let west = regions.secondary[follower].client();
    assert_eq!([uid(&east, "first").await, uid(&west, "second").await], [50_000, 50_001]);
    assert_eq!(numbers(&west).await, numbers(&east).await);
    west.put_namespace(NamespaceSpec::new("prod")).await.unwrap();
    west.register(rows("web", 1).map(|row| row.namespace("prod"))).await.unwrap();
    west.put_module(ModuleSpec::new("films", RUNS_AS_ITSELF)).await.unwrap();
    assert_eq!(numbers(&east).await[2], ("films".into(), 50_002));
    assert_eq!(east.read(query::Modules::all()).await.unwrap().value, []);
    let retried = west.with_request_id("once");
    for _ in 0..2 {
        assert!(retried.ensure_identity("third").await.unwrap().created);
    }

    regions.cut();
    let server = &regions.secondary[follower];
    let (name, module, forwarded) = tokio::join!(
        server.put("/v1/identity/new").send(),
        server.put("/v1/module/new").body(RUNS_AS_ITSELF).send(),
        server.get("/v1/services?region=east").send(),
    );
    [name, module, forwarded].iter().for_each(|reply| {
        reply.assert_error(503, "not_applied", "region \"east\" is out of reach")
    });
    assert_eq!(uid(&west, "first").await, 50_000);
    west.register(rows("db", 1)).await.unwrap();
    assert!(west_says(&west, "region").await.lag_ms.unwrap() > 0);

    east.delete_namespace("prod").await.unwrap();
    uid(&east, "meanwhile").await;
    regions.secondary.servers.iter_mut().for_each(|server| server.kill());
    regions.heal();
    regions.secondary.start_all().await;
    west_says(&west, "namespace \"prod\" was deleted in the primary").await;
    assert_eq!(numbers(&west).await, numbers(&east).await);
}

#[tokio::test]
async fn flags_that_contradict_a_regions_role_stop_the_server() {
    let mut regions = Regions::start(cluster(1), cluster(1)).await;
    for flag in [None, Some("west")] {
        let server = &mut regions.secondary[0];
        server.kill();
        server.set_flag("--primary-region", flag);
        server.start();
        assert!(server.failure().await.contains("is a secondary of region \"east\", for good"));
    }
    let server = &mut regions.primary[0];
    server.kill();
    server.set_flag("--primary-region", Some("west"));
    server.start();
    assert!(server.failure().await.contains("issues numbers of its own"));
}

#[tokio::test]
async fn a_secondary_keeps_what_a_restored_primary_lacks_until_an_import_mends_that() {
    let mut regions = Regions::start(cluster(1), cluster(1)).await;
    let (east, west) = (regions.primary.client(), regions.secondary.client());
    uid(&west, "saved").await;
    regions.primary.cli_ok(&["snapshot", "save", "old"]).await;
    uid(&west, "lost").await;
    west.retire_identity("lost").await.unwrap();

    regions.primary[0].kill();
    regions.primary[0].wipe();
    regions.primary.start_all().await;
    west_says(&west, "this server is not of cluster").await;
    let hasty = west.with_timeout(Duration::ZERO);
    assert_eq!(hasty.ensure_identity("new").await.unwrap_err().reason(), Reason::NotApplied);

    regions.primary.cli_ok(&["snapshot", "restore", "old"]).await;
    west_says(&east, "identity \"lost\" has 50001 here, and is missing in the primary").await;
    west.put_namespace(NamespaceSpec::new("goes-on")).await.unwrap();
    assert_eq!(numbers(&west).await, [("saved".into(), 50_000), ("lost".into(), 50_001)]);

    let accounts = regions
        .primary
        .cli_ok(&["identity", "export", "passwd", "--include-retired", "--region", "west"])
        .await;
    std::fs::write(regions.primary.dir().join("west.passwd"), accounts).unwrap();
    let pool = async || east.read(query::Pools::all()).await.unwrap().value.remove(0);
    eventually("the report", async || require(pool().await, |pool| pool.awaited_uids == [50_001]))
        .await;
    // An operator who resumes before the import still cannot give the number away.
    east.resume_pool("default", 50_001).await.unwrap();
    assert_eq!(east.ensure_identity("early").await.unwrap_err().reason(), Reason::PoolFenced);
    regions.primary.cli_ok(&["identity", "import", "west.passwd"]).await;
    west_says(&west, "identity \"lost\" is retired here").await;
    assert_eq!(uid(&west, "new").await, 50_002);
    east.retire_identity("lost").await.unwrap();
    west_says(&west, "").await;
}

#[tokio::test]
async fn sharing_starts_by_itself_once_both_regions_support_it_and_each_has_its_own_gate() {
    let old = || cluster(1).flag("--compat-version", "0.0.9");
    let mut regions = Regions::start(old(), old()).await;
    let (east, west) = (regions.primary.client(), regions.secondary.client());
    let upgrade = async |cluster: &mut muster_harness::Cluster| {
        cluster[0].kill();
        cluster[0].set_flag("--compat-version", None);
        cluster.start_all().await;
    };
    west_says(&west, "replication starts once this region is at version 0.1.0").await;
    upgrade(&mut regions.secondary).await;
    west_says(&west, "region \"east\" shares nothing until it is at version 0.1.0").await;
    west.register(rows("web", 1)).await.unwrap();
    upgrade(&mut regions.primary).await;
    uid(&east, "films").await;
    eventually("the identity", async || require(numbers(&west).await, |all| all.len() == 1)).await;
    west_says(&west, "").await;
}

#[tokio::test]
async fn a_secondary_asks_for_no_number_while_it_has_some_that_the_primary_lacks() {
    let old = cluster(1).start().await;
    uid(&old.client(), "old").await;
    let backup = old[0].get("/v1/operator/snapshot").send().await.body;
    let regions = Regions::start(cluster(1), cluster(1)).await;
    let (east, west) = (regions.primary.client(), regions.secondary.client());
    west.put_namespace(NamespaceSpec::new("prod")).await.unwrap();
    regions.secondary[0].put("/v1/operator/snapshot").body(backup).send().await.json();
    let refused = async || {
        regions.secondary[0].put("/v1/identity/new").send().await.assert_error(
            503,
            "not_applied",
            "numbers that its primary lacks",
        );
    };
    refused().await;
    west_says(&west, "identity \"old\" has 50000 here").await;
    refused().await;
    assert_eq!(numbers(&east).await, []);
    let pool = async || east.read(query::Pools::all()).await.unwrap().value.remove(0);
    eventually("the report", async || require(pool().await, |pool| pool.awaited_uids == [50_000]))
        .await;
    let chosen = regions.primary[0].put("/v1/identity/other").send().await;
    chosen.assert_error(409, "pool_fenced", "such as 50000");
    east.ensure_identity(Claim::new("old").uid(50_000)).await.unwrap();
    assert_eq!(uid(&west, "new").await, 50_001);

    west.register(rows("web", 1).map(|row| row.namespace("prod"))).await.unwrap();
    regions.secondary[0].delete("/v1/namespace/prod").send().await.assert_error(
        409,
        "conflict",
        "stays here until its instances are gone",
    );
}

#[tokio::test]
async fn a_secondary_follows_each_replacement_of_its_primary_and_keeps_its_retirements() {
    let mut regions = Regions::start(cluster(1), cluster(1)).await;
    let (east, west) = (regions.primary.client(), regions.secondary.client());
    uid(&west, "old").await;
    regions.primary.cli_ok(&["snapshot", "save", "backup"]).await;
    west.retire_identity("old").await.unwrap();
    let is_retired =
        async || west.read(query::Identity::named("old")).await.unwrap().value.unwrap().retired;

    for replacement in ["first", "second"] {
        regions.primary[0].wipe();
        regions.primary.start_all().await;
        regions.primary.cli_ok(&["snapshot", "restore", "backup"]).await;
        east.put_namespace(NamespaceSpec::new(replacement)).await.unwrap();
        eventually(replacement, async || {
            require(
                west.read(query::Namespace::named(replacement)).await.unwrap().value,
                Option::is_some,
            )
        })
        .await;
        west_says(&west, "identity \"old\" is retired here").await;
        assert!(is_retired().await);
    }
    west.retire_identity("old").await.unwrap();
    west_says(&west, "").await;
    uid(&west, "old").await;
    assert!(!is_retired().await);
}
