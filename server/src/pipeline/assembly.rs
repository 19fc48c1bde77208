//! Makes the parts of the pipeline, and gives each its handles.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use metrics_exporter_prometheus::PrometheusHandle;
use muster_platform::{Clock, Platform};
use muster_raft::{Metrics, Replica};
use muster_tls::Tls;
use tokio_util::task::TaskTracker;

use super::authorizer::Authorizer;
use super::backups::Backups;
use super::bootstrap_reset::BootstrapReset;
use super::cleanup::Cleanup;
use super::command_log::CommandLog;
use super::committer::Committer;
use super::dispatcher::Dispatcher;
use super::events::EventStreams;
use super::gate::VersionGate;
use super::gauges::Gauges;
use super::leader::Leader;
use super::leases::Leases;
use super::lock_delays::LockDelays;
use super::members::Members;
use super::reads::Reads;
use super::regions::{ForSecondaries, RegionStatuses, Replicator, SecondaryWrites};
use super::scheduled_backups::ScheduledBackups;
use super::status::Status;
use super::timeouts::Timeouts;
use super::voters::VoterStreams;
use super::writes::Writes;
use crate::Config;
use crate::capacity::Capacity;
use crate::cluster::Cluster;
use crate::regions::{LagMonitor, Link, Links, Primary, RemoteTokens};

/// The parts that the HTTP and gRPC front ends call. It has no methods of its own.
pub(crate) struct Pipeline {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) capacity: Arc<Capacity>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) reads: Arc<Reads>,
    pub(crate) events: EventStreams,
    pub(crate) writes: Arc<Writes>,
    pub(crate) backups: Backups,
    pub(crate) status: Arc<Status>,
    pub(crate) voters: VoterStreams,
    pub(crate) gauges: Gauges,
}

/// What a pipeline is built on.
pub(crate) struct Foundation {
    pub(crate) platform: Platform,
    pub(crate) replica: Arc<Replica>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) links: Links,
    pub(crate) metrics: Metrics,
    pub(crate) exporter: PrometheusHandle,
    pub(crate) tls: Option<Tls>,
}

pub(crate) struct Assembled {
    pub(crate) pipeline: Arc<Pipeline>,
    /// The part that the other servers of this region call.
    pub(crate) leader: Arc<Leader>,
    /// The part that the servers of other regions call.
    pub(crate) for_secondaries: ForSecondaries,
    pub(crate) other_regions: Arc<BTreeMap<String, Link>>,
    /// Counts the writes that a shutdown must wait for.
    pub(crate) writes_in_progress: TaskTracker,
    /// The background work. It must run where callers are served, so that whatever delays their
    /// heartbeats also stops the clock that expires them.
    pub(crate) tasks: Vec<BoxFuture<'static, Infallible>>,
    /// Raises the cluster version. It runs beside Raft, where no flood of callers delays it.
    pub(crate) version_raising: BoxFuture<'static, Infallible>,
}

