//! Runs the checks and probes of the configuration that is in force.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::checks::{Check, Verdict};
use crate::config::{Config, HostConfig};
use crate::consul::{Consul, Facts};
use crate::wanted::{Wanted, set};

pub(crate) struct Monitors {
    wanted: watch::Sender<Wanted>,
    checks: HashMap<Check, AbortOnDropHandle<Infallible>>,
    probes: Vec<AbortOnDropHandle<()>>,
    pub(crate) host: watch::Sender<Arc<HostConfig>>,
}

impl Monitors {
    pub(crate) fn new(wanted: watch::Sender<Wanted>) -> Self {
        Self { wanted, checks: HashMap::new(), probes: Vec::new(), host: watch::Sender::default() }
    }

    /// A check that is unchanged runs on. Every Consul is probed anew.
    pub(crate) fn apply(&mut self, Config { services, consuls, host }: Config) {
        self.host.send_replace(host.into());
        match services.len() {
            0 => tracing::info!(
                "the configuration names no service, so this node is to have no instance"
            ),
            count => tracing::info!(services = count, "the configuration is in force"),
        }
        let checks: Vec<Check> =
            services.iter().flat_map(|service| service.checks.clone()).collect();
        self.probes.clear();
        self.wanted.send_modify(|wanted| {
            let verdict = |check: &Check| wanted.verdicts.get(check).cloned().unwrap_or_default();
            wanted.verdicts = checks.iter().map(|check| (check.clone(), verdict(check))).collect();
            let facts = |name: &String| wanted.consuls.get(name).cloned().flatten();
            wanted.consuls =
                consuls.iter().map(|consul| (consul.name.clone(), facts(&consul.name))).collect();
            wanted.services = services;
            wanted.revision += 1;
        });
        let mut running = std::mem::take(&mut self.checks);
        for check in checks {
            self.checks.entry(check).or_insert_with_key(|check| {
                running
                    .remove(check)
                    .unwrap_or_else(|| start(run_check(check.clone(), self.wanted.clone())))
            });
        }
        self.probes.extend(
            consuls.into_iter().map(|consul| start(run_probe(consul, self.wanted.clone()))),
        );
    }
}

fn start<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

async fn run_check(check: Check, wanted: watch::Sender<Wanted>) -> Infallible {
    check
        .keep_running(|verdict: &Verdict| {
            set(&wanted, |wanted| wanted.verdicts.get_mut(&check), verdict.clone())
        })
        .await
}

async fn run_probe(consul: Consul, wanted: watch::Sender<Wanted>) {
    consul
        .probe_until_answered(|facts: Facts| {
            set(&wanted, |wanted| wanted.consuls.get_mut(&consul.name), Some(facts))
        })
        .await;
}
