//! Assembles a replica from its parts, and owns their background tasks.

use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;

use crate::applier::{Applier, Raft};
use crate::campaigns::Campaigner;
use crate::cluster::health::HealthRecords;
use crate::cluster::{announcer, autopilot, changes};
use crate::compaction::Compactor;
use crate::fault::Fault;
use crate::identity::Identity;
use crate::leader_watch::{Findings, LeaderWatch};
use crate::peer::{Links, Network};
use crate::proposer::Proposer;
use crate::read_index::{ReadIndex, Rounds};
use crate::recent_callers::RecentCallers;
use crate::storage::{DataDir, Log, LogRoom, Snapshots};
use crate::types::seeded;
use crate::view::LeaderContact;
use crate::view_publisher::ViewPublisher;
use crate::{
    Application, Config, Error, Machine, Replica, ServerId, View, comparison, file_checks, fitness,
};

/// The replica's background work. Dropping it stops that work.
pub struct BackgroundTasks {
    replica: Arc<Replica>,
    _tasks: JoinSet<()>,
}

/// What a data directory holds.
struct Stored {
    identity: Arc<Identity>,
    snapshots: Arc<Snapshots>,
    log: Log,
    applier: Applier,
}

/// Opens the data directory, and loads its snapshot into `machine`. Blocks.
fn load(config: Config, machine: Arc<dyn Machine>) -> Result<Stored, Error> {
    let dir = Arc::new(DataDir::open(&config.data_dir, config.environment, config.metrics)?);
    let identity = Arc::new(Identity::load(dir.clone(), config.profile)?);
    let snapshots = Arc::new(Snapshots::new(dir.clone()));
    let applier = Applier::open(machine, snapshots.clone())?;
    snapshots.check_covers_purged()?;
    let log = Log::open(dir, snapshots.last_entry())?;
    Ok(Stored { identity, snapshots, log, applier })
}

/// Opens the data directory, and replays into `machine` all that it knows to be committed.
pub async fn open(
    config: Config,
    machine: Arc<dyn Machine>,
) -> Result<(Arc<Replica>, BackgroundTasks), Error> {
    let timers = Arc::new(config.for_openraft()?);
    let platform = &config.environment.platform;
    let for_loading = config.clone();
    let loaded = platform.workers.run(move || load(for_loading, machine)).await;
    let Stored { identity, snapshots, log, applier } =
        loaded.map_err(|error| Error::Stopped(error.to_string()))??;

    let progress = applier.progress.subscribe();
    let links = Arc::new(Links::new(identity.clone(), config.dialer.clone()));
    let log_size = log.size.clone();
    let log_room = LogRoom { size: log_size.subscribe(), metrics: config.metrics.clone() };
    let log_checker = log.checker();
    let forced_purges = watch::Sender::new(0);
    let contact = Arc::new(LeaderContact::new(config.election_timeout * 2));
    let network = Network {
        contact: contact.clone(),
        links: links.clone(),
        outages: Arc::default(),
        snapshots: snapshots.clone(),
        forced_purges: forced_purges.subscribe(),
    };
    let starting = Raft::new(identity.id, timers, network, log, applier);
    let started = seeded(&*platform.random, starting).await;
    let raft = started.map_err(|fatal| stopped(&snapshots.dir.fault, &fatal))?;

    let (view_sender, views) = watch::channel(Arc::new(View::empty(ServerId(identity.id))));
    let (proposer, packing) = Proposer::new(raft.clone(), views.clone(), log_room.clone());
    let (read_index, rounds) = ReadIndex::new(Rounds {
        raft: raft.clone(),
        links: links.clone(),
        views: views.clone(),
        timeout: contact.max_silence,
    });
    let view_publisher = ViewPublisher {
        raft: raft.clone(),
        contact: contact.clone(),
        links: links.clone(),
        views: view_sender,
        metrics: config.metrics.clone(),
    };
    let compactor = Compactor {
        raft: raft.clone(),
        snapshots: snapshots.clone(),
        progress: progress.clone(),
        log_size,
        forced_purges,
        min_log_bytes: config.snapshot_after_bytes,
    };
    let findings = Arc::new(Findings::new(contact.clone()));
    let campaigner = Campaigner {
        raft: raft.clone(),
        contact: contact.clone(),
        random: platform.random.clone(),
    };
    let leader_watch = LeaderWatch {
        campaigner,
        findings: findings.clone(),
        links: links.clone(),
        read_index: read_index.clone(),
        views: views.clone(),
        election_timeout: config.election_timeout,
    };
    let mut tasks = JoinSet::new();
    tasks.spawn(packing);
    tasks.spawn(rounds);
    tasks.spawn(view_publisher.run());
    // These two fail only once openraft has stopped, which `BackgroundTasks::run` reports.
    tasks.spawn(async { drop(compactor.run().await) });
    tasks.spawn(async { drop(leader_watch.run().await) });

    let replica = Arc::new(Replica {
        config,
        raft,
        identity,
        links,
        snapshots,
        log_room,
        log_checker,
        views,
        contact,
        findings,
        read_index,
        recent_callers: RecentCallers::default(),
        health_records: HealthRecords::default(),
        notice: Default::default(),
        membership_lock: Mutex::new(()),
        proposer,
        progress,
    });
    Ok((replica.clone(), BackgroundTasks { replica, _tasks: tasks }))
}

impl BackgroundTasks {
    /// Joins the cluster and keeps its membership. Returns only when the server cannot go on.
    pub async fn run(&mut self, application: &impl Application) -> Error {
        let replica = &*self.replica;
        let fault = &replica.snapshots.dir.fault;
        let fatal = async {
            // Unlike the full metrics, these change rarely. They close when openraft stops.
            let mut roles = replica.raft.server_metrics();
            while roles.changed().await.is_ok() {}
            replica.raft.metrics().borrow_watched().running_state.clone()
        };
        tokio::select! {
            Err(error) = announcer::run(replica, application) => error,
            never = changes::promote_learners(replica, application) => match never {},
            never = comparison::keep_comparing(replica) => match never {},
            never = file_checks::keep_checking_files(replica) => match never {},
            never = fitness::keep_from_leading_when_unfit(replica) => match never {},
            never = autopilot::run(replica) => match never {},
            reason = fault.raised() => Error::Refused(reason),
            state = fatal => match state {
                Err(fatal) => stopped(fault, &fatal),
                Ok(()) => stopped(fault, &"its task ended"),
            },
        }
    }
}

fn stopped(fault: &Fault, fatal: &impl ToString) -> Error {
    match fault.reason() {
        Some(reason) => Error::Refused(reason),
        None => Error::Stopped(fatal.to_string()),
    }
}
