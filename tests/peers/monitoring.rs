//! Prometheus and grpcurl.

use muster_harness::{eventually, require};
use serde_json::json;

use crate::prometheus::Prometheus;
use crate::{cluster, command, words};

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/prometheus/alerts.yml");

#[tokio::test]
async fn prometheus_scrapes_a_cluster() {
    let mut cluster = cluster(3).await;
    cluster[0].put("/v1/identity/web").settle().await.json();
    cluster[0].get("/v1/operator/snapshot").settle().await;
    let targets: Vec<_> = cluster.servers.iter().map(|server| &server.http).collect();
    let config = json!({"rule_files": [ALERTS], "scrape_configs": [
        {"job_name": "muster", "scrape_interval": "1s", "metrics_path": "/v1/metrics", "static_configs": [{"targets": targets}]},
    ]});
    let prometheus = Prometheus::start(&mut cluster, &config);

    for (query, expected) in [
        ("sum(up)", "3"),
        ("sum(muster_is_leader)", "1"),
        ("sum(muster_has_leader)", "3"),
        ("max(muster_pool_numbers_left)", "9999"),
        ("min(muster_rows{table='identities'})", "1"),
        ("count(muster_log_sync_seconds_count>0)", "3"),
        ("count(muster_apply_seconds_count>0)", "3"),
        ("count(muster_last_backup_timestamp_seconds>time()-3600)", "1"),
        ("sum(muster_requests_total{operation=~'(?i)ensure.*',outcome='ok'})", "1"),
    ] {
        eventually(query, async || {
            require(prometheus.query(query).await, |series| series[0]["value"][1] == expected)
        })
        .await;
    }
}

#[tokio::test]
async fn grpcurl_needs_no_proto_files() {
    let cluster = cluster(1).await;
    let grpcurl = async |body: &str, call: &str| {
        let mut grpcurl = command("grpcurl", &cluster);
        grpcurl.args(["-plaintext", "-d", body, &cluster[0].rpc, call]);
        words(grpcurl).await
    };
    assert_eq!(grpcurl("{}", "grpc.health.v1.Health/Check").await, r#"{ "status": "SERVING" }"#);
    assert!(grpcurl("", "list").await.contains("muster.v1.Cluster"));
    let ensured = grpcurl(r#"{"name": "web"}"#, "muster.v1.Identities/EnsureIdentity").await;
    assert!(ensured.contains(r#""uid": 50000"#), "{ensured}");
}
