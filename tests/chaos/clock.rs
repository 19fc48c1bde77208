//! Moves one server's time of day, without root. A jump of the monotonic clock is what a server
//! sees after SIGSTOP.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use muster_client::{TokenSpec, query};
use muster_harness::{Builder, Cluster, Host, Program, eventually, require};

pub(crate) struct Clocks(Vec<File>);

impl Clocks {
    /// Takes effect when the servers next start.
    pub(crate) fn install(cluster: &mut Cluster) -> Self {
        let library =
            cluster.preloadable(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chaos/clock.c"));
        let dir = cluster.dir().to_owned();
        let files = cluster.servers.iter_mut().map(|server| {
            let path = dir.join(format!("{}.clock", server.name));
            let file = File::create(&path).unwrap();
            file.set_len(8).unwrap();
            server.env = vec![("LD_PRELOAD", library.clone()), ("CLOCK_OFFSET_FILE", path)];
            file
        });
        Self(files.collect())
    }

    pub(crate) fn set(&self, server: usize, offset_seconds: i64) {
        self.0[server].write_all_at(&offset_seconds.to_ne_bytes(), 0).unwrap();
    }
}

#[tokio::test]
async fn a_jump_reaches_the_server_and_expires_no_stored_outcome() {
    let mut cluster = Builder::new(env!("CARGO_BIN_EXE_muster"), 1).plan();
    let clocks = Clocks::install(&mut cluster);
    cluster.start_all().await;
    let year = async || {
        let made = cluster.cli_ok(&["snapshot", "save", "backup", "--json"]).await;
        serde_json::from_str::<serde_json::Value>(&made).unwrap()["Made"].as_str().unwrap()[..4]
            .parse::<u32>()
            .unwrap()
    };
    let (before, client) = (year().await, cluster.client().with_request_id("once"));
    assert!(client.ensure_identity("web").await.unwrap().created);
    clocks.set(0, 800 * 86_400);
    assert!(year().await >= before + 2);
    assert!(client.ensure_identity("web").await.unwrap().created);
}

#[tokio::test]
async fn a_token_is_deleted_only_by_the_clocks_of_a_majority() {
    const DAY: u64 = 86_400;
    let builder = Builder::new(env!("CARGO_BIN_EXE_muster"), 3).switch("--acl");
    let mut cluster = builder.flag("--election-timeout", "3s").plan();
    let clocks = Clocks::install(&mut cluster);
    cluster.start_all().await;
    let admin =
        cluster.client().with_token(&cluster.client().bootstrap(None).await.unwrap().secret);
    for (name, days) in [("brief", 1), ("lasting", 30)] {
        let spec = TokenSpec::management().name(name).ttl(Duration::from_secs(days * DAY));
        admin.create_token(spec).await.unwrap();
    }
    let leader = cluster.leader().await;
    clocks.set(leader, 800 * DAY as i64);
    clocks.set((leader + 1) % 3, 3 * DAY as i64);
    let names = eventually("the brief token deleted", async || {
        let tokens = admin.read(query::Tokens::all()).await.unwrap().value;
        let names: Vec<String> = tokens.into_iter().map(|token| token.name).collect();
        require(names, |names| !names.contains(&"brief".into()))
    });
    assert!(names.await.contains(&"lasting".into()));
}

#[tokio::test]
async fn an_agent_whose_clock_is_behind_its_certificate_waits_for_it() {
    let mut cluster = Builder::new(env!("CARGO_BIN_EXE_muster"), 1).plan();
    cluster.cli_ok(&["tls", "init", "--dir", "."]).await;
    let dir = cluster.dir().to_owned();
    let tls_flags = |role: &str| {
        let files = [("ca", "ca".into()), ("cert", role.into()), ("key", format!("{role}-key"))];
        files.map(|(flag, file): (&str, String)| {
            format!("--tls-{flag}={}/{file}.pem", dir.display())
        })
    };
    // The agent gets the clock that was meant for the server.
    let clocks = Clocks::install(&mut cluster);
    let with_clock = std::mem::take(&mut cluster[0].env);
    clocks.set(0, -86_400);
    cluster[0].flags.extend(tls_flags("server"));
    cluster[0].start();

    let host = Host::new(&cluster, "host");
    let mut command = host.agent_command(&cluster, &[]);
    let agent =
        Program::start(command.args(tls_flags("client")).envs(with_clock), dir.join("agent.log"));
    agent.says(1, "a TLS handshake failed: the certificate is not valid yet").await;
    clocks.set(0, 0);
    agent.says(1, "registered the node").await;
}
