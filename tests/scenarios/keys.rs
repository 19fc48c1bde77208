//! Keys and sessions through the client library and the command line.

use std::fs;
use std::time::Duration;

use muster_client::{
    EventFilter, EventKind, KeyOperation, KeyVerb, PolicySpec, Reason, SessionSpec, query,
};
use muster_harness::{Cluster, Regions, eventually, require};
use serde_json::{Value, json};

use crate::{cluster, guarded, steady, token_for};

async fn refusal(cluster: &Cluster, line: &str) -> (i32, String) {
    let output = cluster.cli(&line.split(' ').collect::<Vec<_>>()).await;
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[tokio::test]
async fn the_command_line_does_all_that_the_api_does() {
    let cluster = cluster(1).start().await;
    let run = async |line: &str| cluster.cli_ok(&line.split(' ').collect::<Vec<_>>()).await;
    fs::write(cluster.dir().join("bytes"), b"\0\xff\n").unwrap();
    run("kv put app/a one --flags 7 --cas 0").await;
    run("kv put app/b --file bytes").await;
    assert_eq!(run("kv get app/a").await, "one\n");
    assert_eq!(cluster.cli(&["kv", "get", "app/b", "--raw"]).await.stdout, b"\0\xff\n");
    assert_eq!(
        refusal(&cluster, "kv put app/a two --cas 0").await,
        (4, "error: key \"app/a\" exists\n".into())
    );
    assert_eq!(refusal(&cluster, "kv get app").await.0, 3);

    let id = run("session create nightly --ttl 1h --lock-delay 0s --delete-keys").await;
    let id = id.trim();
    assert!(run(&format!("kv put app/lock --acquire {id}")).await.contains("with fence"));
    assert!(
        run("kv list app/").await.contains(id) && run("session list").await.contains("nightly")
    );
    run(&format!("session renew {id}")).await;
    run(&format!("session destroy {id}")).await;
    assert_eq!(refusal(&cluster, &format!("session renew {id}")).await.0, 3);

    let change = json!([{"KV": {"Verb": "delete", "Key": "app/b"}}, {"KV": {"Verb": "get-tree"}}]);
    fs::write(cluster.dir().join("change.json"), change.to_string()).unwrap();
    let changed: Value = serde_json::from_str(&run("kv txn change.json --json").await).unwrap();
    assert_eq!(crate::column(&changed["Results"], "Value"), ["b25l"]);
    run("kv delete app/ --recurse").await;
    assert_eq!(run("kv export").await, "[]\n");
}

#[tokio::test]
async fn an_import_takes_a_whole_export_or_none_of_it() {
    let cluster = cluster(1).start().await;
    let entry = |at: usize| {
        let value = "AAAA".repeat(if at < 12 { 170_000 } else { at % 3 });
        json!({"flags": at, "key": format!("k/{at:04}"), "value": value})
    };
    let export: Value = (0..3000).map(entry).collect();
    let path = cluster.dir().join("export.json");
    for (last, words) in [
        (json!({"key": "k/0001"}), "[3000].Key: \"k/0001\" occurs twice"),
        (json!({"key": "x", "value": "not base64"}), "[3000].Value: is not base64"),
        (json!({"key": "x", "namespace": "prod"}), "Consul Enterprise"),
    ] {
        fs::write(&path, (0..3000).map(entry).chain([last]).collect::<Value>().to_string())
            .unwrap();
        let (code, message) = refusal(&cluster, "kv import export.json").await;
        assert!(code == 2 && message.contains(words), "{message}");
    }
    assert_eq!(cluster.cli_ok(&["kv", "export"]).await, "[]\n");

    // This is how PowerShell saves it.
    let text = format!("\u{feff}{export:#}").replace('\n', "\r\n");
    fs::write(&path, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    assert_eq!(cluster.cli_ok(&["kv", "import", "export.json"]).await, "imported 3000 keys\n");
    assert!(
        serde_json::from_str::<Value>(&cluster.cli_ok(&["kv", "export"]).await).unwrap() == export
    );
}

#[tokio::test]
async fn renewals_write_nothing_and_a_silent_session_ends() {
    let cluster = steady(3).await;
    let client = cluster.client_from(cluster.follower().await);
    let mut events =
        client.events(EventFilter::in_namespace("").topic("Key:j").topic("Session").after(0));
    let session =
        client.create_session(SessionSpec::new("job").ttl(Duration::from_secs(4))).await.unwrap();
    client
        .transact([KeyOperation::new(KeyVerb::Lock, "job").with_session(&session.id)])
        .await
        .unwrap();
    let leader = &cluster[cluster.leader().await];
    let metrics =
        async || leader.get("/v1/metrics?format=prometheus").send().await.text().to_owned();
    let applied = |text: &str| {
        text.lines().find(|line| line.starts_with("muster_apply_seconds_count")).unwrap().to_owned()
    };
    let before = metrics().await;
    assert!(
        before.contains("muster_rows{table=\"locks\"} 1") && before.contains("muster_key_bytes 3")
    );
    for _ in 0..20 {
        client.renew_session(&session.id).await.unwrap();
        client.transact([KeyOperation::new(KeyVerb::Get, "job")]).await.unwrap();
    }
    assert_eq!(applied(&metrics().await), applied(&before));

    let mut kinds = Vec::new();
    while kinds.len() < 4 {
        kinds.extend(events.next().await.unwrap().events.iter().map(|event| event.kind()));
    }
    use EventKind::*;
    assert_eq!(kinds, [SessionUpdate, KeyUpdate, SessionEnd, KeyUpdate]);
    assert_eq!(client.renew_session(&session.id).await.unwrap_err().reason(), Reason::NotFound);
}

#[tokio::test]
async fn the_closest_rule_decides_and_a_tree_is_deleted_only_by_who_may_delete_all_of_it() {
    let (_cluster, admin) = guarded(cluster(1)).await;
    let rules = r#"key_prefix "app/" { policy = "write" }  key "app/fixed" { policy = "read" }
        key_prefix "app/secret/" { policy = "deny" }"#;
    let client = admin.with_token(&token_for(&admin, "app", rules).await);
    for key in ["app/fixed", "app/own/1", "app/secret/1", "other"] {
        admin.put_key(key, "v").await.unwrap();
    }
    let listed = client.read(query::Keys::starting_with("")).await.unwrap().value;
    let in_tree = client.transact([KeyOperation::new(KeyVerb::GetTree, "")]).await.unwrap().results;
    assert_eq!(listed, in_tree);
    assert_eq!(listed.iter().map(|own| &*own.key).collect::<Vec<_>>(), ["app/fixed", "app/own/1"]);
    let mut events =
        client.events(EventFilter::in_namespace("").topic("Key").after(listed[1].modify_index));
    for prefix in ["", "app/", "app/f", "app/secret", "app/secret/1"] {
        assert_eq!(
            client.delete_keys(prefix).await.unwrap_err().reason(),
            Reason::Denied,
            "{prefix}"
        );
    }
    let both = ["app/own/2", "other"].map(|key| KeyOperation::new(KeyVerb::Set, key));
    assert_eq!(client.transact(both).await.unwrap_err().reason(), Reason::Denied);
    let deleted = client.delete_keys("app/own/").await.unwrap();
    assert_eq!(events.next().await.unwrap().index, deleted);
    let starred =
        admin.put_policy(PolicySpec::new("p", r#"key "app/*" { policy = "deny" }"#)).await;
    assert!(starred.unwrap_err().message().contains("write key_prefix \"app/\""));
}

#[tokio::test]
async fn keys_and_their_rules_wait_for_the_cluster_version() {
    let (_cluster, admin) = guarded(cluster(1).flag("--compat-version", "0.1.0")).await;
    let refusals = [
        admin.put_key("k", "v").await.unwrap_err(),
        admin.create_session(SessionSpec::new("s")).await.unwrap_err(),
        admin.put_policy(PolicySpec::new("p", "key k { policy = read }")).await.unwrap_err(),
    ];
    assert_eq!(refusals.map(|error| error.reason()), [Reason::VersionGate; 3]);
}

#[tokio::test]
async fn keys_stay_in_their_region() {
    let regions = Regions::start(cluster(1), cluster(1)).await;
    let [east, west] = [&regions.primary, &regions.secondary].map(Cluster::client);
    east.put_key("k", "east").await.unwrap();
    west.put_key("k", "west").await.unwrap();
    east.ensure_identity("later").await.unwrap();
    eventually("replication", async || {
        require(west.read(query::Identity::named("later")).await.unwrap().value, Option::is_some)
    })
    .await;
    for (client, value) in [(&east, "east"), (&west, "west"), (&west.with_region("east"), "east")] {
        assert_eq!(client.read(query::Key::named("k")).await.unwrap().value.unwrap().value, value);
    }
}
