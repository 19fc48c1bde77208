//! One server's part in the cluster: the handle that the application holds.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use crate::applier::{Progress, Raft};
use crate::cluster::formation;
use crate::cluster::health::HealthRecords;
use crate::identity::Identity;
use crate::leader_watch::Findings;
use crate::peer::wire::{DescribeRequest, Description, ForwardRequest};
use crate::peer::{Lane, Links, has_failed_to_connect};
use crate::proposer::{COMMIT_TIMEOUT, HANDOVER_GRACE, Proposer};
use crate::read_index::ReadIndex;
use crate::recent_callers::RecentCallers;
use crate::storage::{LogChecker, LogRoom, Snapshots, Stage};
use crate::view::{LeaderContact, Views, deposed};
use crate::{Config, Member, MemberStatus, NoLeader, Profile, View, WriteError};

/// What the application does for its replica.
pub trait Application: Send + Sync + 'static {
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
    pub(crate) log_room: LogRoom,
    pub(crate) log_checker: LogChecker,
    pub(crate) views: Views,
    pub(crate) contact: Arc<LeaderContact>,
    pub(crate) findings: Arc<Findings>,
    pub(crate) read_index: ReadIndex,
    pub(crate) recent_callers: RecentCallers,
    pub(crate) health_records: HealthRecords,
    pub(crate) notice: parking_lot::Mutex<Bytes>,
    pub(crate) membership_lock: Mutex<()>,
    pub(crate) proposer: Proposer,
    pub(crate) progress: watch::Receiver<Progress>,
}

impl Replica {
    pub fn profile(&self) -> &Profile {
        &self.identity.profile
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

    /// Sets what a [`Survey`](crate::Survey) shows as this server's notice.
    pub fn set_notice(&self, notice: Bytes) {
        *self.notice.lock() = notice;
    }

    /// Asks `member` for its status. Returns `None` if it does not answer.
    pub async fn status_of(&self, member: &Member) -> Option<MemberStatus> {
        self.describe(member).await.as_ref().map(MemberStatus::from)
    }

    pub(crate) async fn answers(&self, member: &Member) -> bool {
        self.describe(member).await.is_some()
    }

    pub(crate) async fn describe(&self, member: &Member) -> Option<Description> {
        if member.id.0 == self.identity.id {
            return Some(formation::describe(self, DescribeRequest::default()));
        }
        self.links.describe_member(member, Lane::Control).await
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
        let applied = progress.wait_for(|now| now.entries >= entries);
        match timeout(COMMIT_TIMEOUT, applied).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(NoLeader),
        }
    }

    /// Has the [`Application`] of `leader` answer `request`.
    pub async fn forward(&self, leader: &Member, request: Bytes) -> Result<Bytes, WriteError> {
        let link = self.links.server(leader.id.0, &leader.profile.address, Lane::Forward);
        let (mut client, to) = link.map_err(|_| WriteError::NoLeader)?;
        let call = client.forward(ForwardRequest { to: Some(to), payload: request });
        let hopeless = async {
            let _ = timeout(COMMIT_TIMEOUT, deposed(&self.views, leader.id)).await;
            sleep(HANDOVER_GRACE * 2).await;
        };
        let answer = tokio::select! {
            answer = call => answer,
            () = hopeless => return Err(WriteError::Unknown),
        };
        self.links.note_forward(!answer.as_ref().is_err_and(has_failed_to_connect));
        match answer {
            Ok(answer) => Ok(answer.into_inner().payload),
            Err(status) if was_never_heard(&status) => Err(WriteError::NoLeader),
            Err(_) => Err(WriteError::Unknown),
        }
    }

    /// Leaves Raft. The data directory is released once every handle is dropped.
    pub async fn shut_down(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!(%error, "replication did not stop cleanly");
        }
        let dir = self.snapshots.dir.clone();
        if let Err(error) = self.snapshots.dir.workers().run_io(move || dir.sync_marks()).await {
            tracing::warn!(%error, "cannot record how far the log is committed");
        }
    }
}

/// Whether a call failed for want of a connection, or was turned away unread.
fn was_never_heard(status: &tonic::Status) -> bool {
    matches!(status.code(), tonic::Code::FailedPrecondition | tonic::Code::PermissionDenied)
        || has_failed_to_connect(status)
}
