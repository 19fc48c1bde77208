//! One server's part in the cluster: the handle that the application holds, and its assembly.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::campaigns::Campaigner;
use crate::cluster::formation::Seekers;
use crate::cluster::{Identity, announcer, changes};
use crate::compaction::Compactor;
use crate::fault::Fault;
use crate::machine::{Applier, Progress};
use crate::peer::wire::ForwardRequest;
use crate::peer::{Lane, Links, Network, PeerService};
use crate::proposer::{COMMIT_TIMEOUT, HANDOVER_GRACE, Proposer};
use crate::read_index::{ReadIndex, Rounds};
use crate::storage::{DataDir, Log, LogChecker, LogSize, Snapshots, Stage, blocking};
use crate::types::Raft;
use crate::view::{Contact, Lookout, Views, deposed};
use crate::{
    ChangeError, Config, Error, Machine, Member, NoLeader, Profile, ServerId, Standing, View,
    WriteError, comparison, self_checks,
};

/// What the application does for its replica.
pub trait Host: Send + Sync + 'static {
    /// Answers a request that another server sent with [`Replica::forward`].
    fn forwarded(&self, request: Bytes) -> impl Future<Output = Bytes> + Send;

    /// Asked on the leader, once caught up. An error turns the server away for good.
    fn admit(&self, applicant: &Profile) -> Result<(), String>;
}

pub struct Replica {
    pub(crate) config: Config,
    pub(crate) raft: Raft,
    pub(crate) identity: Arc<Identity>,
    pub(crate) links: Arc<Links>,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) log_size: watch::Receiver<LogSize>,
    pub(crate) log_checker: LogChecker,
    pub(crate) views: Views,
    pub(crate) contact: Arc<Contact>,
    pub(crate) read_index: ReadIndex,
    pub(crate) seekers: Seekers,
    pub(crate) membership_turn: Mutex<()>,
    proposer: Proposer,
    progress: watch::Receiver<Progress>,
}

/// The replica's background work. Dropping it stops that work.
pub struct Duties {
    replica: Arc<Replica>,
    _tasks: JoinSet<()>,
}

impl Replica {
    /// Opens the data directory, and replays into `machine` all that it knows to be committed.
    pub async fn open(
        config: Config,
        machine: Arc<dyn Machine>,
    ) -> Result<(Arc<Self>, Duties), Error> {
        let timers = Arc::new(config.for_openraft()?);
        let (path, profile) = (config.data_dir.clone(), config.profile.clone());
        let opening = tokio::task::spawn_blocking(move || {
            let dir = Arc::new(DataDir::open(&path)?);
            let identity = Arc::new(Identity::load(dir.clone(), profile)?);
            let snapshots = Arc::new(Snapshots::new(dir.clone()));
            let applier = Applier::open(machine, snapshots.clone())?;
            snapshots.check_covers_purged()?;
            let log = Log::open(dir, snapshots.last_entry())?;
            Ok::<_, Error>((identity, snapshots, log, applier))
        });
        let (identity, snapshots, log, applier) =
            opening.await.map_err(|error| Error::Stopped(error.to_string()))??;

        let (progress, links) = (
            applier.progress.subscribe(),
            Arc::new(Links::new(identity.clone(), config.dialer.clone())),
        );
        let log_size = log.size.clone();
        let log_checker = log.checker();
        let forced_purges = watch::Sender::new(0);
        let network = Network {
            links: links.clone(),
            snapshots: snapshots.clone(),
            forced_purges: forced_purges.subscribe(),
        };
        let started = Raft::new(identity.id, timers, network, log, applier).await;
        let raft = started.map_err(|fatal| stopped(&snapshots.dir.fault, &fatal))?;

        let patience = config.election_timeout * 2;
        let contact = Arc::new(Contact::new());
        let (publisher, views) = watch::channel(Arc::new(View::empty(ServerId(identity.id))));
        let (proposer, packing) = Proposer::new(raft.clone(), views.clone(), log_size.subscribe());
        let (read_index, rounds) = ReadIndex::new(Rounds {
            raft: raft.clone(),
            links: links.clone(),
            views: views.clone(),
            timeout: patience,
        });
        let lookout = Lookout {
            raft: raft.clone(),
            contact: contact.clone(),
            links: links.clone(),
            views: publisher,
            patience,
        };
        let compactor = Compactor {
            raft: raft.clone(),
            snapshots: snapshots.clone(),
            progress: progress.clone(),
            log_size: log_size.clone(),
            forced_purges,
            min_log_bytes: config.snapshot_after_bytes,
        };
        let campaigner = Campaigner {
            raft: raft.clone(),
            contact: contact.clone(),
            election_timeout: config.election_timeout,
        };
        let mut _tasks = JoinSet::new();
        _tasks.spawn(packing);
        _tasks.spawn(rounds);
        _tasks.spawn(lookout.run());
        _tasks.spawn(async { drop(compactor.run().await) });
        _tasks.spawn(async { drop(campaigner.run().await) });

        let replica = Arc::new(Self {
            config,
            raft,
            identity,
            links,
            snapshots,
            log_size: log_size.subscribe(),
            log_checker,
            views,
            contact,
            read_index,
            seekers: Seekers::default(),
            membership_turn: Mutex::new(()),
            proposer,
            progress,
        });
        Ok((replica.clone(), Duties { replica, _tasks }))
    }

    /// The gRPC routes that other servers call. Serve them at the profile's address.
    pub fn peer_routes(self: &Arc<Self>, host: Arc<impl Host>) -> tonic::service::Routes {
        tonic::service::Routes::new(PeerService::server(self.clone(), host))
    }

    pub fn profile(&self) -> &Profile {
        &self.identity.profile
    }

