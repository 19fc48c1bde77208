//! From a manifest to accounts, owners and running containers.

use std::fs;
use std::os::unix::fs::MetadataExt;

use muster_client::ModuleSpec;
use muster_client::PoolSpec;
use muster_harness::{Builder, eventually, require};
use serde_json::json;

use crate::MUSTER;
use crate::image::Image;
use crate::machine::Machine;

#[tokio::test]
async fn containers_on_two_hosts_write_as_their_module_and_only_where_they_may() {
    let (image, cluster) = (Image::build(), Builder::new(MUSTER, 1).start().await);
    let client = cluster.client();
    client.ensure_identity("earlier").await.unwrap();
    let work = "touch /taken/$0 /asked/$0 /read/$0; printf %s \"$TEXT\" > /config/$0.draft; mv /config/$0.draft /config/$0; sleep 120";
    let drop_root = "echo me:x:$PUID:$PGID::/:/bin/sh > /etc/passwd; exec su me -c \"$WORK\" told";
    let text = "$HOME ${x} no: 22:22 \"é\u{85}\u{1f600}\n";
    let volumes = [
        "${dir:config}:/config",
        "${access:taken}:/taken",
        "${access:asked}:/asked",
        "${access:read}:/read",
        "cache:/cache",
    ];
    let manifest = json!({
        "accesses": [{"id": "taken", "mode": "read-write"}, {"id": "asked", "mode": "read-write"}, {"id": "read"}],
        "resources": [
            {"id": "config", "type": "directory"},
            {"id": "run", "type": "container", "image": image.0, "identity": {"user": "run"},
             "command": ["sh", "-c", work, "run"], "env": {"TEXT": text}, "volumes": volumes},
            {"id": "told", "type": "container", "image": image.0, "identity": {"user": "env:PUID", "group": "env:PGID"},
             "command": ["sh", "-c", drop_root], "env": {"TEXT": text, "WORK": work}, "volumes": volumes},
        ],
    });
    client.put_module(ModuleSpec::new("films", manifest.to_string())).await.unwrap();

    let mut machines = ["a", "b"].map(|name| Machine::new(&cluster, name));
    for machine in &mut machines {
        machine.shell("mkdir taken; mkdir -m 777 asked read");
        let compose = format!("docker-compose --project-name {}-{}", image.0, machine.host.name);
        machine
            .start(
                &cluster,
                "",
                &format!("on_change = '{compose} up -d'\non_remove = '{compose} down --volumes'"),
            )
            .await;
        client.take_folder(&machine.id().await, &machine.path("taken")).await.unwrap();
        let at = |name| json!({"path": machine.path(name)});
        let accesses = json!({"taken": at("taken"), "asked": at("asked"), "read": at("read")});
        machine
            .assign(
                "films",
                json!({"places": {"config": at("films/config")}, "accesses": accesses}),
            )
            .await;
    }
    for machine in &machines {
        machine.applied().await;
        assert_eq!(
            machine.accounts("passwd"),
            ["mesh-films:x:50001:50001::/nonexistent:/usr/sbin/nologin"]
        );
        assert_eq!(
            (machine.accounts("group"), machine.accounts("subuid")),
            (vec!["mesh-films:x:50001:".into()], vec![])
        );
        for name in ["run", "told"] {
            let path = machine.path(&format!("films/config/{name}"));
            assert_eq!(eventually(&path, async || fs::read_to_string(&path)).await, text);
            for path in [path, machine.path(&format!("taken/{name}"))] {
                assert_eq!(
                    fs::metadata(path).map(|file| (file.uid(), file.gid())).unwrap(),
                    (50001, 50001)
                );
            }
        }
        assert_eq!(
            machine.shell("find asked read -mindepth 1; getfacl --skip-base asked read"),
            ""
        );
    }

    client.unassign_module(&machines[0].id().await, "films").await.unwrap();
    machines[0].applied().await;
    assert_eq!((image.containers().len(), machines[0].project("films").exists()), (2, false));
    assert_eq!(
        machines[0].shell("ls films/config taken; getfacl --skip-base taken"),
        "films/config:\nrun\ntold\n\ntaken:\nrun\ntold"
    );
}

#[tokio::test]
async fn a_pool_whose_numbers_the_host_lends_out_is_a_problem_where_it_is_used() {
    let cluster = Builder::new(MUSTER, 1).start().await;
    let client = cluster.client();
    let mut machine = Machine::new(&cluster, "a");
    fs::write(machine.etc.join("subuid"), "ann:100000:65536\n").unwrap();
    fs::write(machine.etc.join("subgid"), "").unwrap();
    client.put_pool(PoolSpec::new("lent").range(100_000..=109_999)).await.unwrap();
    client.put_pool(PoolSpec::new("dynamic").range(62_000..=62_999)).await.unwrap();
    machine.start(&cluster, "accounts = ['lent']", "").await;
    let report = machine.report().await;
    assert!(report.problems.len() == 1 && report.problems[0].contains("subuid gives to \"ann\""));
    assert!(report.warnings.iter().any(|line| line.contains("systemd")), "{report:?}");
}

