//! The health of services as metrics, within a bound on the number of series.

use std::cmp::Reverse;

use metrics::Label;
use metrics_exporter_prometheus::PrometheusBuilder;
use muster_proto::v1::ServiceSummary;
use muster_raft::Metrics;

/// Each has three series.
const MAX_SERVICES: usize = 1000;
const OF_SERVICE: &str = "muster_service_instances";
const OF_ALL: &str = "muster_instances";
const LEFT_OUT: &str = "muster_services_without_series";

fn by_status(service: &ServiceSummary) -> [(&'static str, u32); 3] {
    [
        ("passing", service.passing.saturating_sub(service.warning)),
        ("warning", service.warning),
        ("critical", service.critical),
    ]
}

/// Returns Prometheus's text. Its recorder is a new one, so a service that is gone leaves no series.
pub(super) fn render(services: impl Iterator<Item = ServiceSummary>) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    let exporter = recorder.handle();
    let metrics = Metrics::new(recorder);
    metrics.describe_gauge(OF_SERVICE, "A service's instances, by status.");
    metrics.describe_gauge(OF_ALL, "The instances of all services, by status.");
    metrics.describe_gauge(LEFT_OUT, "The services that exceed the limit on series.");

    let mut services: Vec<ServiceSummary> = services.collect();
    for (position, (status, _)) in by_status(&ServiceSummary::default()).into_iter().enumerate() {
        let total: f64 = services.iter().map(|own| f64::from(by_status(own)[position].1)).sum();
        metrics.gauge(OF_ALL, &[Label::new("status", status)]).set(total);
    }
    metrics.gauge(LEFT_OUT, &[]).set(services.len().saturating_sub(MAX_SERVICES) as f64);
    // An alert must see the services that are in trouble, so the healthy ones are left out first.
    services.sort_by_key(|own| Reverse((own.passing == 0, own.critical > 0, own.warning > 0)));
    for service in services.iter().take(MAX_SERVICES) {
        for (status, count) in by_status(service) {
            let labels = [
                Label::new("namespace", service.namespace.clone()),
                Label::new("service", service.name.clone()),
                Label::new("status", status),
            ];
            metrics.gauge(OF_SERVICE, &labels).set(count);
        }
    }
    exporter.render()
}
