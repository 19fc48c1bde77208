//! What an agent says of its modules' containers, and what it does to keep them.

use std::process::Command;

use muster_client::ModuleState::*;
use muster_client::{ModuleSpec, query};
use muster_harness::{Builder, Cluster, Host, Program, eventually, require};
use serde_json::{Value, json};

use crate::image::Image;
use crate::machine::Machine;
use crate::{MUSTER, from_conda, release_0_1_0, run};

async fn start(image: &Image, more: &str) -> (Cluster, Machine) {
    let cluster = Builder::new(MUSTER, 1).start().await;
    let mut machine = Machine::new(&cluster, "a");
    let compose = format!("{} -p {}-$MUSTER_MODULE", from_conda("docker-compose"), image.0);
    machine.start(&cluster, "", &format!("{more}\non_change = '{compose} up -d'")).await;
    (cluster, machine)
}

/// Stores a module of `others` and one container, which has a service of the module's name.
async fn put(cluster: &Cluster, image: &Image, name: &str, mut container: Value, others: &[Value]) {
    container["id"] = "c".into();
    container["type"] = "container".into();
    container["image"] = image.0.clone().into();
    container["services"] = json!([{"name": name}]);
    let resources = [others, &[container]].concat();
    let manifest = json!({"resources": resources});
    cluster.client().put_module(ModuleSpec::new(name, manifest.to_string())).await.unwrap();
}

async fn passing_are(cluster: &Cluster, names: &[&str]) {
    eventually(&format!("only {names:?}"), async || {
        let all = cluster.client().read(query::Services::in_namespace("*")).await.unwrap().value;
        require(all, |all| all.iter().map(|service| &service.name).eq(names))
    })
    .await;
}

#[tokio::test]
async fn each_state_is_reported_and_only_a_sound_container_is_routed_to() {
    let image = Image::build();
    let (cluster, machine) = start(&image, "").await;
    let sick = json!({"test": "false", "interval": "200ms", "retries": 1});
    let modules = [
        ("sound", json!({"command": "sleep 999"}), Running, ""),
        (
            "sick",
            json!({"command": "sleep 999", "healthcheck": sick}),
            Unhealthy,
            "its healthcheck",
        ),
        ("looping", json!({"command": "false"}), CrashLooping, "docker logs"),
        ("ended", json!({"command": "false", "restart": "no"}), Stopped, "with code 1"),
        ("greedy", json!({"cap_add": ["NET_ADMIN"]}), HeldUp, "modules.allow"),
        ("waiting", json!({"env_file": machine.path("absent.env")}), HeldUp, "does not exist"),
    ];
    for (name, container, ..) in &modules {
        put(&cluster, &image, name, container.clone(), &[]).await;
        machine.assign(name, json!({})).await;
    }
    for (name, _, state, words) in modules {
        let status = machine.status_is(name, state).await;
        assert!(status.reason.contains(words), "{status:?}");
        assert_eq!(status.revision, u64::from(state != HeldUp));
    }
    passing_are(&cluster, &["sound"]).await;
    let waited = cluster.cli(&["module", "status", "sick", "--wait", "1s"]).await;
    assert_eq!(waited.status.code(), Some(4));

    // While an upgrade is held up, the revision before it runs on.
    put(&cluster, &image, "sound", json!({"devices": ["/dev/zero"]}), &[]).await;
    assert_eq!(machine.status_is("sound", HeldUp).await.revision, 1);
    passing_are(&cluster, &["sound"]).await;
}

#[tokio::test]
async fn a_container_is_brought_back_restarted_and_kept_stopped() {
    let image = Image::build();
    let (cluster, machine) = start(&image, "").await;
    machine.shell("echo WORD=first > words.env; mkdir out");
    let container = json!({"env_file": machine.path("words.env"), "volumes": [machine.path("out:/out")],
        "command": ["sh", "-c", "echo $WORD >> /out/starts; sleep 999"]});
    put(&cluster, &image, "m", container, &[]).await;
    let has_started = async |words: &str| {
        cluster.cli_ok(&["module", "status", "--wait", "60s"]).await;
        eventually(words, async || {
            require(machine.shell("xargs < out/starts"), |all| all == words)
        })
        .await;
    };
    machine.assign("m", json!({})).await;
    has_started("first").await;
    run(Command::new("docker").args(["rm", "--force"]).args(image.containers()));
    has_started("first first").await;

    machine.shell("echo WORD=second > words.env");
    cluster.cli_ok(&["module", "restart", "m"]).await;
    has_started("first first second").await;
    machine.assign("m", json!({"stopped": true})).await;
    machine.status_is("m", Stopped).await;
    assert_eq!(machine.shell(&format!("docker ps -q --filter ancestor={}", image.0)), "");
    passing_are(&cluster, &[]).await;
    machine.assign("m", json!({})).await;
    has_started("first first second second").await;
    passing_are(&cluster, &["m"]).await;
}

