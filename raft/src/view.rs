//! Who leads and who belongs, as this server sees it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::peer::wire::Description;
use crate::types::{Profile, ServerId, StoredMembership};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub id: ServerId,
    pub profile: Profile,
    /// False until a promotion is complete.
    pub voter: bool,
}

/// What a member says of itself when it is asked.
#[derive(Debug, Clone, Copy, Default)]
pub struct MemberStatus {
    pub applied_entries: u64,
    /// Its state differs from the majority's.
    pub has_diverged: bool,
    /// A server of release 0.1.0 does not tell its term, which is then 0.
    pub term: u64,
    /// Its time of day, which is 0 for that release too.
    pub unix_ms: u64,
}

impl From<&Description> for MemberStatus {
    fn from(description: &Description) -> Self {
        let Description { applied_entries, has_diverged, term, unix_ms, .. } = *description;
        Self { applied_entries, has_diverged, term, unix_ms }
    }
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
pub(crate) struct LeaderContact {
    last: Mutex<(u64, Instant)>,
    hang_ups: Notify,
    /// How long a leader may be silent and still count.
    pub(crate) max_silence: Duration,
}

impl LeaderContact {
    /// Until there is contact, its age is the time since the start.
    pub(crate) fn new(max_silence: Duration) -> Self {
        Self { last: Mutex::new((0, Instant::now())), hang_ups: Notify::new(), max_silence }
    }

    /// The term and the time of the last contact.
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

    pub(crate) fn note_at(&self, term: u64, at: Instant) {
        let mut last = self.last.lock();
        *last = (*last).max((term, at));
    }

    pub(crate) fn is_fresh(&self, term: u64) -> bool {
        let (heard_in, at) = self.last();
        term > 0 && heard_in == term && at.elapsed() < self.max_silence
    }

    /// Whether there has been contact in `term`, and it is no longer fresh.
    pub(crate) fn has_lapsed_in(&self, term: u64) -> bool {
        let (heard_in, at) = self.last();
        heard_in == term && at.elapsed() >= self.max_silence
    }
}