#[tokio::test]
async fn a_clash_is_reported_and_holds_up_only_its_own_module() {
    let cluster = Builder::new(MUSTER, 1).start().await;
    let (client, mut machine) = (cluster.client(), Machine::new(&cluster, "a"));
    machine.add_line("passwd", "ann:x:50000:100::/:/bin/sh\nmesh-name:x:777:777::/:/bin/sh");
    machine.add_line("group", "staff2:x:50002:");
    let manifest = json!({"resources": [{"id": "d", "type": "directory"},
        {"id": "c", "type": "container", "image": "i", "identity": {"user": "run"}, "volumes": ["${dir:d}:/d"]}]});
    machine.start(&cluster, "accounts = ['wide']", "").await;
    for name in ["uid", "name", "gid", "fine"] {
        client.put_module(ModuleSpec::new(name, manifest.to_string())).await.unwrap();
        machine.assign(name, json!({"places": {"d": {"path": machine.path(name)}}})).await;
    }
    client.put_pool(PoolSpec::new("wide").range(70_000..=70_009)).await.unwrap();
    client.ensure_identity(muster_client::Claim::new("pooled").pool("wide")).await.unwrap();
    let report = eventually("only the clashes", async || {
        require(machine.report().await, |report| {
            report.problems.len() == 3 && machine.accounts("passwd").len() == 3
        })
    })
    .await;
    let causes = [
        "group \"staff2\" has that number",
        "user of that name is 777:777",
        "user \"ann\" has that number",
    ];
    assert!(
        report.problems.iter().zip(causes).all(|(problem, cause)| problem.contains(cause)),
        "{report:?}"
    );
    assert!(
        report.warnings[1].starts_with("UID_MAX is 60000, which reaches into pool \"default\""),
        "{report:?}"
    );
    assert_eq!(machine.accounts("group"), ["mesh-fine:x:50003:", "mesh-pooled:x:70000:"]);
    assert_eq!(machine.accounts("passwd")[0], "mesh-name:x:777:777::/:/bin/sh");
    assert_eq!(
        machine.shell("stat -c '%n %u:%g %a' *; ls ../data/compose"),
        "fine 50003:50003 750\nfine"
    );
}

#[tokio::test]
async fn a_directory_is_handed_over_whole_and_the_command_runs_until_it_has_succeeded() {
    let cluster = Builder::new(MUSTER, 1).start().await;
    let (client, mut machine) = (cluster.client(), Machine::new(&cluster, "a"));
    machine.shell("mkdir -p d/sub d/inner outside; touch d/sub/old outside/file; ln outside/file d/hard; ln -s ../outside d/soft");
    let manifest = |volume: &str| {
        let resources = json!([
            {"id": "d", "type": "directory", "path": machine.path("d")},
            {"id": "inner", "type": "directory", "path": machine.path("d/inner")},
            {"id": "c", "type": "container", "image": "i", "identity": {"user": "run"}, "volumes": [volume]}]);
        json!({"resources": resources}).to_string()
    };
    let (sound, linked) = (manifest("${dir:d}/new/deep:/d"), manifest("${dir:d}/soft:/d"));
    let command =
        format!("on_change = 'cd {}; echo $MUSTER_MODULE >> runs; cat allowed'", machine.path(""));
    client.put_module(ModuleSpec::new("m", &sound)).await.unwrap();
    machine.start(&cluster, "", &command).await;
    client.take_folder(&machine.id().await, &machine.path("d")).await.unwrap();
    machine.assign("m", json!({})).await;
    let problem = machine.report().await.problems.remove(0);
    assert!(problem.contains("cannot run on_change for module \"m\": \""), "{problem}");
    assert!(problem.contains(" failed: sh ended with exit status: 1: cat: allowed"), "{problem}");
    assert_eq!(
        machine.shell("find . -uid 50000 | sort | xargs"),
        "./d ./d/new ./d/new/deep ./d/sub ./d/sub/old"
    );

    machine.shell("rm runs; touch allowed");
    machine.start(&cluster, "", &command).await;
    machine.agent().says(1, "done: run on_change").await;
    client.put_module(ModuleSpec::new("m", linked)).await.unwrap();
    assert!(machine.report().await.problems[0].contains("soft\" is a symbolic link"));
    client.put_module(ModuleSpec::new("m", &sound)).await.unwrap();
    machine.applied().await;
    assert_eq!(machine.shell("cat runs; stat -c %u outside"), "m\n0");
}
