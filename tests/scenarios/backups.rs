//! Saving and restoring.

use std::os::unix::fs::PermissionsExt;

use muster_client::{NamespaceSpec, NodeSpec, Registration, query};
use serde_json::{Value, json};

use crate::snapshots::heavy_rows;
use crate::{cluster, numbers, rows, steady, uid};

#[tokio::test]
async fn a_restore_in_place_takes_services_back_keeps_numbers_and_wakes_watchers() {
    let mut cluster = steady(3).await;
    let (client, follower) = (cluster.client(), cluster.follower().await);
    let node = client.register_node(NodeSpec::new("host")).await.unwrap();
    let owned = || [Registration::new("db", "d").node(&node.id)];
    client.with_token(&node.secret).register(owned()).await.unwrap();
    // More than a request may hold, so the file must stream and be staged in steps.
    for service in 0..5 {
        client.register(heavy_rows(&format!("s{service}"))).await.unwrap();
    }
    uid(&client, "before").await;
    let saved = cluster.cli_ok(&["snapshot", "save", "backup", "--json"]).await;
    assert_eq!(cluster.cli_ok(&["snapshot", "inspect", "backup", "--json"]).await, saved);
    let saved: Value = serde_json::from_str(&saved).unwrap();
    assert_eq!([&saved["Instances"], &saved["Nodes"], &saved["Identities"]], [501, 1, 1]);
    assert_eq!(
        cluster.dir().join("backup").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    client.delete_node(&node.id).await.unwrap();
    client.put_namespace(NamespaceSpec::new("later")).await.unwrap();
    uid(&client, "after").await;
    let index = client.register(rows("web", 1)).await.unwrap().index;
    let paths = [
        "service/web",
        "service/s0",
        "service/none",
        "services",
        "identity/after",
        "identity/none",
        "pools",
        "nodes",
        "namespaces",
    ];
    let watchers =
        paths.map(|path| cluster[follower].get(&format!("/v1/{path}?index={index}")).send());
    let restore = ["snapshot", "restore", "backup", "--addr", &cluster[follower].rpc];
    let (woken, printed) =
        tokio::join!(futures::future::join_all(watchers), cluster.cli_ok(&restore));
    assert_eq!((&*printed, woken[0].text()), ("restored\n", "[]"));
    assert!(woken.iter().all(|reply| reply.index() > index && reply.index() == woken[0].index()));

    cluster.servers.iter_mut().for_each(|server| server.kill());
    cluster.start_all().await;
    assert_eq!(uid(&client, "next").await, 50_002);
    assert_eq!(client.read(query::Namespaces::all()).await.unwrap().value.len(), 1);
    assert_eq!(client.read(query::Service::named("s4")).await.unwrap().value.instances.len(), 100);
    client.with_token(&node.secret).register(owned()).await.unwrap();
}

#[tokio::test]
async fn a_damaged_backup_is_refused_and_changes_nothing() {
    let cluster = steady(1).await;
    cluster.client().register(heavy_rows("web")).await.unwrap();
    let sound = cluster[0].get("/v1/operator/snapshot").send().await.body.to_vec();
    let index = cluster.client().deregister("", "web-0").await.unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() - 20] ^= 1;
    for damaged in [flipped, sound[..sound.len() - 8].to_vec(), b"{}".to_vec(), Vec::new()] {
        std::fs::write(cluster.dir().join("damaged"), &damaged).unwrap();
        for verb in ["inspect", "restore"] {
            let output = cluster.cli(&["snapshot", verb, "damaged"]).await;
            assert_eq!(output.status.code(), Some(2), "{output:?}");
            assert!(
                String::from_utf8_lossy(&output.stderr).contains("the backup is damaged"),
                "{output:?}"
            );
        }
        cluster[0]
            .put("/v1/operator/snapshot")
            .body(damaged)
            .send()
            .await
            .assert_error(400, "invalid", "damaged");
    }
    assert_eq!(cluster.client().status().await.unwrap().index, index);
}

#[tokio::test]
async fn a_replacement_cluster_waits_for_its_restore_and_then_for_the_operator() {
    let old = steady(1).await;
    uid(&old.client(), "saved").await;
    old.client().register(rows("web", 1)).await.unwrap();
    let backup = old[0].get("/v1/operator/snapshot").send().await.body;
    uid(&old.client(), "forgotten").await;
    let seen = old.client().register(rows("web", 9)).await.unwrap().index;

    let mut new = cluster(1).plan();
    new[0].flags.push("--await-restore".into());
    new.start_all().await;
    // The cluster remembers, whatever its servers' flags later say.
    new[0].kill();
    new[0].flags.pop();
    new.start_all().await;
    let server = &new[0];
    server.put("/v1/identity/early").send().await.assert_error(
        503,
        "not_applied",
        "--await-restore",
    );

    let restore = server.put("/v1/operator/snapshot").body(backup);
    let (watcher, restored) = tokio::join!(
        server.get(&format!("/v1/service/web?index={seen}")).send(),
        restore.clone().send()
    );
    assert_eq!(restored.json(), json!({"Index": watcher.index(), "FencedPools": ["default"]}));
    server.put("/v1/identity/new").send().await.assert_error(
        409,
        "pool_fenced",
        "muster pool resume",
    );
    assert_eq!(uid(&server.client(), "saved").await, 50_000);

    let import = |query: &str, lines: &'static str| {
        server.put(&format!("/v1/identities/import{query}")).body(lines).send()
    };
    let host = "root:x:0:0:::\nmesh-forgotten:x:50001:50001:::\n";
    import("", "mesh-other:x:50000:50000:::").await.assert_error(409, "conflict", "line:1");
    assert_eq!(import("?dry_run", host).await.json()["SafeNext"], json!({"default": 50_002}));
    assert_eq!(import("", host).await.json()["Applied"], true);
    server.put("/v1/pool/default/resume").json(json!({"Next": 50_010})).send().await.json();
    assert_eq!(uid(&server.client(), "new").await, 50_010);
    let adopt = |force| {
        server.put("/v1/identity/found").json(json!({"UID": 50_005, "Force": force})).send()
    };
    adopt(false).await.assert_error(409, "conflict", "Force");
    adopt(true).await.json();

    restore.send().await.json();
    let expected = [("saved", 50_000), ("forgotten", 50_001), ("found", 50_005), ("new", 50_010)];
    assert_eq!(numbers(&server.client()).await, expected.map(|(name, uid)| (name.to_owned(), uid)));
}
