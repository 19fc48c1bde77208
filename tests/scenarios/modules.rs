//! Modules through HTTP and the command line, and an agent that only reports.

use std::fs;

use muster_client::{AssignmentSpec, Client, HostReport, ModuleSpec, NodeSpec, NodeStatus, query};
use muster_harness::{Host, eventually, require};
use serde_json::{Value, json};

use crate::{cluster, column, guarded, node_is, steady, token_for};

const FILMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/films.yaml");

fn with_image(image: &str) -> Value {
    json!({"accesses": [{"id": "media", "path": "/media"}], "resources": [
        {"id": "app", "type": "container", "image": image, "identity": {"user": "run"}, "volumes": ["${access:media}:/m"]}]})
}

#[tokio::test]
async fn a_follower_takes_a_manifest_to_a_declaration_and_wakes_its_watcher() {
    let cluster = steady(3).await;
    let server = &cluster[cluster.follower().await];
    let node = json!({"Name": "n", "ID": "n", "Contract": 5, "ToolRunner": "ops", "Accounts": {"ops": 1000}});
    server.put("/v1/nodes").json(node).send().await.json();
    let stored = server
        .put("/v1/module/films")
        .body(format!("\u{feff}{}", with_image("films:1")))
        .send()
        .await
        .json();
    assert_eq!(json!([stored["Revision"], stored["Warnings"]]), json!([1, []]));
    let refused = server
        .put("/v1/module/films")
        .json(json!({"resources": [{"id": "a"}, {"id": "b"}]}))
        .send()
        .await;
    refused.assert_error(
        400,
        "invalid",
        "resource \"a\", type: is required\nresource \"b\", type: is required",
    );

    let settings = json!({"Settings": {"accesses": {"media": {"path": "/tank"}}}});
    server.put("/v1/node/n/module/films").json(settings).send().await.json();
    server
        .put("/v1/node/n/folder")
        .json(json!({"Path": "/tank", "Taken": true}))
        .send()
        .await
        .json();
    let folders = server.get("/v1/folders").send().await.json();
    assert_eq!(
        folders,
        json!([{"NodeID": "n", "Path": "/tank", "State": "taken", "Modules": ["films"]}])
    );

    let seen = server.get("/v1/node/n/declaration").send().await.index();
    let watcher = tokio::spawn(server.get(&format!("/v1/node/n/declaration?index={seen}")).send());
    server.put("/v1/module/other").json(with_image("other")).send().await.json();
    let revised = server.put("/v1/module/films").json(with_image("films:2")).send().await.json();
    let woken = watcher.await.unwrap();
    assert_eq!(woken.index(), revised["Index"]);
    assert_eq!(woken.json()["resources"][1]["volumes"], json!(["/tank:/m"]));
    assert_eq!(
        server.get("/v1/module/films?revision=1").send().await.json()["Manifest"]["resources"][0]["image"],
        "films:1"
    );

    // A write replaces the whole assignment.
    server.put("/v1/node/n/module/films").send().await.json();
    assert_eq!(
        column(&server.get("/v1/assignments?node=n").send().await.json(), "Settings"),
        [&json!({})]
    );
}

#[tokio::test]
async fn a_declaration_shows_only_the_modules_that_its_reader_may_read() {
    let (_cluster, admin) = guarded(cluster(1)).await;
    admin.register_node(NodeSpec::new("n").id("n").secret("n").contract(5)).await.unwrap();
    for name in ["shop-a", "vault"] {
        admin.put_module(ModuleSpec::new(name, with_image("i").to_string())).await.unwrap();
        admin.assign_module(AssignmentSpec::new("n", name)).await.unwrap();
    }
    let shop =
        token_for(&admin, "shop", "node { policy = read } module_prefix shop- { policy = read }")
            .await;
    for (secret, sees_vault) in [("n", true), (&*shop, false)] {
        let client = admin.with_token(secret);
        let declaration = client.read(query::Declaration::of_node("n")).await.unwrap().value;
        let assignments = client.read(query::Assignments::all().of_node("n")).await.unwrap().value;
        let folders = client.read(query::Folders::all().of_node("n")).await.unwrap().value;
        for shown in
            [format!("{declaration:?}"), format!("{assignments:?}"), format!("{folders:?}")]
        {
            assert_eq!(
                (shown.contains("shop-a"), shown.contains("vault")),
                (true, sees_vault),
                "{shown}"
            );
        }
    }
}

async fn reports(client: &Client, state: &str, words: &str) -> HostReport {
    eventually(words, async || {
        let report = node_is(client, "host", NodeStatus::Ready).await.report.unwrap_or_default();
        require(report, |report| report.state() == state && format!("{report:?}").contains(words))
    })
    .await
}

#[tokio::test]
async fn without_apply_an_agent_reports_its_plan_or_its_refusal_and_changes_nothing() {
    let cluster = steady(1).await;
    let (client, host) = (cluster.client(), Host::new(&cluster, "host"));
    let root = cluster.dir().canonicalize().unwrap().join("root");
    fs::create_dir_all(root.join("media")).unwrap();
    host.configure(&format!(
        "[modules]\nroots = [{root:?}]\non_change = 'touch {}/ran'",
        root.display()
    ));
    let agent = host.start_agent(&cluster, &["--leave-on-stop"]);
    assert_eq!(node_is(&client, "host", NodeStatus::Ready).await.report, None);

    assert_eq!(
        cluster.cli_ok(&["module", "check", FILMS, "--addr", "127.0.0.1:1"]).await,
        "module \"films\" is sound\n"
    );
    cluster.cli_ok(&["module", "apply", FILMS]).await;
    assert!(cluster.cli_ok(&["module", "show", "films"]).await.contains(r#""UMASK": "002""#));
    cluster.cli_ok(&["module", "assign", "films", "host"]).await;
    assert_eq!(
        reports(&client, "failed", "outside the agent's modules.roots").await.changes,
        [""; 0]
    );
    assert!(cluster.cli_ok(&["node", "show", "host"]).await.contains(
        "problem: the declaration is refused: module \"films\" would mount \"/storage/media\""
    ));

    let (shown, media) = (root.display(), root.join("media"));
    fs::write(cluster.dir().join("here.yml"), format!("places:\n  config: {{path: {shown}/config}}\naccesses:\n  media: {{path: {shown}/media}}")).unwrap();
    cluster.cli_ok(&["module", "assign", "films", "host", "--settings", "here.yml"]).await;
    let plan = reports(&client, "pending", "run on_change").await.changes;
    assert_eq!(
        plan[..2],
        [
            "make the account \"mesh-films\" as 50000".into(),
            format!("make the directory \"{shown}/config\" for 50000:50000")
        ]
    );
    assert!(cluster.cli_ok(&["folder", "list"]).await.contains("asked"));
    cluster.cli_ok(&["folder", "take", "host", media.to_str().unwrap()]).await;
    reports(&client, "pending", "50000 write").await;
    assert!(cluster.cli_ok(&["node", "list"]).await.contains("pending"));

    cluster.cli_ok(&["module", "assign", "films", "host", "--revision", "1"]).await;
    agent.stop().await;
    let kept = cluster.cli_ok(&["module", "assignments", "--node", "host"]).await;
    assert!(
        kept.contains("films   host  1") && kept.contains(&format!("{shown}/config")),
        "{kept}"
    );
    assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
    assert!(
        !host.data_dir.join("compose").exists() && !host.data_dir.join("folders.json").exists()
    );
}
