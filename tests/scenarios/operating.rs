//! Logs, and the commands that need no cluster.

use std::process::{Command, Output, Stdio};

use muster_harness::eventually;
use serde_json::Value;

use crate::{MUSTER, cluster};

fn muster(args: &[&str]) -> Output {
    Command::new(MUSTER).args(args).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap()
}

#[tokio::test]
async fn a_request_id_follows_a_forwarded_write_through_json_logs() {
    let builder = cluster(3).flag("--log-format", "json").flag("--log", "info,muster_server=debug");
    let cluster = builder.flag("--election-timeout", "3s").start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    cluster[follower].put("/v1/identity/web").header("X-Request-Id", "a\"b").send().await.json();
    for (server, message) in [(follower, "forwarding a write"), (leader, "leading a write")] {
        eventually(message, async || {
            let log = cluster[server].log();
            let mut lines = log.lines().map_while(|line| serde_json::from_str::<Value>(line).ok());
            lines
                .find(|line| line["request_id"] == "a\"b" && line["message"] == message)
                .ok_or(log.clone())
        })
        .await;
    }
}

#[test]
fn a_mistyped_key_or_flag_is_named_with_the_nearest_right_one() {
    let dir = tempfile::TempDir::new().unwrap();
    for (kind, right, wrong) in
        [("server", "data_dir", "datadir"), ("agent", "interval", "intervall")]
    {
        let example = format!("{}/deploy/{kind}.toml", env!("CARGO_MANIFEST_DIR"));
        let checked = muster(&["config", "check", kind, &example]);
        assert!(checked.status.success(), "{checked:?}");
        let mistyped = dir.path().join("mistyped.toml");
        std::fs::write(&mistyped, std::fs::read_to_string(example).unwrap().replace(right, wrong))
            .unwrap();
        let checked = muster(&["config", "check", kind, mistyped.to_str().unwrap()]);
        let said = String::from_utf8_lossy(&checked.stderr);
        assert_eq!(checked.status.code(), Some(2), "{said}");
        let hint = said.split_once("did you mean").map(|(_, hint)| hint);
        assert!(said.contains(wrong) && hint.is_some_and(|hint| hint.contains(right)), "{said}");
    }
    let said = String::from_utf8(muster(&["server", "--data-dri", "x"]).stderr).unwrap();
    assert!(said.contains("'--data-dri'") && said.contains("'--data-dir'"), "{said}");
}

#[test]
fn a_check_says_what_it_has_found_and_which_files_it_has_ignored() {
    let dir = tempfile::TempDir::new().unwrap();
    std::fs::write(dir.path().join("web.json"), "{}").unwrap();
    let check = || {
        let output = muster(&["config", "check", "agent", dir.path().to_str().unwrap()]);
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(check().contains("found 0 services in 0 files") && check().contains("web.json"));
    std::fs::write(dir.path().join("two.toml"), crate::services(&["web", "db"])).unwrap();
    assert!(check().contains("found 2 services in 1 file") && !check().contains("two.toml"));
}

#[tokio::test]
async fn completions_name_the_commands_and_a_closed_pipe_is_no_panic() {
    let script = String::from_utf8(muster(&["completions", "bash"]).stdout).unwrap();
    assert!(script.contains("--bootstrap-expect") && script.contains("initializer"));
    let cluster = cluster(1).start().await;
    for args in [&["completions", "bash"][..], &["status"], &["pool", "list"], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = cluster.command(args).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{args:?}");
    }
}
