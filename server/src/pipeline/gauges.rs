//! The metrics that are read off the server at each scrape.

use std::sync::Arc;

use metrics::Label;
use metrics_exporter_prometheus::PrometheusHandle;
use muster_fsm::State;
use muster_proto::Error;
use muster_proto::v1::ClusterStatus;
use muster_raft::Metrics;
use muster_tls::Tls;

use super::authorizer::{Authorizer, CallerState};
use super::pending_answer::INLINE_ROWS;
use super::service_health;
use super::status::{Status, may_see_status};
use crate::call::Call;
use crate::capacity::Capacity;
use crate::cluster::Cluster;
use crate::regions::LagMonitor;

pub(crate) struct Gauges {
    pub(super) cluster: Arc<Cluster>,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) capacity: Arc<Capacity>,
    pub(super) status: Arc<Status>,
    /// Only a secondary region has this.
    pub(super) lag: Option<Arc<LagMonitor>>,
    pub(super) tls: Option<Tls>,
    pub(super) metrics: Metrics,
    pub(super) exporter: PrometheusHandle,
}

impl Gauges {
    /// Returns all the server's metrics as Prometheus's text. This needs no leader.
    pub(crate) async fn scrape(&self, call: &Call) -> Result<String, Error> {
        let status = self.status.survey(call, "Metrics", may_see_status).await?;
        self.measure_server(&status);
        self.measure_state(&self.cluster.state());
        if let Some(expiry) = self.tls.as_ref().map(Tls::expiry) {
            for (certificate, at) in [("ca", expiry.ca), ("server", expiry.own)] {
                let name = "muster_certificate_expiry_timestamp_seconds";
                let labels = [Label::new("certificate", certificate)];
                self.set(name, "When a certificate expires.", &labels, at as f64);
            }
        }
        let CallerState { state, rights } = self.authorizer.caller_state(call);
        let rows = state.service_count().saturating_mul(rights.cost());
        let measure = move || service_health::render(state.service_health(&rights));
        let health = match rows {
            ..=INLINE_ROWS => measure(),
            _ => self.capacity.lanes.reads.run(rows, move |_| measure()).await?,
        };
        Ok(self.exporter.render() + &health)
    }

    fn measure_server(&self, status: &ClusterStatus) {
        let view = self.cluster.view();
        let own = status.servers.iter().find(|server| server.id == view.me.to_string());
        let lag = own.and_then(|own| own.lag).unwrap_or(0);
        let unhealthy = status.servers.iter().filter(|server| !server.is_healthy()).count();
        for (name, help, value) in [
            ("muster_is_leader", "1 if this server leads.", u64::from(view.is_leader())),
            ("muster_has_leader", "1 if it knows a leader.", view.leader.is_some().into()),
            (
                "muster_failure_tolerance",
                "Voters that may yet fail before the quorum is lost.",
                status.failure_tolerance().into(),
            ),
            ("muster_unhealthy_servers", "Members that are unhealthy.", unhealthy as u64),
            (
                "muster_silent_nodes_held",
                "Nodes that stay ready, because so many have fallen silent at once.",
                status.silent_nodes_held,
            ),
            ("muster_term", "Raft's term.", view.term),
            ("muster_lag_entries", "Log entries that another server is ahead.", lag),
            (
                "muster_state_diverged",
                "1 if this server's state differs from the majority's.",
                self.cluster.has_diverged().into(),
            ),
            (
                "muster_waiters",
                "Blocking reads and streams.",
                self.cluster.waiters().count() as u64,
            ),
        ] {
            self.set(name, help, &[], value as f64);
        }
    }

    fn measure_state(&self, state: &State) {
        let nodes_down = state.nodes_down() as f64;
        self.set("muster_nodes_down", "Nodes that are down, and not drained.", &[], nodes_down);
        self.set(
            "muster_key_bytes",
            "The size of all keys and values.",
            &[],
            state.key_bytes() as f64,
        );
        let delayed = state.lock_delays().count() as f64;
        self.set("muster_lock_delays", "Keys that are in a lock delay.", &[], delayed);
        for (table, rows) in state.row_counts() {
            let labels = [Label::new("table", table.to_lowercase())];
            self.set("muster_rows", "Rows in a table.", &labels, rows as f64);
        }
        for (pool, left) in state.numbers_left() {
            let labels = [Label::new("pool", pool.name.clone())];
            self.set("muster_pool_numbers", "A pool's size.", &labels, pool.size().into());
            let help = "Numbers that it can still choose.";
            self.set("muster_pool_numbers_left", help, &labels, left.into());
        }
        if let Some(secondary) = state.secondary() {
            let lag = self.lag.as_ref().map_or(0.0, |monitor| monitor.lag().as_secs_f64());
            let help = "How long it may have lacked a change.";
            self.set("muster_replication_lag_seconds", help, &[], lag);
            let differences = secondary.difference_count() as f64;
            let help = "Records unlike the primary's.";
            self.set("muster_replication_differences", help, &[], differences);
        }
    }

    fn set(&self, name: &'static str, help: &'static str, labels: &[Label], value: f64) {
        self.metrics.describe_gauge(name, help);
        self.metrics.gauge(name, labels).set(value);
    }
}
