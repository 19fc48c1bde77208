//! The metrics that are read off the server at each scrape.

use metrics::{describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusHandle;
use muster_proto::Error;
use muster_tls::Tls;

use super::status::may_see_status;
use super::{Call, Pipeline};

pub(crate) struct Meters {
    pub(crate) exporter: PrometheusHandle,
    pub(crate) tls: Option<Tls>,
}

fn set(name: &'static str, help: &'static str, labels: &[(&'static str, String)], value: f64) {
    describe_gauge!(name, help);
    gauge!(name, labels).set(value);
}

impl Pipeline {
    /// Needs no leader.
    pub(crate) async fn scrape(&self, call: &Call) -> Result<String, Error> {
        let status = self.survey(call, "Metrics", may_see_status).await?;
        let (view, state) = (self.view(), self.store.state());
        let lag = status
            .servers
            .iter()
            .find(|server| server.id == view.me.to_string())
            .and_then(|own| own.lag);
        let plain = [
            ("muster_is_leader", "1 if this server leads.", u64::from(view.is_leader())),
            ("muster_has_leader", "1 if it knows a leader.", view.leader.is_some().into()),
            ("muster_term", "Raft's term.", view.term),
            ("muster_lag_entries", "Log entries that another server is ahead.", lag.unwrap_or(0)),
            (
                "muster_state_diverged",
                "1 if this server's state differs from the majority's.",
                self.replica.has_diverged().into(),
            ),
            ("muster_waiters", "Blocking reads and streams.", self.store.waiters.count() as u64),
            (
                "muster_nodes_down",
                "Nodes that are down, and not drained.",
                state.nodes_down() as u64,
            ),
        ];
        plain.into_iter().for_each(|(name, help, value)| set(name, help, &[], value as f64));
        for (table, rows) in state.row_counts() {
            set("muster_rows", "Rows in a table.", &[("table", table.to_lowercase())], rows as f64);
        }
        for (pool, left) in state.numbers_left() {
            let labels = &[("pool", pool.name.clone())];
            set("muster_pool_numbers", "A pool's size.", labels, pool.size().into());
            set(
                "muster_pool_numbers_left",
                "Numbers that it can still choose.",
                labels,
                left.into(),
            );
        }
        let expiry = self.meters.tls.as_ref().map(Tls::expiry);
        for (certificate, at) in
            expiry.into_iter().flat_map(|expiry| [("ca", expiry.ca), ("server", expiry.own)])
        {
            let name = "muster_certificate_expiry_timestamp_seconds";
            set(
                name,
                "When a certificate expires.",
                &[("certificate", certificate.into())],
                at as f64,
            );
        }
        if let Some(secondary) = state.secondary() {
            let (lag, differences) =
                (self.lag().as_secs_f64(), secondary.difference_count() as f64);
            set(
                "muster_replication_lag_seconds",
                "How long it may have lacked a change.",
                &[],
                lag,
            );
            set(
                "muster_replication_differences",
                "Records unlike the primary's.",
                &[],
                differences,
            );
        }
        Ok(self.meters.exporter.render())
    }
}
