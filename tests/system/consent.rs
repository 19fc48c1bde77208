//! What an agent leaves alone until the operator has said yes.

use std::fs;
use std::process::Command;

use muster_client::{Client, ModuleSpec, query};
use muster_harness::{Builder, Cluster, eventually, require};
use serde_json::{Value, json};

use crate::image::Image;
use crate::machine::Machine;
use crate::{MUSTER, run};

const COMPOSE: &str =
    "on_change = 'docker-compose up -d --remove-orphans'\non_remove = 'docker-compose down'";

async fn put(client: &Client, name: &str, manifest: Value) {
    client.put_module(ModuleSpec::new(name, manifest.to_string())).await.unwrap();
}

/// A module whose identity is to own the directory at `path`.
fn owning(path: &str) -> Value {
    json!({"resources": [
        {"id": "d", "type": "directory", "path": path},
        {"id": "c", "type": "container", "image": "i", "identity": {"user": "run"},
         "volumes": ["${dir:d}:/d"]}]})
}

#[tokio::test]
async fn existing_data_changes_hands_only_once_its_very_path_is_taken() {
    let cluster = Builder::new(MUSTER, 1).start().await;
    let client = cluster.client();
    let mut machine = Machine::new(&cluster, "a");
    machine
        .shell("mkdir -p docs/private empty; touch docs/a docs/private/b; chown -R 1000:100 docs");
    machine.start(&cluster, "", "").await;
    let id = machine.id().await;
    let docs = machine.path("docs");
    for name in ["docs", "empty"] {
        put(&client, name, owning(&machine.path(name))).await;
        machine.assign(name, json!({})).await;
    }
    let handed_over = || machine.shell("find . -uid +40000 | sort | xargs");
    let report = machine.applied().await;
    assert_eq!(report.asked_folders, [(docs.clone(), "docs".into())].into());
    assert!(report.warnings.iter().any(|line| line.contains("belongs to 1000:100")), "{report:?}");
    assert_eq!(handed_over(), "./empty");
    assert_eq!(machine.shell("ls ../data/compose"), "empty");

    client.take_folder(&id, &machine.path("")).await.unwrap();
    machine.applied().await;
    client.decline_folder(&id, &docs).await.unwrap();
    machine.applied().await;
    assert_eq!(handed_over(), "./empty");

    client.decline_folder(&id, &machine.path("docs/private")).await.unwrap();
    client.take_folder(&id, &docs).await.unwrap();
    machine.applied().await;
    assert_eq!(handed_over(), "./docs ./docs/a ./empty");
}

#[tokio::test]
async fn a_directory_that_the_agent_made_follows_its_module_and_no_other() {
    let cluster = Builder::new(MUSTER, 1).start().await;
    let client = cluster.client();
    let mut machine = Machine::new(&cluster, "a");
    machine.start(&cluster, "", "").await;
    let path = machine.path("d");
    put(&client, "first", json!({"resources": [{"id": "d", "type": "directory", "path": path}]}))
        .await;
    machine.assign("first", json!({})).await;
    machine.applied().await;
    machine.shell("touch d/file");
    put(&client, "first", owning(&path)).await;
    machine.applied().await;
    assert_eq!(machine.shell("stat -c %u d/file"), "50000");

    client.unassign_module(&machine.id().await, "first").await.unwrap();
    put(&client, "second", owning(&path)).await;
    machine.assign("second", json!({})).await;
    assert_eq!(machine.applied().await.asked_folders[&path], "second");
    assert_eq!(machine.shell("stat -c %u d/file"), "50000");
}

#[tokio::test]
async fn root_in_a_container_cannot_write_a_declined_folder_and_a_refusal_holds_up_one_module() {
    let image = Image::build();
    let cluster = Builder::new(MUSTER, 1).start().await;
    let client = cluster.client();
    let mut machine = Machine::new(&cluster, "a");
    machine.shell("mkdir -p all/docs; echo UTC > ../zone; ln -s zone ../localtime");
    let localtime = machine.host.data_dir.with_file_name("localtime").display().to_string();
    machine.start(&cluster, "", &format!("read_only_paths = [{localtime:?}]\n{COMPOSE}")).await;
    client.decline_folder(&machine.id().await, &machine.path("all/docs")).await.unwrap();

    let container = |volumes: Value| {
        let work =
            "touch /docs/a /all/docs/b; cp /time /all/draft; mv /all/draft /all/time; sleep 99";
        json!({"resources": [{"id": "c", "type": "container", "image": image.0,
            "command": ["sh", "-c", work], "volumes": volumes}]})
    };
    put(&client, "greedy", container(json!(["/etc:/etc:ro"]))).await;
    machine.assign("greedy", json!({})).await;
    let name = format!("{}-a", image.0);
    let volumes =
        [machine.path("all/docs:/docs"), machine.path("all:/all"), localtime + ":/time:ro"];
    put(&client, &name, container(json!(volumes))).await;
    machine.assign(&name, json!({})).await;
    let problems = machine.report().await.problems;
    assert!(problems.len() == 1 && problems[0].contains("\"greedy\" is refused"), "{problems:?}");
    let time = eventually("the copy", async || fs::read_to_string(machine.path("all/time"))).await;
    assert_eq!((&*time, &*machine.shell("ls all/docs")), ("UTC\n", ""));
}

