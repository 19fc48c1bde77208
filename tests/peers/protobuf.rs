//! No change to a `.proto` file breaks a release's callers, servers or files.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

fn breaking(tree: &Path, release: &Path) -> Output {
    let mut buf = Command::new("buf");
    buf.args([
        "breaking",
        "--config",
        r#"{"version": "v2", "breaking": {"use": ["PACKAGE"]}}"#,
        "--against",
    ]);
    buf.arg(release.join("protos.binpb")).current_dir(tree).output().unwrap()
}

#[test]
fn buf_finds_no_break_and_would_find_one() {
    let tree = tempfile::TempDir::new().unwrap();
    // Into one directory, since buf would hold each against the whole release.
    let copied = Command::new("cp")
        .arg("-R")
        .args(["proto", "fsm", "raft", "server"].map(|member| format!("{member}/proto/.")))
        .arg(tree.path())
        .current_dir(CHECKOUT)
        .status();
    assert!(copied.unwrap().success());
    let assert_no_break = |release: &Path| {
        let output = breaking(tree.path(), release);
        assert!(output.status.success(), "{output:?}");
    };
    let releases = Path::new(CHECKOUT).join("tests/fixtures/releases");
    let first = releases.join("0.1.0");
    for release in fs::read_dir(&releases).unwrap().map(|entry| entry.unwrap().path()) {
        if release != first {
            assert_no_break(&release);
        }
    }
    // Private names are on no wire and no disk, but buf would take one that is new since 0.1.0 for a break.
    for line in include_str!("../fixtures/renamed-protos.txt").lines() {
        let (old, new) = line.split_once(' ').unwrap();
        let script = format!(r"sed -i 's/\b{new}\b/{old}/g' *.proto");
        let renamed = Command::new("sh").args(["-c", &script]).current_dir(tree.path()).status();
        assert!(renamed.unwrap().success());
    }
    assert_no_break(&first);

    let file = tree.path().join("snapshot.proto");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace(" hold = 20;", " hold = 999;"))
        .unwrap();
    let output = breaking(tree.path(), &first);
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stdout).contains("\"hold\""),
        "{output:?}"
    );
}
