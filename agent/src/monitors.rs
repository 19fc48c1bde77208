//! Puts a configuration into force.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Config, HostConfig};
use crate::consul::{Consul, Facts};
use crate::registry::Registry;
use crate::service::Source;
use crate::wanted::{Wanted, set};

pub(crate) struct Monitors {
    registry: Registry,
    probes: Vec<AbortOnDropHandle<()>>,
    pub(crate) host: watch::Sender<Arc<HostConfig>>,
}

impl Monitors {
    pub(crate) fn new(registry: Registry) -> Self {
        Self { registry, probes: Vec::new(), host: watch::Sender::default() }
    }

    /// A check that is unchanged runs on. Every Consul is probed anew.
    pub(crate) fn apply(
        &mut self,
        Config { declared, first_states, consuls, host, ignored }: Config,
    ) {
        for path in ignored {
            tracing::warn!(
                "{path:?} is ignored: it has no service, check or node_meta of Consul's"
            );
        }
        match declared.services.len() {
            0 if !host.follows_containers => tracing::info!(
                "the configuration names no service, so this node is to have no instance"
            ),
            count => tracing::info!(services = count, "the configuration is in force"),
        }
        if !host.follows_containers {
            self.registry.set(Source::Docker, Vec::new());
        }
        self.host.send_replace(host.into());
        self.registry.declare(Source::Files, declared, first_states);
        self.probes.clear();
        let wanted = &self.registry.wanted;
        wanted.send_modify(|wanted| {
            let facts = |name: &String| wanted.consuls.get(name).cloned().flatten();
            wanted.consuls =
                consuls.iter().map(|consul| (consul.name.clone(), facts(&consul.name))).collect();
            wanted.revision += 1;
        });
        let start = |consul| AbortOnDropHandle::new(tokio::spawn(probe(consul, wanted.clone())));
        self.probes.extend(consuls.into_iter().map(start));
    }
}

async fn probe(consul: Consul, wanted: watch::Sender<Wanted>) {
    consul
        .probe_until_answered(|facts: Facts| {
            set(&wanted, |wanted| wanted.consuls.get_mut(&consul.name), Some(facts))
        })
        .await;
}
