//! What each release wrote opens whole in this one.
//!
//! `tests/fixtures/releases/VERSION` has the data directories of a primary and a secondary, a backup,
//! all that their servers answered then, and a directory in the middle of a restore.
//! Those files never change. With `NEW_RELEASE=DIR`, the
//! test of this build's own files keeps them there.

use std::fs;
use std::path::Path;
use std::process::Command;

use muster_client::{
    CheckStatus, HealthCheck, ModuleSpec, NamespaceSpec, PolicySpec, Registration, SessionSpec,
    TokenSpec,
};
use muster_harness::{Builder, Regions, Server, eventually, require};
use serde_json::{Map, Value, json};

use crate::regions::west_says;
use crate::{ADMIN, cluster, guarded, half_restored, rows, uid};

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/releases");
const READS: &str = "namespaces services?namespace=* service/web?namespace=*&health=any \
    service/web?namespace=prod&health=any \
    service/held?include_uninitialized=true nodes identities?include_retired=true pools modules \
    assignments folders initializers held acl/policies acl/policy/web acl/roles acl/tokens";
const READS_IN_PRIMARY: &str =
    "node/n node/n/services node/n/declaration module/films module/films?revision=1 kv/?recurse";
/// A restore raises indexes, fences pools, starts turns afresh and ends sessions.
const CHANGED_BY_RESTORE: [&str; 6] =
    ["ModifyIndex", "Fenced", "Next", "TurnTime", "Session", "Fence"];
const DIFFERENCE: &str = "namespace \"gone\" was deleted in the primary";

fn region() -> Builder {
    cluster(1).with_consul().switch("--acl").flag("--snapshot-after-bytes", "4096")
}

async fn fill_every_table(regions: &Regions) {
    regions.primary.client().bootstrap(Some(ADMIN)).await.unwrap();
    regions.set_replication_token(ADMIN);
    let [east, west] =
        [&regions.primary, &regions.secondary].map(|own| own.client().with_token(ADMIN));
    let put = async |path: &str, body: Value| {
        regions.primary[0].put(&format!("/v1/{path}")).token(ADMIN).json(body).send().await.json()
    };
    put("namespace/prod", json!({"Description": "é", "Meta": {"team": "shop"}})).await;
    put("pool/extra", json!({"Ranges": [{"Low": 70_000, "High": 70_099}], "Prefix": "x-"})).await;
    east.put_policy(PolicySpec::new("web", "service web { policy = write }")).await.unwrap();
    put("acl/role", json!({"Name": "deployer", "Policies": [{"Name": "web"}]})).await;
    put(
        "acl/token",
        json!({"Name": "ci", "Type": "client", "Roles": [{"Name": "deployer"}], "Global": true}),
    )
    .await;
    let node = put("nodes", json!({"Name": "n", "ID": "n", "Contract": 5, "ToolRunner": "ops", "Accounts": {"ops": 1000}})).await;
    let web = json!({"ServiceName": "web", "ID": "owned", "NodeID": "n", "Port": 80, "Tags": ["v1"], "Meta": {"k": "v"}});
    let owner = regions.primary[0].put("/v1/services").token(node["SecretID"].as_str().unwrap());
    owner.json(json!({"Services": [web]})).send().await.json();
    east.register(rows("web", 2).map(|row| row.namespace("prod").failure("refused")))
        .await
        .unwrap();
    for image in ["films:1", "films:2"] {
        let manifest = json!({"accesses": [{"id": "media", "path": "/media"}], "resources": [
            {"id": "app", "type": "container", "image": image, "identity": {"user": "run"}, "volumes": ["${access:media}:/m"]}]});
        east.put_module(ModuleSpec::new("films", manifest.to_string())).await.unwrap();
    }
    put("node/n/module/films", json!({"Settings": {"accesses": {"media": {"path": "/tank"}}}}))
        .await;
    east.take_folder("n", "/tank").await.unwrap();
    put("initializer/firewall", json!({"Rules": [{"Names": ["held"]}]})).await;
    east.register(rows("held", 1)).await.unwrap();
    east.put_key("app/é", *b"\0\xff").await.unwrap();
    let check = HealthCheck::new("http", CheckStatus::Warning, "slow");
    east.register([Registration::new("web", "drained").check(check)]).await.unwrap();
    east.drain_instance("", "drained", "repair").await.unwrap();
    let external = json!({"Node": "db.example", "Address": "10.0.0.9", "Service": {"Service": "web", "Port": 5432}});
    let consul = &regions.primary[0].consul;
    consul.put(&format!("catalog/register?token={ADMIN}")).json(external).send().await.json();
    let session = east.create_session(SessionSpec::new("holder").node("n")).await.unwrap().id;
    consul.put(&format!("kv/lock?acquire={session}&token={ADMIN}")).send().await.json();
    uid(&east, "retired").await;
    east.retire_identity("retired").await.unwrap();
    east.with_request_id("receipt").ensure_identity("once").await.unwrap();

    west.put_namespace(NamespaceSpec::new("gone")).await.unwrap();
    west.register(rows("web", 1).map(|row| row.namespace("gone"))).await.unwrap();
    west.create_token(TokenSpec::client().policy("web")).await.unwrap();
    east.delete_namespace("gone").await.unwrap();
    west_says(&west, DIFFERENCE).await;
}

