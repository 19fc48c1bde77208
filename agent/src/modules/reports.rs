//! Tells the cluster the status of each module.

use std::convert::Infallible;
use std::future::pending;

use muster_client::{ModuleReport, ModuleStatus};
use muster_proto::message;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Kept, Outcome};
use crate::connection::Connection;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Reports {
    /// The index of the declaration that these are about.
    index: u64,
    all: Vec<ModuleReport>,
}

impl Reports {
    pub(super) fn new(outcome: &Outcome, status_of: impl Fn(&Kept) -> ModuleStatus) -> Self {
        let report = |module: &Kept| {
            message!(ModuleReport {
                module: module.declared.module.clone(),
                revision: module.declared.revision,
                assignment_index: module.declared.assignment_index,
                status: Some(status_of(module)),
            })
        };
        let modules = outcome.modules.iter().filter(|_| outcome.takes_reports);
        Self { index: outcome.index, all: modules.map(report).collect() }
    }

    /// A new declaration may come from a restore, which brings back old reports.
    fn news_since(&self, known: &Self) -> Vec<ModuleReport> {
        let is_news = |own: &&ModuleReport| self.index != known.index || !known.all.contains(own);
        self.all.iter().filter(is_news).cloned().collect()
    }
}

pub(super) async fn keep_sending(
    connection: &Connection<'_>,
    mut reports: watch::Receiver<Reports>,
) -> Infallible {
    let mut retry = connection.retry("cannot report the status of the modules");
    let mut known = Reports::default();
    loop {
        let present = reports.borrow_and_update().clone();
        let news = present.news_since(&known);
        if !news.is_empty()
            && let Err(error) =
                connection.client().report_modules(&connection.node().id, news).await
        {
            // The write may have been applied, so the cluster may have either.
            known = Reports::default();
            sleep(retry.after(&error, connection.heartbeat_ttl() / 3)).await;
            continue;
        }
        retry.succeeded();
        known = present;
        if reports.changed().await.is_err() {
            return pending().await;
        }
    }
}
