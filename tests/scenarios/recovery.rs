//! The runbook for a lost majority, run as it is written.

use std::path::Path;
use std::process::Command;

use muster_harness::Cluster;

use crate::{cluster, numbers, rows, runbook, uid};

fn shell(script: &str, cluster: &Cluster, work_dir: &Path) -> Command {
    let mut command = runbook::shell(script, work_dir);
    command.env("MUSTER_ADDR", &cluster[0].rpc);
    command
}

#[tokio::test]
async fn the_runbook_recovers_a_survivor_whose_tail_the_cluster_contradicted() {
    let mut old = cluster(3).relayed().flag("--election-timeout", "2s").start().await;
    let survivor = old.leader().await;
    let others = [(survivor + 1) % 3, (survivor + 2) % 3];
    old[survivor].client().register(rows("web", 2)).await.unwrap();
    assert_eq!(uid(&old[survivor].client(), "web").await, 50_000);
    let locked = old.cli(&["snapshot", "recover", "x", "--data-dir", &old[survivor].name]).await;
    assert!(
        String::from_utf8_lossy(&locked.stderr).contains("in use by another process"),
        "{locked:?}"
    );

    // The survivor logs 50001 for one name, and the majority then gives it to another.
    old.network.partition(&[survivor], &others);
    assert_eq!(old[survivor].put("/v1/identity/ghost").send().await.status, 504);
    assert_eq!(uid(&old[others[0]].client(), "db").await, 50_001);
    old.servers.iter_mut().for_each(|server| server.kill());
    let work_dir = old.dir();
    std::fs::create_dir(work_dir.join("hosts")).unwrap();
    std::fs::write(
        work_dir.join("hosts/a.passwd"),
        "root:x:0:0:root:/root:/bin/sh\nmesh-db:x:50001:50001::/:/bin/false\n",
    )
    .unwrap();

    let mut new = cluster(3).plan();
    let [recover, start, restore, check, import, resume] =
        runbook::blocks(include_str!("../../docs/recovery.md"), "A lost majority")[..]
    else {
        panic!("the runbook has changed")
    };
    let run = |script, new: &Cluster, variable: (&str, &str)| {
        let output = shell(script, new, work_dir).env(variable.0, variable.1).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let report = run(recover, &new, ("OLD_DATA_DIR", &old[survivor].name));
    assert!(report.contains("Unconfirmed") && report.contains("ghost  default  50001"), "{report}");

    for at in 0..3 {
        // The harness adds the word `server` and the usual flags, which the runbook calls "$@".
        let script = format!("shift; exec {}", start.trim());
        let mut command = shell(&script, &new, work_dir);
        command.arg("sh");
        new[at].start_with(command);
    }
    new.healthy().await;
    let none = ("UNUSED", "");
    assert!(run(restore, &new, none).contains("fenced pools: default"));
    let proposal = run(check, &new, none);
    assert!(proposal.contains("muster pool resume default --next 50002"), "{proposal}");
    run(import, &new, none);
    run(resume, &new, ("NEXT", "50002"));

    assert_eq!(uid(&new.client(), "ghost").await, 50_002);
    let expected = [("web", 50_000), ("db", 50_001), ("ghost", 50_002)]
        .map(|(name, uid)| (name.to_owned(), uid));
    assert_eq!(numbers(&new.client()).await, expected);
    assert_eq!(new[1].get("/v1/service/web").settle().await.json().as_array().unwrap().len(), 2);
}