    /// An unnamed file on the data directory's disk, gone once it is closed.
    pub fn scratch_file(&self) -> std::io::Result<std::fs::File> {
        self.snapshots.inbox()
    }

    pub fn cluster_id(&self) -> Option<u64> {
        self.identity.cluster_id()
    }

    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }

    pub fn watch_view(&self) -> watch::Receiver<Arc<View>> {
        self.views.clone()
    }

    /// Time since word from the leader or, on the leader, from a majority.
    pub fn last_contact(&self) -> Duration {
        self.contact.age()
    }

    /// Whether this data directory has ever held all that the cluster had committed.
    pub fn has_caught_up(&self) -> bool {
        self.identity.stage() == Stage::CaughtUp
    }

    /// What keeps this server from joining, if that is known.
    pub fn obstacle(&self) -> Option<String> {
        self.identity.obstacle()
    }

    pub fn applied_entries(&self) -> u64 {
        self.progress.borrow().entries
    }

    /// Asks `member` how it stands; `None` if it does not answer.
    pub async fn standing_of(&self, member: &Member) -> Option<Standing> {
        if member.id.0 != self.identity.id {
            return self.links.standing_of(member).await;
        }
        Some(Standing {
            applied_entries: self.applied_entries(),
            has_diverged: self.has_diverged(),
        })
    }

    /// Whether this server's state differs from the majority's. It must then not be served.
    pub fn has_diverged(&self) -> bool {
        self.snapshots.dir.has_diverged()
    }

    /// Resolves once [`Self::has_diverged`].
    pub async fn diverged(&self) {
        let _ = self.snapshots.dir.watch_diverged().wait_for(|&has_diverged| has_diverged).await;
    }

    /// On the leader: returns the machine's outcome once `command` is on a majority's disks.
    pub async fn propose(&self, command: Bytes) -> Result<Bytes, WriteError> {
        if self.has_diverged() {
            return Err(WriteError::NoLeader);
        }
        self.proposer.propose(command).await
    }

    /// Returns once the machine holds every write that was acknowledged before the call.
    pub async fn catch_up(&self) -> Result<(), NoLeader> {
        let entries = self.read_index.get().await?;
        let mut progress = self.progress.clone();
        let applied =
            timeout(COMMIT_TIMEOUT, progress.wait_for(|now| now.entries >= entries)).await;
        applied.map_err(|_| NoLeader)?.map(drop).map_err(|_| NoLeader)
    }

    /// Has the [`Host`] of `leader` answer `request`.
    pub async fn forward(&self, leader: &Member, request: Bytes) -> Result<Bytes, WriteError> {
        let link = self.links.server(leader.id.0, &leader.profile.address, Lane::Forward);
        let (mut client, to) = link.map_err(|_| WriteError::NoLeader)?;
        let call = client.forward(ForwardRequest { to: Some(to), payload: request });
        let hopeless = async {
            let _ = timeout(COMMIT_TIMEOUT, deposed(&self.views, leader.id)).await;
            sleep(HANDOVER_GRACE * 2).await;
        };
        tokio::select! {
            answer = call => match answer {
                Ok(answer) => Ok(answer.into_inner().payload),
                Err(status) if was_never_heard(&status) => Err(WriteError::NoLeader),
                Err(_) => Err(WriteError::Unknown),
            },
            () = hopeless => Err(WriteError::Unknown),
        }
    }

    /// On the leader: removes a member, unless that would lose the quorum.
    pub async fn remove(&self, id: ServerId) -> Result<(), ChangeError> {
        changes::remove(self, id).await
    }

    /// On the leader: makes `successor`, or the fittest voter, the leader, and returns it.
    pub async fn hand_over(&self, successor: Option<ServerId>) -> Result<Member, ChangeError> {
        changes::hand_over(self, successor).await
    }

    /// Leaves Raft. The data directory is released once every handle is dropped.
    pub async fn shut_down(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!(%error, "replication did not stop cleanly");
        }
        let dir = self.snapshots.dir.clone();
        if let Err(error) = blocking(move || dir.sync_marks()).await {
            tracing::warn!(%error, "cannot record how far the log is committed");
        }
    }
}

impl Duties {
    /// Joins the cluster and keeps its membership. Returns only when the server cannot go on.
    pub async fn run(&mut self, host: &impl Host) -> Error {
        let (replica, fault) = (&*self.replica, &self.replica.snapshots.dir.fault);
        let fatal = async {
            // Unlike the full metrics, these change rarely. They close when openraft stops.
            let mut roles = replica.raft.server_metrics();
            while roles.changed().await.is_ok() {}
            replica.raft.metrics().borrow_watched().running_state.clone()
        };
        tokio::select! {
            Err(error) = announcer::run(replica) => error,
            never = changes::promote_learners(replica, host) => match never {},
            never = comparison::keep_comparing(replica) => match never {},
            never = self_checks::keep_checking_files(replica) => match never {},
            never = self_checks::keep_from_leading_when_unfit(replica) => match never {},
            reason = fault.raised() => Error::Refused(reason),
            state = fatal => match state {
                Err(fatal) => stopped(fault, &fatal),
                Ok(()) => stopped(fault, &"its task ended"),
            },
        }
    }
}

fn stopped(fault: &Fault, fatal: &impl ToString) -> Error {
    fault.reason().map_or_else(|| Error::Stopped(fatal.to_string()), Error::Refused)
}

/// Whether a call failed for want of a connection, or was turned away unread.
fn was_never_heard(status: &tonic::Status) -> bool {
    let mut causes = std::iter::successors(status.source(), |&cause| cause.source());
    matches!(status.code(), tonic::Code::FailedPrecondition | tonic::Code::PermissionDenied)
        || causes.any(|c| c.is::<tonic::ConnectError>())
}
