//! Three servers in the test's own process, each on a platform of its own, as a simulator runs them.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;
use muster_client::Client;
use muster_harness::{Ports, Request, eventually};
use muster_platform::Clock;
use muster_server::{Config, Environment};
use tempfile::TempDir;

use crate::one_row;

/// A clock that stands still at this many seconds.
struct Stopped(u64);

impl Clock for Stopped {
    fn unix_time(&self) -> Duration {
        Duration::from_secs(self.0)
    }
}

fn config(dir: &TempDir, at: usize, http: &[String], rpc: &[String]) -> Config {
    Config {
        name: format!("s{at}"),
        data_dir: dir.path().join(at.to_string()),
        http_addr: http[at].clone(),
        rpc_addr: rpc[at].clone(),
        dns_addr: None,
        consul_addr: None,
        dns: Default::default(),
        advertise_addr: None,
        bootstrap_expect: Some(3),
        join: rpc.to_vec(),
        await_restore: false,
        region: "global".into(),
        datacenter: "dc1".into(),
        version: env!("CARGO_PKG_VERSION").parse().unwrap(),
        election_timeout: Duration::from_secs(3),
        heartbeat_ttl: Duration::from_secs(3600),
        hold_mass_expiry_for: Duration::ZERO,
        forget_nodes_after: Duration::from_secs(3600),
        snapshot_after_bytes: 1 << 20,
        check_state_every: Duration::from_secs(60),
        remove_dead_servers_after: None,
        backups: None,
        tls: None,
        tls_verify_client: false,
        acl: false,
        dns_token_file: None,
        insecure: false,
        primary_region: None,
        region_addrs: BTreeMap::new(),
        replication_token_file: None,
        deny_after: None,
    }
}

async fn metric(address: &str, series: &str) -> Option<f64> {
    let reply = Request::new(address, "GET", "/v1/metrics").send().await;
    reply.text().lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
}

#[tokio::test(flavor = "multi_thread")]
async fn servers_that_share_a_process_have_their_own_metrics_and_clocks() {
    let dir = TempDir::new().unwrap();
    let mut ports = Ports::claim();
    let http = [(); 3].map(|()| ports.take());
    let rpc = [(); 3].map(|()| ports.take());
    let servers = (0..3).map(|at| {
        let mut environment = Environment::system();
        environment.platform.clock = Arc::new(Stopped(1000 + at as u64));
        let config = config(&dir, at, &http, &rpc);
        Box::pin(muster_server::run(
            config,
            environment,
            || (),
            async || pending().await,
            pending(),
        ))
    });

    let scenario = async {
        for address in &rpc {
            let client = Client::new([address]).unwrap();
            eventually("a healthy server", async || client.check_health().await).await;
        }
        // Each server takes one more write than the one before it, and sends one backup.
        for (at, address) in http.iter().enumerate() {
            for port in 0..=at as u16 {
                let write =
                    Request::new(address, "PUT", "/v1/services").json(one_row("web", "w", port));
                assert_eq!(write.send().await.status, 200);
            }
            let backup = Request::new(address, "GET", "/v1/operator/snapshot").send().await;
            assert_eq!(backup.status, 200);
        }
        for (at, address) in http.iter().enumerate() {
            let writes = r#"muster_requests_total{operation="RegisterInstances",outcome="ok"}"#;
            assert_eq!(metric(address, writes).await, Some(at as f64 + 1.0));
            let saved_at = metric(address, "muster_last_backup_timestamp_seconds").await;
            assert_eq!(saved_at, Some(1000.0 + at as f64));
        }
    };
    tokio::select! {
        (ended, ..) = select_all(servers) => panic!("a server has ended: {ended:?}"),
        () = scenario => {}
    }
}
