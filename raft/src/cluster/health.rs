//! The health of the members, as any server can find it by asking them.
//!
//! A survey rests on nothing that was learned before it began, so an operator may act on it at once.
//! Only the durations come from the leader's [`HealthRecords`].

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::peer::wire::{Description, HealthRecord};
use crate::{Member, MemberStatus, Replica, ServerId};

/// A healthy member syncs and applies, within this time, all that any member had applied when the survey began.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(5);

#[derive(Debug, Clone)]
pub struct MemberHealth {
    pub member: Member,
    /// This is `None` if the member does not answer.
    pub status: Option<MemberStatus>,
    /// Why it is unhealthy, in words that follow "it".
    pub problem: Option<&'static str>,
    /// How long the leader has known it to be as healthy or unhealthy as it is.
    pub stable_for: Duration,
    /// How long ago it heard from a leader or, if it is silent, the leader from it.
    pub last_contact: Duration,
    /// What its application has given to [`Replica::set_notice`].
    pub notice: Bytes,
}

impl MemberHealth {
    pub fn is_healthy(&self) -> bool {
        self.problem.is_none()
    }
}

#[derive(Debug, Clone)]
pub struct Survey {
    /// In order of name.
    pub members: Vec<MemberHealth>,
}

impl Survey {
    pub fn voters(&self) -> impl Iterator<Item = &MemberHealth> {
        self.members.iter().filter(|health| health.member.voter)
    }

    /// How many more voters may fail before too few are left for a majority.
    pub fn failure_tolerance(&self) -> u32 {
        let healthy = self.voters().filter(|voter| voter.is_healthy()).count();
        healthy.saturating_sub(self.voters().count() / 2 + 1) as u32
    }
}

/// Asks every member. This needs no leader. It waits up to a second for the silent members, and as
/// long for those that are behind.
pub async fn survey(replica: &Replica) -> Survey {
    let view = replica.view();
    let answers = join_all(view.members.iter().map(|member| replica.describe(member))).await;
    let goal = answers.iter().flatten().map(|answer| answer.applied_entries).max().unwrap_or(0);
    // A server that has just ceased to lead may still have records, in which everyone is long silent.
    let is_leaders = |answer: &&Description| view.leader_id() == Some(ServerId(answer.server_id));
    let records =
        || answers.iter().flatten().filter(is_leaders).flat_map(|answer| &answer.health_records);
    let examine = async |(member, answer): (&Member, &Option<Description>)| {
        let problem = problem_of(replica, member, answer.as_ref(), goal).await;
        let record = records().find(|record| record.server_id == member.id.0);
        let unchanged = record.filter(|record| record.is_healthy == problem.is_none());
        let contact_ms = match answer {
            Some(answer) => answer.last_contact_ms,
            None => record.map_or(0, |record| record.silent_ms),
        };
        MemberHealth {
            member: member.clone(),
            status: answer.as_ref().map(MemberStatus::from),
            problem,
            stable_for: Duration::from_millis(unchanged.map_or(0, |record| record.stable_ms)),
            last_contact: Duration::from_millis(contact_ms),
            notice: answer.as_ref().map(|answer| answer.notice.clone()).unwrap_or_default(),
        }
    };
    Survey { members: join_all(view.members.iter().zip(&answers).map(examine)).await }
}

async fn problem_of(
    replica: &Replica,
    member: &Member,
    answer: Option<&Description>,
    goal: u64,
) -> Option<&'static str> {
    let Some(answer) = answer else { return Some("does not answer") };
    if answer.has_diverged {
        Some("has a state that differs from the majority's")
    } else if answer.lacks_leader {
        Some("is out of touch with the leader")
    } else if finished_entries(answer) < goal && !catches_up(replica, member, goal).await {
        Some("is more than a second behind")
    } else {
        None
    }
}

/// The entries that a member has both applied and synced.
fn finished_entries(answer: &Description) -> u64 {
    answer.applied_entries.saturating_sub(answer.unsynced_entries)
}

async fn catches_up(replica: &Replica, member: &Member, goal: u64) -> bool {
    let deadline = Instant::now() + CATCH_UP_TIMEOUT;
    let mut pause = FIRST_PAUSE;
    while Instant::now() < deadline {
        sleep(pause.min(deadline - Instant::now())).await;
        pause *= 4;
        if replica.describe(member).await.is_some_and(|answer| finished_entries(&answer) >= goal) {
            return true;
        }
    }
    false
}

struct Record {
    is_healthy: bool,
    changed: Instant,
    answered: Instant,
}

/// What this server has seen of each member since it began to lead.
#[derive(Default)]
pub(crate) struct HealthRecords(Mutex<BTreeMap<ServerId, Record>>);

impl HealthRecords {
    /// Returns the members whose health has changed. A member that is new here was healthy before.
    pub(super) fn note<'a>(&self, survey: &'a Survey) -> Vec<&'a MemberHealth> {
        let now = Instant::now();
        let mut records = self.0.lock();
        let mut earlier = std::mem::take(&mut *records);
        let mut changed = Vec::new();
        for health in &survey.members {
            let id = health.member.id;
            let first = Record { is_healthy: true, changed: now, answered: now };
            let record = records.entry(id).or_insert(earlier.remove(&id).unwrap_or(first));
            if health.status.is_some() {
                record.answered = now;
            }
            if record.is_healthy != health.is_healthy() {
                record.is_healthy = health.is_healthy();
                record.changed = now;
                changed.push(health);
            }
        }
        changed
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(super) fn to_wire(&self) -> Vec<HealthRecord> {
        let to_wire = |(id, record): (&ServerId, &Record)| HealthRecord {
            server_id: id.0,
            is_healthy: record.is_healthy,
            stable_ms: record.changed.elapsed().as_millis() as u64,
            silent_ms: record.answered.elapsed().as_millis() as u64,
        };
        self.0.lock().iter().map(to_wire).collect()
    }
}
