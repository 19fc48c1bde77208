//! `muster dev`

use std::net::TcpStream;
use std::path::Path;
use std::process::Stdio;

use muster_harness::{Ports, Signal, eventually, require, signal};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::MUSTER;

struct Dev {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    welcome: Vec<String>,
    ports: Ports,
}

impl Dev {
    async fn start(args: &[&str]) -> Self {
        let ports = Ports::claim();
        let mut command = Command::new(MUSTER);
        command.args(["dev", "--port", &ports.first.to_string()]).args(args);
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let (mut output, mut welcome) =
            (BufReader::new(process.stdout.take().unwrap()).lines(), Vec::new());
        while !welcome.last().is_some_and(|line: &String| line.starts_with("Ctrl-C")) {
            welcome.push(output.next_line().await.unwrap().expect("it ended before it was ready"));
        }
        Self { process, output, welcome, ports }
    }

    fn open_ports(&self) -> usize {
        (0..3)
            .filter(|at| TcpStream::connect(("127.0.0.1", self.ports.first + at * 10)).is_ok())
            .count()
    }
}

#[tokio::test]
async fn the_printed_commands_work_as_typed_and_a_signal_leaves_nothing() {
    let mut dev = Dev::start(&[]).await;
    // The tests may not count on curl or dig.
    let commands = dev.welcome.iter().filter(|line| {
        line.starts_with("  ") && !line.contains("curl") && !line.contains("  dig ")
    });
    let script = commands.cloned().collect::<Vec<_>>().join("\n");
    let ran = Command::new("sh").args(["-ec", &script]).output().await.unwrap();
    let printed = String::from_utf8_lossy(&ran.stdout);
    assert!(
        ran.status.success()
            && printed.contains("50001  mesh-db")
            && printed.contains("unreachable"),
        "{ran:?}"
    );
    assert!(dev.output.next_line().await.unwrap().unwrap().ends_with("the cluster carries on."));
    assert_eq!(dev.open_ports(), 2);

    let clash = Command::new(MUSTER)
        .args(["dev", "--port", &dev.ports.first.to_string()])
        .output()
        .await
        .unwrap();
    assert!(String::from_utf8_lossy(&clash.stderr).contains("pass --port"), "{clash:?}");

    signal(dev.process.id().unwrap(), Signal::INT);
    assert!(dev.process.wait().await.unwrap().success());
    assert_eq!(dev.open_ports(), 0);
    assert!(!Path::new(dev.welcome[0].rsplit(' ').next().unwrap()).exists());
}

#[tokio::test]
async fn its_servers_end_even_if_it_is_killed_and_a_data_directory_lasts() {
    let dir = tempfile::TempDir::new().unwrap();
    // The second run has other ports, so every server has moved.
    for (name, number, ending) in [("web", 50_000, Signal::KILL), ("db", 50_001, Signal::TERM)] {
        let mut dev = Dev::start(&["--data-dir", dir.path().to_str().unwrap()]).await;
        let client =
            muster_client::Client::new([format!("127.0.0.1:{}", dev.ports.first + 1)]).unwrap();
        assert_eq!(crate::uid(&client, name).await, number);
        signal(dev.process.id().unwrap(), ending);
        dev.process.wait().await.unwrap();
        let is_unlocked = |at| {
            std::fs::File::open(dir.path().join(format!("server-{at}/lock")))
                .unwrap()
                .try_lock()
                .is_ok()
        };
        eventually("its servers end", async || require((1..=3).all(is_unlocked), |&ended| ended))
            .await;
        assert_eq!(dev.open_ports(), 0);
    }
}
