//! Metrics in Prometheus's form. `docs/monitoring.md` lists them for users.
//!
//! No label comes from a request: each is an operation, a reason, a table or one of 256 pools.
//! The series of each service are made anew at each scrape, in `pipeline/service_health.rs`.

use std::convert::Infallible;
use std::time::Duration;

use ::metrics::{Label, Recorder, SharedString};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use muster_proto::Error;
use muster_raft::Metrics;
use tokio::time::Instant;

pub(crate) const LAST_BACKUP: &str = "muster_last_backup_timestamp_seconds";
const COMPARISONS: &str = "muster_state_comparisons_total";
const BUCKETS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];
/// Samples pile up in memory until they are sorted into buckets.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Makes one server's metrics, and the handle that renders them.
pub(crate) fn start() -> Result<(Metrics, PrometheusHandle), String> {
    let builder = PrometheusBuilder::new().set_buckets(&BUCKETS);
    let recorder =
        builder.map_err(|error| format!("cannot keep metrics: {error}"))?.build_recorder();
    for (name, help) in [
        ("muster_requests_total", "Requests that this server received."),
        ("muster_elections_total", "New leaders that this server has seen."),
        ("muster_log_full_total", "Appends that had to wait for a purge."),
        ("muster_storage_repairs_total", "Damaged files that were made anew."),
        (COMPARISONS, "Comparisons of the servers' states that this one has led."),
    ] {
        recorder.describe_counter(name.into(), None, help.into());
    }
    for (name, help) in [
        ("muster_request_seconds", "Their latency, but for blocking reads."),
        ("muster_log_sync_seconds", "Writing entries to disk, with the sync."),
        ("muster_apply_seconds", "Applying one log entry."),
    ] {
        recorder.describe_histogram(name.into(), None, help.into());
    }
    let exporter = recorder.handle();
    let metrics = Metrics::new(recorder);
    metrics.describe_gauge("muster_log_bytes", "The size of the write-ahead log.");
    metrics
        .describe_gauge(LAST_BACKUP, "When this server last saved or sent a whole backup, or 0.");

    // An alert on a series' increase needs the series to exist beforehand.
    metrics.gauge(LAST_BACKUP, &[]).set(0.0);
    for name in ["muster_elections_total", "muster_log_full_total", "muster_storage_repairs_total"]
    {
        metrics.counter(name, &[]).increment(0);
    }
    for outcome in ["equal", "some_absent", "minority_differs", "no_majority", "too_few_answers"] {
        metrics.counter(COMPARISONS, &[Label::new("outcome", outcome)]).increment(0);
    }
    Ok((metrics, exporter))
}

pub(crate) async fn keep_up(handle: PrometheusHandle) -> Infallible {
    loop {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        handle.run_upkeep();
    }
}

/// `began` is `None` for a request that was asked to wait.
pub(crate) fn count_request<T>(
    metrics: &Metrics,
    operation: &'static str,
    began: Option<Instant>,
    result: &Result<T, Error>,
) {
    let outcome: SharedString = match result {
        Ok(_) => "ok".into(),
        Err(error) => error.reason().name().into(),
    };
    let labels = [Label::new("operation", operation), Label::new("outcome", outcome)];
    metrics.counter("muster_requests_total", &labels).increment(1);
    if let Some(began) = began {
        metrics.histogram("muster_request_seconds", &labels[..1]).record(began.elapsed());
    }
}