pub(crate) fn assemble(config: &Config, foundation: Foundation) -> Assembled {
    let Foundation { platform, replica, cluster, links, metrics, exporter, tls } = foundation;
    let capacity = Arc::new(Capacity::new(platform.workers.clone()));
    let other_regions = Arc::new(links.others);
    let writes_in_progress = TaskTracker::new();
    let gate = Arc::new(VersionGate { cluster: cluster.clone(), replica: replica.clone() });
    let log = Arc::new(CommandLog::new(cluster.clone(), gate.clone(), replica.clone()));
    let leases = Leases::new(config, cluster.clone(), log.clone(), capacity.clone(), &platform);
    let leases = Arc::new(leases);
    let timeouts = Timeouts { cluster: cluster.clone(), log: log.clone() };
    let lock_delays = LockDelays { cluster: cluster.clone(), log: log.clone() };
    let cleanup = Cleanup {
        cluster: cluster.clone(),
        log: log.clone(),
        clock: platform.clock.clone(),
        workers: platform.workers.clone(),
        forget_after: config.forget_nodes_after,
    };
    let mut tasks = vec![
        leases.clone().run().boxed(),
        timeouts.run().boxed(),
        lock_delays.run().boxed(),
        cleanup.run().boxed(),
    ];
    if let Some(schedule) = config.backups.clone() {
        let backups = ScheduledBackups {
            schedule,
            cluster: cluster.clone(),
            platform: platform.clone(),
            metrics: metrics.clone(),
        };
        tasks.push(backups.run().boxed());
    }

    // Only a secondary region has these three.
    let mut primary = None;
    let mut lag = None;
    let mut remote_tokens = None;
    if let Some(link) = links.primary {
        let handle = Arc::new(Primary::new(config, link, cluster.clone(), platform.clone()));
        let monitor = Arc::new(LagMonitor::new(handle.clone(), cluster.clone(), config.deny_after));
        let replicator =
            Replicator { cluster: cluster.clone(), primary: handle.clone(), log: log.clone() };
        tasks.push(monitor.clone().run().boxed());
        tasks.push(replicator.run().boxed());
        remote_tokens =
            Some(RemoteTokens::new(handle.clone(), monitor.clone(), cluster.clone(), config.acl));
        primary = Some(handle);
        lag = Some(monitor);
    }
    let authorizer = Arc::new(Authorizer {
        cluster: cluster.clone(),
        clock: platform.clock.clone(),
        remote_tokens,
        checks_access: config.acl,
        requires_certificates: config.tls_verify_client,
    });

    let leader = Arc::new(Leader {
        cluster: cluster.clone(),
        capacity: capacity.clone(),
        authorizer: authorizer.clone(),
        gate: gate.clone(),
        committer: Committer {
            cluster: cluster.clone(),
            authorizer: authorizer.clone(),
            log,
            leases,
            bootstrap_reset: BootstrapReset::new(&config.data_dir, platform.clone()),
            clock: platform.clock.clone(),
            random: platform.random.clone(),
        },
        members: Members {
            cluster: cluster.clone(),
            authorizer: authorizer.clone(),
            replica: replica.clone(),
        },
        writes_in_progress: writes_in_progress.clone(),
    });
    let dispatcher = Arc::new(Dispatcher {
        capacity: capacity.clone(),
        cluster: cluster.clone(),
        authorizer: authorizer.clone(),
        leader: leader.clone(),
        replica,
        writes_in_progress: writes_in_progress.clone(),
    });
    let writes = Arc::new(Writes {
        cluster: cluster.clone(),
        dispatcher: dispatcher.clone(),
        secondary: primary.clone().map(|primary| SecondaryWrites {
            cluster: cluster.clone(),
            authorizer: authorizer.clone(),
            dispatcher: dispatcher.clone(),
            primary,
        }),
        random: platform.random.clone(),
        metrics: metrics.clone(),
    });
    let reads = Arc::new(Reads {
        cluster: cluster.clone(),
        authorizer: authorizer.clone(),
        capacity: capacity.clone(),
        random: platform.random.clone(),
        metrics: metrics.clone(),
    });

    let for_secondaries = ForSecondaries {
        cluster: cluster.clone(),
        dispatcher,
        reads: reads.clone(),
        is_secondary: primary.is_some(),
        checks_access: config.acl,
    };
    let status = Arc::new(Status {
        cluster: cluster.clone(),
        authorizer: authorizer.clone(),
        regions: RegionStatuses {
            cluster: cluster.clone(),
            others: other_regions.clone(),
            following: primary.zip(lag.clone()),
        },
        heartbeat_ttl: config.heartbeat_ttl,
    });
    let pipeline = Arc::new(Pipeline {
        clock: platform.clock.clone(),
        events: EventStreams {
            cluster: cluster.clone(),
            authorizer: authorizer.clone(),
            capacity: capacity.clone(),
            recent: Arc::default(),
        },
        backups: Backups {
            cluster: cluster.clone(),
            authorizer: authorizer.clone(),
            reads: reads.clone(),
            writes: writes.clone(),
            platform,
            data_dir: config.data_dir.clone(),
            metrics: metrics.clone(),
            limits: Default::default(),
        },
        voters: VoterStreams {
            cluster: cluster.clone(),
            authorizer: authorizer.clone(),
            capacity: capacity.clone(),
        },
        gauges: Gauges {
            cluster: cluster.clone(),
            authorizer: authorizer.clone(),
            capacity: capacity.clone(),
            status: status.clone(),
            lag,
            tls,
            metrics,
            exporter,
        },
        cluster,
        capacity,
        authorizer,
        reads,
        writes,
        status,
    });
    let version_raising = gate.keep_raised().boxed();
    Assembled {
        pipeline,
        leader,
        for_secondaries,
        other_regions,
        writes_in_progress,
        tasks,
        version_raising,
    }
}