/// Leaves entries in each place: the snapshot, sled and the journal.
async fn fill_every_file(server: &mut Server) {
    let client = server.client().with_token(ADMIN);
    let (path, bulk) = (server.data_dir.join("snapshot"), "x".repeat(200));
    let before = fs::read(&path).ok();
    eventually("a new snapshot", async || {
        client
            .register(rows("bulk", 20).map(|row| row.tag(&bulk).port(rand::random())))
            .await
            .unwrap();
        require(fs::read(&path).ok() != before, |&is_new| is_new)
    })
    .await;
    server.set_flag("--snapshot-after-bytes", None);
    for name in ["in-sled", "in-journal"] {
        server.stop().await;
        server.start();
        client.register(rows(name, 1)).await.unwrap();
    }
}

async fn read(server: &Server, path: &str) -> Value {
    if path.starts_with("kv/") {
        return server.consul.get(&format!("{path}&token={ADMIN}")).settle().await.json();
    }
    server.get(&format!("/v1/{path}")).token(ADMIN).settle().await.json()
}

pub(crate) fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

async fn write_release(release: &Path) {
    let mut regions = Regions::start(region(), region()).await;
    fill_every_table(&regions).await;
    fs::create_dir_all(release).unwrap();
    half_restored::write(release).await;
    fill_every_file(&mut regions.secondary[0]).await;
    fill_every_file(&mut regions.primary[0]).await;
    let backup = regions.primary[0].get("/v1/operator/snapshot").token(ADMIN).send().await.body;
    fs::write(release.join("backup"), backup).unwrap();
    let servers = [
        ("secondary", &mut regions.secondary[0], ""),
        ("primary", &mut regions.primary[0], READS_IN_PRIMARY),
    ];
    for (name, server, own_reads) in servers {
        let mut answers = Map::new();
        for path in READS.split_whitespace().chain(own_reads.split_whitespace()) {
            answers.insert(path.into(), read(server, path).await);
        }
        fs::write(release.join(format!("{name}.json")), format!("{:#}\n", Value::from(answers)))
            .unwrap();
        server.stop().await;
        copy(&server.data_dir, &release.join(name));
    }
}

/// A later release may add fields, and nothing else.
fn assert_holds(now: &Value, then: &Value, at: &str, ignored: &[&str]) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            for (key, then) in fields.iter().filter(|(key, _)| !ignored.contains(&key.as_str())) {
                assert_holds(&now[key], then, &format!("{at}.{key}"), ignored);
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, at, ignored));
        }
        _ => assert_eq!(now, then, "{at}"),
    }
}

async fn assert_answers(server: &Server, recorded: &Path, ignored: &[&str]) {
    let answers: Map<_, _> = serde_json::from_slice(&fs::read(recorded).unwrap()).unwrap();
    for (path, then) in answers {
        let mut now = read(server, &path).await;
        // The token that makes a restore stays.
        if let (Some(tokens), "acl/tokens") = (now.as_array_mut(), &*path) {
            tokens.retain(|token| token["Name"] != "restorer");
        }
        assert_holds(&now, &then, &format!("{}: {path}", recorded.display()), ignored);
    }
}

async fn assert_opens_whole(release: &Path) {
    // The first release left no such directory.
    if !release.ends_with("0.1.0") {
        half_restored::assert_finishes(release).await;
    }
    let mut regions = Regions::plan(region(), region());
    // Or replication could make up for what the secondary has lost.
    regions.cut();
    for (name, cluster) in
        [("primary", &mut regions.primary), ("secondary", &mut regions.secondary)]
    {
        copy(&release.join(name), &cluster[0].data_dir);
        cluster.start_all().await;
        assert_answers(&cluster[0], &release.join(format!("{name}.json")), &[]).await;
    }
    let retry = regions.primary.client().with_token(ADMIN).with_request_id("receipt");
    assert!(retry.ensure_identity("once").await.unwrap().created);
    let status = regions.secondary.client().with_token(ADMIN).status().await.unwrap();
    assert!(status.regions.iter().any(|own| own.last_error.contains(DIFFERENCE)), "{status:?}");

    let (restored, admin) = guarded(cluster(1).with_consul().flag("--region", "east")).await;
    let restorer = admin.create_token(TokenSpec::management().name("restorer")).await.unwrap();
    let backup = fs::read(release.join("backup")).unwrap();
    restored[0]
        .put("/v1/operator/snapshot")
        .token(&restorer.secret)
        .body(backup)
        .send()
        .await
        .json();
    assert_answers(&restored[0], &release.join("primary.json"), &CHANGED_BY_RESTORE).await;
}

#[tokio::test]
async fn the_directories_and_backups_of_every_release_open_whole() {
    let releases: Vec<_> =
        fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        assert_opens_whole(&release).await;
    }
}

#[tokio::test]
async fn so_do_those_of_this_build() {
    let scratch = tempfile::TempDir::new().unwrap();
    let release =
        std::env::var_os("NEW_RELEASE").map_or(scratch.path().into(), std::path::PathBuf::from);
    write_release(&release).await;
    assert_opens_whole(&release).await;
}