#[tokio::test]
async fn another_compose_project_with_a_modules_name_is_left_alone() {
    let image = Image::build();
    let cluster = Builder::new(MUSTER, 1).start().await;
    let client = cluster.client();
    let mut machine = Machine::new(&cluster, "a");
    let name = format!("{}-a", image.0);
    let other = json!({"services": {"old": {"image": image.0, "command": ["sleep", "99"]}}});
    fs::create_dir(machine.path(&name)).unwrap();
    fs::write(machine.path(&format!("{name}/compose.yaml")), other.to_string()).unwrap();
    machine.shell(&format!("cd {name}; docker-compose up -d"));
    let others = image.containers();

    machine.start(&cluster, "", COMPOSE).await;
    let id = machine.id().await;
    let manifest = json!({"resources": [
        {"id": "c", "type": "container", "image": image.0, "command": ["sleep", "99"]}]});
    put(&client, &name, manifest).await;
    machine.assign(&name, json!({})).await;
    assert!(machine.report().await.problems[0].contains("another Compose project"));
    client.unassign_module(&id, &name).await.unwrap();
    let report =
        async || client.read(query::Node::with_id(&id)).await.unwrap().value.unwrap().report;
    eventually("no problem", async || {
        require(report().await.unwrap_or_default(), |report| report.problems.is_empty())
    })
    .await;
    assert_eq!(image.containers(), others);

    machine.shell(&format!("cd {name}; docker-compose down"));
    machine.assign(&name, json!({})).await;
    machine.applied().await;
    let own = image.containers();
    assert_eq!(own.len(), 1);

    // After a reinstall, the agent knows its project by the directory.
    machine.kill();
    run(Command::new("rm").arg("-r").arg(machine.project(&name)));
    machine.start(&cluster, "", COMPOSE).await;
    machine.agent().says(1, "done: run on_change").await;
    assert_eq!(image.containers(), own);
}

/// Restarts an agent without its node's file, once its module runs and has rights on a folder.
async fn lose_node(version: &str) -> (Cluster, Machine) {
    let builder = Builder::new(MUSTER, 1).flag("--heartbeat-ttl", "2s");
    let cluster = builder.flag("--compat-version", version).start().await;
    let client = cluster.client();
    let mut machine = Machine::new(&cluster, "a");
    machine.shell("mkdir media");
    let commands = format!("on_remove = 'touch {}'", machine.path("removed"));
    machine.start(&cluster, "", &commands).await;
    let manifest = json!({"accesses": [{"id": "a", "path": machine.path("media")}], "resources": [
        {"id": "c", "type": "container", "image": "i", "identity": {"user": "run"},
         "volumes": ["${access:a}:/a"]}]});
    put(&client, "films", manifest).await;
    let old_id = machine.id().await;
    client.take_folder(&old_id, &machine.path("media")).await.unwrap();
    machine.assign("films", json!({})).await;
    machine.applied().await;

    machine.kill();
    fs::remove_file(machine.host.data_dir.join("node")).unwrap();
    machine.start(&cluster, "", &commands).await;
    eventually("the new node", async || require(machine.id().await, |id| *id != old_id)).await;
    (cluster, machine)
}

fn is_untouched(machine: &Machine) -> bool {
    machine.shell("ls") == "media" && machine.shell("getfacl -n media").contains("user:50000:r-x")
}

#[tokio::test]
async fn an_agent_that_has_lost_its_node_inherits_what_that_had() {
    let (_cluster, machine) = lose_node("0.2.0").await;
    machine.applied().await;
    assert!(is_untouched(&machine) && !machine.host.data_dir.join("node-lost").exists());
}

#[tokio::test]
async fn where_nothing_is_inherited_it_waits_for_the_operator() {
    let (cluster, machine) = lose_node("0.1.0").await;
    let problems = machine.report().await.problems.join("\n");
    assert!(problems.contains("\"films\" is to be assigned again"), "{problems}");
    machine.assign("films", json!({})).await;
    assert!(machine.report().await.problems[0].contains("is to be taken again"));
    assert!(is_untouched(&machine));
    cluster.client().take_folder(&machine.id().await, &machine.path("media")).await.unwrap();
    machine.applied().await;
    assert!(is_untouched(&machine) && !machine.host.data_dir.join("node-lost").exists());
}
