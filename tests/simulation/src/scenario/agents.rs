//! A host with an agent, and the supervisor that keeps the agent running.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use muster_agent::{DnsOptions, Machine, Options, SystemNames};
use muster_platform::Platform;

use super::fleet::Fleet;
use super::until;
use crate::machine::{Exit, Host};

pub(super) const SERVICES: usize = 2;
pub(super) const DNS_PORT: u16 = 53;
pub(super) const CONSUL_PORT: u16 = 8500;
/// Names the one module, and its service.
pub(super) const MODULE: &str = "wiki";
const CONFIG: &str = r#"
    service = [{ name = "web", port = 80 }, { name = "db", port = 5432 }]
"#;

pub(super) struct Agent {
    pub(super) host: Arc<Host>,
    /// How many faults keep it from being started.
    pub(super) holds: Cell<u32>,
    /// From its log.
    pub(super) node_id: RefCell<String>,
    /// After a reboot the agent waits for its node to go down, since it cannot tell its former self
    /// from a copy. This is when that wait has ended, or `u64::MAX` while it lasts.
    waited_until_ms: Cell<u64>,
    /// A restore may bring back the session from before a reboot, at a time that nobody knows.
    pub(super) may_meet_former_self: Cell<bool>,
    /// The last port that it has acknowledged for its tenant, and those that were sent since.
    pub(super) tenant_ports: RefCell<BTreeSet<Option<u32>>>,
}

struct AgentMachine {
    platform: Platform,
    host: Arc<Host>,
}

impl Machine for AgentMachine {
    fn platform(&self) -> Platform {
        self.platform.clone()
    }

    fn session(&self, _lock_file: &Path) -> io::Result<String> {
        Ok(format!("boot-{}", self.host.power_cuts()))
    }

    fn names(&self) -> SystemNames {
        SystemNames { host: self.host.name.clone(), kernel: "linux".into(), release: "6".into() }
    }
}

impl Agent {
    pub(super) fn new(host: Arc<Host>) -> Self {
        Self {
            host,
            holds: Cell::new(0),
            node_id: RefCell::default(),
            waited_until_ms: Cell::new(0),
            may_meet_former_self: Cell::new(false),
            tenant_ports: RefCell::new(BTreeSet::from([None])),
        }
    }

    pub(super) fn note_reboot(&self) {
        self.waited_until_ms.set(u64::MAX);
    }

    /// The node is this agent's own again.
    pub(super) fn note_registration(&self, now_ms: u64) {
        if self.holds.get() == 0 {
            self.waited_until_ms.set(self.waited_until_ms.get().min(now_ms));
        }
    }

    pub(super) fn has_waited_for_down_since(&self, since_ms: u64) -> bool {
        self.may_meet_former_self.get() || self.waited_until_ms.get() > since_ms
    }

    pub(super) async fn supervise(self: Rc<Self>, fleet: Rc<Fleet>) {
        loop {
            until(|| self.holds.get() == 0).await;
            let options = self.options(&fleet);
            let host = self.host.clone();
            fleet.world.start(&self.host, async move |environment| {
                let machine = AgentMachine { platform: environment.platform, host };
                let Err(error) = muster_agent::keep_registered(options, &machine, CONFIG).await;
                Err(error.to_string())
            });
            if let Exit::Failed(cause) = self.host.exit().await {
                fleet
                    .timeline()
                    .violation(format!("{} stopped by itself: {cause}", self.host.name));
            }
        }
    }

    fn options(&self, fleet: &Fleet) -> Options {
        let mut servers = fleet.addresses_of(self.host.site);
        servers.rotate_left(self.host.id % fleet.plan.shape.founders());
        if fleet.plan.uses_shared_names {
            servers = vec![fleet.founders_name(self.host.site)];
        }
        Options {
            name: self.host.name.clone(),
            data_dir: "/agent".into(),
            servers,
            config: None,
            address: Some(self.host.address().to_string()),
            datacenter: None,
            leave_on_stop: false,
            apply: false,
            token_file: None,
            tls: None,
            consul_addr: Some(format!("0.0.0.0:{CONSUL_PORT}")),
            dns: Some(DnsOptions {
                address: format!("0.0.0.0:{DNS_PORT}"),
                settings: Default::default(),
                serve_stale_for: Duration::from_secs(3600),
                token_file: None,
            }),
            insecure: true,
        }
    }
}
