//! Metrics in Prometheus's form. `docs/monitoring.md` lists them for users.
//!
//! No label comes from a request: each is an operation, a reason, a table or one of 256 pools.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use muster_proto::Error;

pub(crate) const LAST_BACKUP: &str = "muster_last_backup_timestamp_seconds";
const COMPARISONS: &str = "muster_state_comparisons_total";
const BUCKETS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];
/// Samples pile up in memory until they are sorted into buckets.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Call it once in a process, before anything is recorded.
pub(crate) fn install() -> Result<PrometheusHandle, String> {
    let installed = PrometheusBuilder::new()
        .set_buckets(&BUCKETS)
        .and_then(PrometheusBuilder::install_recorder);
    let handle = installed.map_err(|error| format!("cannot keep metrics: {error}"))?;
    describe_counter!("muster_requests_total", "Requests that this server received.");
    describe_histogram!("muster_request_seconds", "Their latency, but for blocking reads.");
    describe_counter!("muster_elections_total", "New leaders that this server has seen.");
    describe_histogram!("muster_log_sync_seconds", "Writing entries to disk, with the sync.");
    describe_gauge!("muster_log_bytes", "The size of the write-ahead log.");
    describe_counter!("muster_log_full_total", "Appends that had to wait for a purge.");
    describe_counter!("muster_storage_repairs_total", "Damaged files that were made anew.");
    describe_counter!(COMPARISONS, "Comparisons of the servers' states that this one has led.");
    describe_histogram!("muster_apply_seconds", "Applying one log entry.");
    describe_gauge!(LAST_BACKUP, "When this server last sent a whole backup, or 0.");
    metrics::gauge!(LAST_BACKUP).set(0.0);
    for name in ["muster_elections_total", "muster_log_full_total", "muster_storage_repairs_total"]
    {
        counter!(name).increment(0);
    }
    for outcome in ["equal", "some_absent", "minority_differs", "no_majority", "too_few_answers"] {
        counter!(COMPARISONS, "outcome" => outcome).increment(0);
    }
    Ok(handle)
}

pub(crate) async fn keep_up(handle: PrometheusHandle) -> Infallible {
    loop {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        handle.run_upkeep();
    }
}

/// `began` is `None` for a request that was asked to wait.
pub(crate) fn count_request<T>(
    operation: &'static str,
    began: Option<Instant>,
    result: &Result<T, Error>,
) {
    let outcome = result.as_ref().map_or_else(
        |error| error.reason().name().into(),
        |_| metrics::SharedString::const_str("ok"),
    );
    counter!("muster_requests_total", "operation" => operation, "outcome" => outcome).increment(1);
    if let Some(began) = began {
        histogram!("muster_request_seconds", "operation" => operation).record(began.elapsed());
    }
}