#[tokio::test]
async fn an_account_of_the_host_runs_a_module_only_if_allowed_and_no_owner_changes() {
    let image = Image::build();
    let (cluster, machine) = start(&image, "run_as = ['1000:100']").await;
    machine.shell("mkdir -m 777 old; touch old/file; chown -R 1001:100 old");
    let directory =
        |name: &str| json!({"id": name, "type": "directory", "path": machine.path(name)});
    let container = json!({"identity": {"user": "run"}, "volumes": ["${dir:old}:/old", "${dir:new}:/new"],
        "command": ["sh", "-c", "touch /old/mine /new/mine; sleep 999"]});
    put(&cluster, &image, "m", container, &[directory("old"), directory("new")]).await;
    machine.assign("m", json!({"run_as": "1001:100"})).await;
    assert!(machine.status_is("m", HeldUp).await.reason.contains("modules.run_as"));
    machine.assign("m", json!({"run_as": "1000:100"})).await;
    machine.status_is("m", Running).await;
    let owners = || machine.shell("stat -c %u old old/file old/mine new new/mine | xargs");
    assert_eq!(owners(), "1001 1001 1000 1000 1000");
    assert!(machine.accounts("passwd").is_empty());

    let client = cluster.client();
    client.decline_folder(&machine.id().await, &machine.path("old")).await.unwrap();
    machine.applied().await;
    let write = format!("docker exec {} touch /old/more || echo refused", image.containers()[0]);
    assert_eq!(machine.shell(&write), "refused");

    machine.assign("m", json!({})).await;
    assert!(machine.status_is("m", HeldUp).await.reason.contains("is taken"));
    cluster.client().take_folder(&machine.id().await, &machine.path("old")).await.unwrap();
    machine.status_is("m", Running).await;
    assert_eq!(owners(), "50000 50000 50000 50000 50000");
}

#[tokio::test]
async fn a_volume_that_was_there_before_changes_hands_only_once_it_is_taken() {
    let image = Image::build();
    let (cluster, machine) = start(&image, "").await;
    let volume = format!("{}-m_data", image.0);
    let path = machine.shell(&format!(
        "docker run --rm -v {volume}:/data {} true; docker volume inspect -f '{{{{.Mountpoint}}}}' {volume}",
        image.0
    ));
    let container =
        json!({"identity": {"user": "run"}, "volumes": ["data:/data"], "command": "sleep 999"});
    put(&cluster, &image, "m", container, &[]).await;
    machine.assign("m", json!({})).await;
    let asked = machine.applied().await.asked_folders.into_keys().next().unwrap();
    let owner = || machine.shell(&format!("stat -c %u {path}/seed"));
    assert_eq!(owner(), "0");
    cluster.client().take_folder(&machine.id().await, &asked).await.unwrap();
    machine.applied().await;
    assert_eq!(owner(), "50000");

    // Nor is it taken back from another owner, once the operator has withdrawn the yes.
    cluster.client().decline_folder(&machine.id().await, &asked).await.unwrap();
    machine.applied().await;
    machine.shell(&format!("chown -R 33 {path}"));
    cluster.cli_ok(&["module", "restart", "m"]).await;
    machine.applied().await;
    assert_eq!(owner(), "33");
}

#[tokio::test]
async fn an_agent_of_release_0_1_0_keeps_what_it_understands_and_gets_nothing_more() {
    let cluster = Builder::new(MUSTER, 1).start().await;
    let client = cluster.client();
    let host = Host::new(&cluster, "old");
    let today = host.agent_command(&cluster, &["--server", &cluster[0].rpc]);
    let mut released = Command::new(release_0_1_0());
    let _agent = Program::start(released.args(today.get_args()), cluster.dir().join("agent.log"));
    let node =
        async || client.read(query::Nodes::all()).await.unwrap().value.pop().ok_or("no node");
    eventually("the node", node).await;
    let put = async |name: &str, key: &str| {
        let container = json!({"id": "c", "type": "container", "image": "i", key: "a"});
        let manifest = json!({"resources": [container]}).to_string();
        client.put_module(ModuleSpec::new(name, manifest)).await.unwrap();
        cluster.cli_ok(&["module", "assign", name, "old"]).await;
    };
    put("kept", "command").await;
    put("kept", "entrypoint").await;
    put("new", "entrypoint").await;
    let id = node().await.unwrap().id;
    let index = client.read(query::Declaration::of_node(&id)).await.unwrap().index;
    let report = eventually("its plan", async || {
        require(node().await.unwrap().report.unwrap_or_default(), |own| {
            own.declaration_index == index
        })
    })
    .await;
    assert!(
        report.changes.len() == 1 && report.changes[0].contains("kept/compose.yaml"),
        "{report:?}"
    );
    assert_eq!(
        cluster.cli_ok(&["module", "status"]).await.matches("upgrade that agent").count(),
        2
    );
}

#[tokio::test]
async fn a_module_is_starting_while_its_command_runs_and_no_failure_quotes_its_secrets() {
    let image = Image::build();
    let cluster = Builder::new(MUSTER, 1).start().await;
    let mut machine = Machine::new(&cluster, "a");
    machine.shell("echo 'PASSWORD=\"hunter2' > words.env; mkdir d; touch d/file; chown 1000 d");
    let wait =
        format!("cd {}; timeout 60 sh -c 'until test -e go; do sleep 0.1; done'", machine.path(""));
    machine.start(&cluster, "", &format!("on_change = \"{wait}; cat words.env >&2; false\"")).await;
    let directory = json!({"id": "d", "type": "directory", "path": machine.path("d")});
    let container = json!({"identity": {"user": "run"}, "volumes": ["${dir:d}:/d"], "env_file": machine.path("words.env")});
    put(&cluster, &image, "m", container, &[directory]).await;
    machine.assign("m", json!({})).await;
    machine.status_is("m", HeldUp).await;
    cluster.client().take_folder(&machine.id().await, &machine.path("d")).await.unwrap();
    machine.status_is("m", Starting).await;
    machine.shell("touch go");
    let said = format!("{:?} {:?}", machine.status_is("m", HeldUp).await, machine.report().await);
    assert!(said.contains("may quote") && !said.contains("hunter2"), "{said}");
    passing_are(&cluster, &[]).await;
}
