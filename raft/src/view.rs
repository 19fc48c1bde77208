//! Who leads and who belongs, as this server sees it.
//!
//! openraft keeps naming a leader that has gone silent, and an isolated leader keeps calling
//! itself one. Here a leader counts only while there is fresh evidence of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::peer::Links;
use crate::types::{Profile, Raft, ServerId, StoredMembership, entries_through};

const LOOK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub id: ServerId,
    pub profile: Profile,
    /// False until a promotion is complete.
    pub voter: bool,
}

/// What a member says of itself when it is asked.
#[derive(Debug, Clone, Copy)]
pub struct Standing {
    pub applied_entries: u64,
    /// Its state differs from the majority's.
    pub has_diverged: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct View {
    pub me: ServerId,
    pub term: u64,
    pub leader: Option<Member>,
    /// In order of name, learners and dead servers included.
    pub members: Vec<Member>,
    /// Rises with each change to `members`.
    pub membership_index: u64,
}

impl View {
    pub(crate) fn empty(me: ServerId) -> Self {
        Self { me, term: 0, leader: None, members: Vec::new(), membership_index: 0 }
    }

    pub fn is_leader(&self) -> bool {
        self.leader_id() == Some(self.me)
    }

    pub fn leader_id(&self) -> Option<ServerId> {
        self.leader.as_ref().map(|leader| leader.id)
    }

    pub fn member(&self, id: ServerId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }
}

pub(crate) type Views = watch::Receiver<Arc<View>>;

/// Resolves once `leader` is no longer the known leader.
pub(crate) async fn deposed(views: &Views, leader: ServerId) {
    let _ = views.clone().wait_for(|view| view.leader_id() != Some(leader)).await;
}

pub(crate) fn members_of(stored: &StoredMembership) -> Vec<Member> {
    let member = |(&id, profile): (&u64, &Profile)| Member {
        id: ServerId(id),
        profile: profile.clone(),
        voter: stored.get_joint_config().iter().all(|voters| voters.contains(&id)),
    };
    let mut members: Vec<Member> = stored.nodes().map(member).collect();
    members.sort_by(|a, b| a.profile.name.cmp(&b.profile.name));
    members
}

/// When this server last heard from a leader or, as one, from a majority.
pub(crate) struct Contact {
    last: Mutex<(u64, Instant)>,
    hang_ups: Notify,
}

impl Contact {
    /// Until there is contact, its age is the time since the start.
    pub(crate) fn new() -> Self {
        Self { last: Mutex::new((0, Instant::now())), hang_ups: Notify::new() }
    }

    /// The term and the time.
    pub(crate) fn last(&self) -> (u64, Instant) {
        *self.last.lock()
    }

    /// The stream of entries from a leader has broken.
    pub(crate) fn note_hang_up(&self) {
        self.hang_ups.notify_one();
    }

    pub(crate) async fn hung_up(&self) {
        self.hang_ups.notified().await;
    }

    pub(crate) fn note(&self, term: u64) {
        self.note_at(term, Instant::now());
    }

    pub(crate) fn age(&self) -> Duration {
        self.last().1.elapsed()
    }

    fn note_at(&self, term: u64, at: Instant) {
        let mut last = self.last.lock();
        *last = (*last).max((term, at));
    }

    fn is_fresh(&self, term: u64, patience: Duration) -> bool {
        let (heard_in, at) = self.last();
        term > 0 && heard_in == term && at.elapsed() < patience
    }
}

pub(crate) struct Lookout {
    pub(crate) raft: Raft,
    pub(crate) contact: Arc<Contact>,
    pub(crate) links: Arc<Links>,
    pub(crate) views: watch::Sender<Arc<View>>,
    /// How long a leader may be silent and still count.
    pub(crate) patience: Duration,
}

impl Lookout {
    pub(crate) async fn run(self) {
        let mut changes = self.raft.server_metrics();
        let (mut elected_in, mut led_at) = (0, None);
        loop {
            let view = self.look(&mut elected_in);
            // A handover or a quick election also passes through a moment without one.
            if view.leader.is_some() {
                led_at = Some(Instant::now());
            } else if led_at.take_if(|at| at.elapsed() > self.patience).is_some() {
                tracing::warn!(view.term, "no leader");
            }
            self.publish(view);
            if let Ok(Err(_stopped)) = tokio::time::timeout(LOOK_INTERVAL, changes.changed()).await
            {
                return;
            }
        }
    }

    fn look(&self, elected_in: &mut u64) -> View {
        let roles = self.raft.server_metrics().borrow_watched().clone();
        let term = roles.vote.leader_id.term;
        if roles.state.is_leader() {
            // The votes are the first evidence, and a sole voter needs none.
            let is_sole_voter = roles.membership_config.voter_ids().eq([roles.id]);
            if std::mem::replace(elected_in, term) != term || is_sole_voter {
                self.contact.note(term);
            }
            if let Some(acked) = self.raft.data_metrics().borrow_watched().last_quorum_acked {
                self.contact.note_at(term, Instant::now() - acked.into_inner().elapsed());
            }
        }
        let members = members_of(&roles.membership_config);
        let leader_id = roles.current_leader.filter(|_| self.contact.is_fresh(term, self.patience));
        View {
            me: ServerId(roles.id),
            term,
            leader: members.iter().find(|member| Some(member.id.0) == leader_id).cloned(),
            members,
            membership_index: entries_through(*roles.membership_config.log_id()),
        }
    }

    fn publish(&self, view: View) {
        let old = self.views.borrow().clone();
        if *old == view {
            return;
        }
        self.links.note_members(&view.members);
        if let Some(leader) = view.leader.as_ref().filter(|new| Some(new.id) != old.leader_id()) {
            metrics::counter!("muster_elections_total").increment(1);
            tracing::info!(leader = leader.profile.name, view.term, "new leader");
        }
        self.views.send_replace(Arc::new(view));
    }
}
