//! Rights on shared folders, as the kernel enforces them.

use std::os::unix::process::CommandExt;
use std::process::Command;

use muster_client::ModuleSpec;
use muster_harness::{Builder, Cluster, Signal, eventually, require};
use serde_json::json;

use crate::MUSTER;
use crate::machine::Machine;

const TOOLS: u32 = 4000;
const OWNER: u32 = 4001;
const STRANGER: u32 = 4002;

/// Its modules `reader` and `writer` use `media` through their tools.
async fn machine_with(script: &str) -> (Cluster, Machine) {
    let cluster = Builder::new(MUSTER, 1).start().await;
    let mut machine = Machine::new(&cluster, "a");
    machine.add_line("passwd", &format!("tools:x:{TOOLS}:{TOOLS}::/:/bin/sh"));
    machine.shell(script);
    machine.start(&cluster, "", "tool_runner = 'tools'").await;
    for (name, mode) in [("reader", "read"), ("writer", "read-write")] {
        let manifest = json!({"tools": {}, "accesses": [{"id": "a", "path": machine.path("media"), "mode": mode}]});
        cluster.client().put_module(ModuleSpec::new(name, manifest.to_string())).await.unwrap();
        machine.assign(name, json!({})).await;
    }
    machine.applied().await;
    (cluster, machine)
}

fn succeeds(machine: &Machine, uid: u32, script: &str) -> bool {
    let mut command = Command::new("sh");
    command
        .args(["-ec", script])
        .current_dir(machine.path(""))
        .uid(uid)
        .gid(uid)
        .output()
        .unwrap()
        .status
        .success()
}

fn rights(machine: &Machine, uid: u32, path: &str) -> String {
    "rwx"
        .chars()
        .map(
            |right| {
                if succeeds(machine, uid, &format!("test -{right} {path}")) { right } else { '-' }
            },
        )
        .collect()
}

#[tokio::test]
async fn a_taken_folder_gives_the_widest_use_and_widens_nobody_else() {
    let (cluster, machine) = machine_with(&format!(
        "umask 077; mkdir -p media/sub outside; touch media/sub/data media/program outside/file moved; chmod u+x media/program
         chmod 711 outside; ln outside/file media/hard; ln -s ../outside media/soft; chown -R {OWNER} media
         setfacl -m u:{STRANGER}:rwx media; chmod 750 media"
    ))
    .await;
    let (client, id, media) = (cluster.client(), machine.id().await, machine.path("media"));
    let of_tools = || {
        ["media", "media/sub/data", "media/program", "outside/file"]
            .map(|path| rights(&machine, TOOLS, path))
    };
    assert_eq!(of_tools(), ["---"; 4]);

    client.take_folder(&id, &media).await.unwrap();
    assert!(machine.applied().await.warnings.iter().any(|line| line.ends_with("(entries: 1)")));
    assert_eq!(of_tools(), ["rwx", "rw-", "rwx", "---"]);
    assert_eq!(rights(&machine, STRANGER, "media"), "r-x");
    assert!(
        succeeds(&machine, OWNER, "umask 077; touch media/sub/later")
            && succeeds(&machine, TOOLS, "umask 077; touch media/made")
    );
    assert_eq!(
        [rights(&machine, TOOLS, "media/sub/later"), rights(&machine, OWNER, "media/made")],
        ["rw-", "rw-"]
    );

    machine.shell("mv moved media; chmod 700 media/sub");
    machine.agent().signal(Signal::HUP);
    let repaired = async || {
        require(["media/moved", "media/sub"].map(|path| rights(&machine, TOOLS, path)), |seen| {
            *seen == ["rw-", "rwx"]
        })
    };
    eventually("a repair", repaired).await;

    client.unassign_module(&id, "writer").await.unwrap();
    machine.applied().await;
    assert_eq!(of_tools(), ["r-x", "r--", "r-x", "---"]);

    client.decline_folder(&id, &media).await.unwrap();
    machine.applied().await;
    let left = machine.shell("getfacl -R -P --numeric --skip-base media outside | grep -E '^(# file|user:[0-9]|default)' | sort");
    assert_eq!(
        left,
        format!(
            "# file: media\n# file: media/made\n# file: media/sub/later\nuser:{OWNER}:rwx\t#effective:rw-\nuser:{OWNER}:rwx\t#effective:rw-\nuser:{STRANGER}:r-x"
        )
    );
}

