//! Modules through HTTP and the command line, and an agent that only reports.

use std::fs;

use muster_client::{AssignmentSpec, Client, HostReport, ModuleSpec, NodeSpec, NodeStatus, query};
use muster_harness::{Cluster, Host, PATIENCE, eventually, require};
use serde_json::{Value, json};
use tokio::time::timeout;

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
    assert!(
        cluster
            .cli_ok(&["node", "show", "host"])
            .await
            .contains("problem: module \"films\" is refused: it would mount \"/storage/media\"")
    );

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

/// Assigns a module that would take a directory with a file from its owner, and returns that directory.
async fn assign_over_data(cluster: &Cluster, host: &Host) -> String {
    let root = cluster.dir().canonicalize().unwrap().join("root");
    let docs = root.join("docs");
    fs::create_dir_all(&docs).unwrap();
    fs::write(docs.join("letter"), "").unwrap();
    host.configure(&format!("[modules]\nroots = [{root:?}]"));
    let manifest =
        json!({"resources": [{"id": "d", "type": "directory", "path": docs, "owner": "54321"}]});
    cluster.client().put_module(ModuleSpec::new("wiki", manifest.to_string())).await.unwrap();
    node_is(&cluster.client(), "host", NodeStatus::Ready).await;
    cluster.cli_ok(&["module", "assign", "wiki", "host"]).await;
    docs.display().to_string()
}

#[tokio::test]
async fn an_agent_asks_before_it_would_hand_over_existing_data() {
    let cluster = steady(1).await;
    let (client, host) = (cluster.client(), Host::new(&cluster, "host"));
    let _agent = host.start_agent(&cluster, &[]);
    let mut folders = client.watch(query::Folders::all());
    let docs = assign_over_data(&cluster, &host).await;
    let asked = timeout(PATIENCE, async {
        loop {
            if let Some(folder) = folders.next().await.unwrap().value.pop() {
                return folder;
            }
        }
    });
    let asked = asked.await.unwrap();
    assert_eq!((&asked.path, asked.state().name()), (&docs, "asked"));
    assert_eq!(asked.modules, ["wiki"]);
    assert_eq!(reports(&client, "applied", "would change hands").await.changes, [""; 0]);

    cluster.cli_ok(&["folder", "take", "host", &docs]).await;
    assert!(reports(&client, "pending", "hand over").await.asked_folders.is_empty());
    for asked in [json!({"docs": "wiki"}), json!({"/docs/": "wiki"}), json!({"/docs": "Wiki"})] {
        let node = json!({"Name": "n", "Report": {"AskedFolders": asked}});
        let reply = cluster[0].put("/v1/nodes").json(node).send().await;
        reply.assert_error(400, "invalid", "Report.AskedFolders");
    }
}

#[tokio::test]
async fn at_version_0_1_the_question_is_a_warning_and_its_answer_counts() {
    let cluster = cluster(1).flag("--compat-version", "0.1.0").start().await;
    let (client, host) = (cluster.client(), Host::new(&cluster, "host"));
    let _agent = host.start_agent(&cluster, &[]);
    let docs = assign_over_data(&cluster, &host).await;
    assert!(reports(&client, "applied", "would change hands").await.asked_folders.is_empty());
    cluster.cli_ok(&["folder", "take", "host", &docs]).await;
    reports(&client, "pending", "hand over").await;
}

#[tokio::test]
async fn a_node_that_takes_over_a_name_inherits_its_modules_and_answers_from_version_0_2() {
    for (version, inherited) in [("0.1.0", 0), ("0.2.0", 1)] {
        let builder = cluster(1).flag("--compat-version", version).flag("--heartbeat-ttl", "1s");
        let cluster = builder.start().await;
        let client = cluster.client();
        client.register_node(NodeSpec::new("host").id("old").contract(5)).await.unwrap();
        client.put_module(ModuleSpec::new("films", with_image("i").to_string())).await.unwrap();
        client.assign_module(AssignmentSpec::new("old", "films").revision(1)).await.unwrap();
        client.take_folder("old", "/media").await.unwrap();
        node_is(&client, "host", NodeStatus::Down).await;
        client.register_node(NodeSpec::new("host").id("new").contract(5)).await.unwrap();

        let assignments = client.read(query::Assignments::all()).await.unwrap().value;
        let held: Vec<_> = assignments.iter().map(|own| (&*own.node_id, own.revision)).collect();
        assert_eq!(held, vec![("new", 1); inherited]);
        let folders = client.read(query::Folders::all()).await.unwrap().value;
        let taken: Vec<_> = folders.iter().map(|own| (&*own.node_id, own.state().name())).collect();
        assert_eq!(taken, vec![("new", "taken"); inherited]);
        assert_eq!(client.delete_module("films").await.is_err(), inherited > 0);
    }
}
