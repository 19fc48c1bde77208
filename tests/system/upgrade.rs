//! The upgrade of `docs/running.md`, from the released binary, under that release's clients.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use muster_client::{NodeStatus, Reason, Registration, query};
use muster_harness::{Builder, Cluster, Host, eventually, require};
use serde_json::Value;
use tokio::process::Command;

use crate::{MUSTER, release_0_1_0};

/// Release 0.1.0's command line and agent, writing without a pause.
struct Writers {
    addresses: String,
    host: Host,
    rounds: Cell<usize>,
    is_done: Cell<bool>,
}

impl Writers {
    async fn cli(&self, args: &[&str]) -> String {
        let mut command = Command::new(release_0_1_0());
        let output = command.args(args).env("MUSTER_ADDR", &self.addresses).output().await.unwrap();
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns the number that each name was given. Any failed request fails the test.
    async fn write(&self) -> BTreeMap<String, u32> {
        let mut numbers = BTreeMap::new();
        while !self.is_done.get() {
            let name = format!("n{}", self.rounds.get());
            let identity = self.cli(&["identity", "ensure", &name, "--json"]).await;
            let uid = serde_json::from_str::<Value>(&identity).unwrap()["UID"].as_u64().unwrap();
            self.cli(&["service", "register", "web", "--id", &name, "--tag", &"x".repeat(2000)])
                .await;
            assert!(self.cli(&["service", "show", "web"]).await.contains(&name));
            numbers.insert(name, uid as u32);
            self.rounds.set(self.rounds.get() + 1);
        }
        numbers
    }

    /// Waits for writes from both: the agent is given a new port to publish.
    async fn progress(&self, cluster: &Cluster, agent: &muster_harness::Program) {
        let before = self.rounds.get();
        eventually("writes", async || require(self.rounds.get(), |&now| now > before + 3)).await;
        let port = 1 + self.rounds.get() as u32;
        self.host.configure(&format!("[[service]]\nname = 'db'\nport = {port}\n"));
        agent.signal(muster_harness::Signal::HUP);
        eventually("the agent's write", async || {
            let page = cluster.client().read(query::Service::named("db")).await.unwrap().value;
            require(page.instances, |all| all.iter().map(|row| row.port).eq([port]))
        })
        .await;
    }
}

async fn restart(cluster: &mut Cluster, at: usize, binary: &Path, compat_version: Option<&str>) {
    cluster[at].stop().await;
    cluster[at].binary = binary.into();
    cluster[at].set_flag("--compat-version", compat_version);
    cluster.start_all().await;
}

fn format(cluster: &Cluster, at: usize) -> String {
    fs::read_to_string(cluster[at].data_dir.join("FORMAT")).unwrap().trim().to_owned()
}

/// Through every server, whichever release it or its leader runs.
async fn assert_new_feature_is_refused(cluster: &Cluster, behind: &str) {
    for (at, server) in cluster.servers.iter().enumerate() {
        let row = Registration::new("new", "new");
        let error = server.client().register_if_index(row, 0).await.unwrap_err();
        assert_eq!(error.reason(), Reason::VersionGate);
        let names = ["version 0.2.0 or later", &format!("{behind} runs 0.1.0"), "uses if_index"];
        assert!(names.iter().all(|name| error.message().contains(name)), "{error}");
        assert_eq!(format(cluster, at), "1");
    }
}

#[tokio::test]
async fn three_servers_upgrade_in_two_rounds_with_a_step_back_and_no_request_fails() {
    let released = release_0_1_0();
    let (old, new) = (released.as_path(), Path::new(MUSTER));
    let builder = Builder::new(old, 3).flag("--snapshot-after-bytes", "16384");
    let mut cluster = builder.start().await;
    let host = Host::new(&cluster, "host");
    host.configure("");
    let agent = host.start_agent(&cluster, &[]);
    let addresses: Vec<&str> = cluster.servers.iter().map(|server| server.rpc.as_str()).collect();
    let writers = Writers {
        addresses: addresses.join(","),
        host,
        rounds: Cell::new(0),
        is_done: Cell::new(false),
    };
    let backup = cluster.dir().join("backup").to_str().unwrap().to_owned();

    let upgrade = async {
        eventually("the agent", async || {
            require(cluster.client().read(query::Nodes::all()).await.unwrap().value.len(), |&n| {
                n == 1
            })
        })
        .await;
        writers.progress(&cluster, &agent).await;
        writers.cli(&["snapshot", "save", &backup]).await;
        let held = Some("0.1.0");
        let first_round = [(0, new, held), (1, new, held), (2, new, held)];
        let step_back = [(1, old, None), (1, new, held)];
        let second_round = [(0, new, None), (1, new, None)];
        for (at, binary, version) in [&first_round[..], &step_back, &second_round].concat() {
            restart(&mut cluster, at, binary, version).await;
            // Each server leads for a while in each of its releases.
            let id = cluster.id_of(at).await;
            cluster.client().transfer_leadership(Some(&id)).await.unwrap();
            writers.progress(&cluster, &agent).await;
            assert_new_feature_is_refused(&cluster, "s2").await;
        }
        cluster[2].set_flag("--check-state-every", Some("100ms"));
        restart(&mut cluster, 2, new, None).await;
        writers.progress(&cluster, &agent).await;
        writers.is_done.set(true);
    };
    let (numbers, ()) = tokio::join!(writers.write(), upgrade);

    cluster.client().register_if_index(Registration::new("new", "new"), 0).await.unwrap();
    for at in 0..3 {
        eventually("format 2", async || require(format(&cluster, at), |text| text == "2")).await;
        let stored = muster_harness::numbers(&cluster[at].client()).await;
        assert_eq!(BTreeMap::from_iter(stored), numbers);
    }
    let node = cluster.client().read(query::Nodes::all()).await.unwrap().value.remove(0);
    assert_eq!(node.status(), NodeStatus::Ready);
    assert_states_are_equal(&cluster).await;
    println!("{} rounds of three requests, and none failed", numbers.len());

    // What the old release saved restores, with either command line.
    writers.cli(&["snapshot", "restore", &backup]).await;
    cluster[0].stop().await;
    cluster[0].binary = old.into();
    cluster[0].start();
    let refusal = cluster[0].failure().await;
    assert!(refusal.contains("has format 2"), "{refusal}");
}

/// Each server has applied a different part of the log with each release.
async fn assert_states_are_equal(cluster: &Cluster) {
    let id = cluster.id_of(2).await;
    cluster.client().transfer_leadership(Some(&id)).await.unwrap();
    eventually("a comparison", async || {
        let metrics = cluster[2].get("/v1/metrics").settle().await;
        let is_equal = |line: &&str| line.contains("comparisons_total{outcome=\"equal\"}");
        let line = metrics.text().lines().find(is_equal).unwrap().to_owned();
        require(line, |line| !line.ends_with(" 0"))
    })
    .await;
    assert!(cluster.running().all(|server| !server.log().contains("compared the states")));
}