#[tokio::test]
async fn the_operators_own_entries_are_as_they_were_once_a_folder_is_given_back() {
    let (cluster, mut machine) = machine_with(&format!(
        "mkdir -p media/theirs media/grouped media/plain; touch media/theirs/without media/plain/with media/plain/without
         setfacl -m u:{TOOLS}:r-x,d:u:{TOOLS}:r-x media/theirs; setfacl -m u:{TOOLS}:r media/plain/with; setfacl -d -m g::r-x media/grouped"
    ))
    .await;
    let (client, id, media) = (cluster.client(), machine.id().await, machine.path("media"));
    let before = machine.shell("find media | sort | xargs getfacl");
    client.take_folder(&id, &media).await.unwrap();
    machine.applied().await;
    assert_eq!(rights(&machine, TOOLS, "media/plain/with"), "rw-");
    machine.shell("touch media/theirs/later");

    machine.start(&cluster, "", "tool_runner = 'tools'").await;
    client.decline_folder(&id, &media).await.unwrap();
    machine.applied().await;
    assert!(
        machine
            .shell("getfacl --numeric media/theirs/later; rm media/theirs/later")
            .contains(&format!("user:{TOOLS}:r-x"))
    );
    assert_eq!(machine.shell("find media | sort | xargs getfacl"), before);
}

#[tokio::test]
async fn a_folder_without_acls_is_reported_as_unsupported() {
    let (cluster, machine) = machine_with("mkdir media").await;
    let mount = [
        "--mount",
        "--target",
        &machine.agent().pid().to_string(),
        "mount",
        "-t",
        "ramfs",
        "none",
        &machine.path("media"),
    ];
    crate::run(Command::new("nsenter").args(mount));
    cluster.client().take_folder(&machine.id().await, &machine.path("media")).await.unwrap();
    assert!(
        machine.report().await.problems[0]
            .ends_with("unsupported: its file system has no POSIX ACLs")
    );
}

#[tokio::test]
async fn a_no_holds_inside_a_taken_folder_for_its_owner_and_under_a_refused_declaration() {
    let deep = "d/".repeat(70);
    let (cluster, machine) = machine_with(&format!(
        "umask 077; mkdir -p media/private media/{deep}; touch media/private/file media/theirs
         chown {TOOLS} media; chown {STRANGER} media/theirs; chmod 711 media/private"
    ))
    .await;
    let (client, id, media) = (cluster.client(), machine.id().await, machine.path("media"));
    let of_tools =
        || ["media/theirs", "media/private/file"].map(|path| rights(&machine, TOOLS, path));
    client.take_folder(&id, &media).await.unwrap();
    machine.applied().await;
    assert_eq!(of_tools(), ["rw-", "rw-"]);
    client.decline_folder(&id, &machine.path("media/private")).await.unwrap();
    machine.applied().await;
    assert_eq!(of_tools(), ["rw-", "---"]);

    let directory = |path: &str| {
        ModuleSpec::new(
            "other",
            json!({"resources": [{"id": "d", "type": "directory", "path": path, "owner": "7"}]})
                .to_string(),
        )
    };
    client.put_module(directory("/nonexistent/outside")).await.unwrap();
    machine.assign("other", json!({})).await;
    client.decline_folder(&id, &media).await.unwrap();
    assert!(machine.report().await.problems[0].starts_with("module \"other\" is refused"));
    assert_eq!(of_tools(), ["---", "---"]);

    client.put_module(directory(&media)).await.unwrap();
    assert!(machine.applied().await.warnings.iter().any(|line| line.ends_with("is taken")));
    assert_eq!(machine.shell("find . -uid 7"), "");
}

#[tokio::test]
async fn two_folders_in_a_taken_one_share_a_file_by_a_hard_link() {
    let cluster = Builder::new(MUSTER, 1).start().await;
    let client = cluster.client();
    let mut machine = Machine::new(&cluster, "a");
    machine.add_line("passwd", &format!("tools:x:{TOOLS}:{TOOLS}::/:/bin/sh"));
    machine.shell(
        "mkdir -p all/in all/out all/private; umask 027; touch all/in/film all/other all/private/diary
         ln all/in/film all/out/film; ln all/private/diary all/out/diary",
    );
    machine.start(&cluster, "", "tool_runner = 'tools'").await;
    let id = machine.id().await;
    client.decline_folder(&id, &machine.path("all/private")).await.unwrap();
    for name in ["all", "all/in", "all/out"] {
        client.take_folder(&id, &machine.path(name)).await.unwrap();
    }
    for name in ["in", "out"] {
        let access = json!({"id": "a", "path": machine.path(&format!("all/{name}"))});
        let manifest = json!({"tools": {}, "accesses": [access]});
        client.put_module(ModuleSpec::new(name, manifest.to_string())).await.unwrap();
        machine.assign(name, json!({})).await;
    }
    machine.applied().await;
    let files = ["all/out/film", "all/out/diary", "all/other"];
    assert_eq!(files.map(|path| rights(&machine, TOOLS, path)), ["r--", "---", "---"]);

    for name in ["in", "out"] {
        client.unassign_module(&id, name).await.unwrap();
    }
    eventually("no entries", async || {
        require(machine.shell("getfacl --recursive --skip-base all"), String::is_empty)
    })
    .await;
}
