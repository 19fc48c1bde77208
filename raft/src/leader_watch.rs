//! Followers that replace a leader which is dead, or which they can hardly reach.
//!
//! openraft elects only after a long silence. That is too late for a leader whose process has ended, and
//! it never happens to a leader whose link loses many packets. Such a leader cannot hand over either,
//! since a handover takes the same link. So each follower judges for itself:
//!
//! - The leader is *dead* if its stream of entries has broken, a heartbeat is overdue, and its host
//!   refuses a new connection.
//! - The leader is *slow* if a heartbeat has come late, and the read rounds since then are mostly slow.
//!
//! A follower that learns of the same finding from a majority ends the leader's lease, and campaigns.
//!
//! # Invariants
//!
//! - Only a majority of the voters replaces a leader in this way, so one follower's bad link deposes nobody.
//! - A slow leader is replaced only by servers that answer each other quickly.
//! - No read and no TTL rests on the leader's lease, so a wrong finding costs an election and nothing else.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::raft::TransferLeaderRequest;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::Member;
use crate::campaigns::{Campaigner, Outcome};
use crate::peer::wire::Description;
use crate::peer::{Lane, Links};
use crate::read_index::ReadIndex;
use crate::view::{LeaderContact, Views};

/// An election timeout has this many steps. The leader sends a heartbeat every 8 steps.
const STEPS: u32 = 32;
const STEPS_UNTIL_OVERDUE: u32 = 10;
const STEPS_UNTIL_LATE: u32 = 12;
/// Longer than a leader waits before it hands over by itself, which loses no write in progress.
const SLOW_FOR: Duration = Duration::from_secs(2);
/// A finding that the leader is slow stands for this long, so that the findings of a majority overlap.
const FINDING_LASTS: Duration = Duration::from_secs(4);

/// What this server has found about its leader. Other servers ask for it.
pub(crate) struct Findings {
    contact: Arc<LeaderContact>,
    /// The last contact with the leader before it refused a connection.
    refused_after: Mutex<Option<(u64, Instant)>>,
    /// A term, and when its leader was found slow.
    found_slow: Mutex<Option<(u64, Instant)>>,
}

impl Findings {
    pub(crate) fn new(contact: Arc<LeaderContact>) -> Self {
        Self { contact, refused_after: Mutex::default(), found_slow: Mutex::default() }
    }

    /// Any word from a leader withdraws this finding.
    pub(crate) fn dead_leaders_term(&self) -> Option<u64> {
        let heard = self.contact.last();
        (*self.refused_after.lock() == Some(heard)).then_some(heard.0)
    }

    pub(crate) fn slow_leaders_term(&self) -> Option<u64> {
        let (term, found_at) = (*self.found_slow.lock())?;
        (found_at.elapsed() < FINDING_LASTS).then_some(term)
    }
}

pub(crate) struct LeaderWatch {
    pub(crate) campaigner: Campaigner,
    pub(crate) findings: Arc<Findings>,
    pub(crate) links: Arc<Links>,
    pub(crate) read_index: ReadIndex,
    pub(crate) views: Views,
    pub(crate) election_timeout: Duration,
}

impl LeaderWatch {
    /// Returns once openraft has stopped.
    pub(crate) async fn run(self) -> Outcome {
        self.campaigner.campaign_at_start().await?;
        tokio::select! {
            stopped = self.replace_dead_leaders() => stopped,
            stopped = self.replace_slow_leaders() => stopped,
        }
    }

    async fn replace_dead_leaders(&self) -> Outcome {
        let contact = &self.findings.contact;
        loop {
            contact.hung_up().await;
            let term = self.campaigner.term().await?;
            let rest_of_lease = self.election_timeout.saturating_sub(contact.age());
            if timeout(rest_of_lease, self.most_find_it_dead(term)).await.is_ok() {
                tracing::info!("most voters find that the leader's process has ended");
                self.replace_leader(term).await?;
            } else if contact.age() >= self.election_timeout {
                // A proxy or a firewall may hide the refusal.
                self.campaigner.campaign_after_lease(term).await?;
            }
        }
    }

    /// Resolves once a majority has found the leader of `term` dead.
    async fn most_find_it_dead(&self, term: u64) {
        let contact = &self.findings.contact;
        let overdue = self.steps(STEPS_UNTIL_OVERDUE);
        loop {
            sleep(overdue.saturating_sub(contact.age()).max(self.steps(1) / 4)).await;
            let heard = contact.last();
            let leader = self.leader_of(term).filter(|_| heard.1.elapsed() >= overdue);
            let Some(leader) = leader else { continue };
            if self.findings.dead_leaders_term().is_none()
                && self.links.is_refused_by(&leader).await
            {
                *self.findings.refused_after.lock() = Some(heard);
            }
            if self.findings.dead_leaders_term() == Some(term)
                && self.do_most_agree(|other| other.dead_leaders_term == term).await
            {
                return;
            }
        }
    }

    async fn replace_slow_leaders(&self) -> Outcome {
        let contact = &self.findings.contact;
        let late = self.steps(STEPS_UNTIL_LATE);
        loop {
            sleep(late.checked_sub(contact.age()).unwrap_or(late).max(self.steps(1))).await;
            let term = self.views.borrow().term;
            if contact.age() < late || self.leader_of(term).is_none() {
                continue;
            }
            let is_current = || self.views.borrow().term == term;
            let probing = async {
                while self.read_index.is_mostly_slow(SLOW_FOR, is_current).await {
                    *self.findings.found_slow.lock() = Some((term, Instant::now()));
                }
            };
            tokio::select! {
                () = probing => continue,
                () = self.most_find_it_slow(term) => {}
            }
            tracing::warn!("most voters get late answers from the leader, so they replace it");
            self.replace_leader(term).await?;
        }
    }

    /// Resolves once a majority has found the leader of `term` slow, and has said so quickly.
    async fn most_find_it_slow(&self, term: u64) {
        let round_trip = self.election_timeout / 4;
        loop {
            sleep(round_trip).await;
            let asking = self.do_most_agree(|other| other.slow_leaders_term == term);
            if self.findings.slow_leaders_term() == Some(term)
                && timeout(round_trip, asking).await == Ok(true)
            {
                return;
            }
        }
    }

    /// Whether this server and the voters that `agree` are a majority.
    async fn do_most_agree(&self, agrees: impl Fn(&Description) -> bool) -> bool {
        let view = self.views.borrow().clone();
        let mut answers = FuturesUnordered::new();
        for voter in view.members.iter().filter(|member| member.voter) {
            answers.push(async {
                if voter.id == view.me {
                    return true;
                }
                self.links.describe_member(voter, Lane::Control).await.as_ref().is_some_and(&agrees)
            });
        }
        let mut missing = answers.len() / 2 + 1;
        while missing > 0 {
            let Some(has_agreed) = answers.next().await else { return false };
            missing -= usize::from(has_agreed);
        }
        true
    }

    async fn replace_leader(&self, term: u64) -> Outcome {
        let raft = &self.campaigner.raft;
        let vote = raft.with_raft_state(|state| *state.vote_ref()).await?;
        if vote.leader_id.term != term || !vote.committed {
            return Ok(());
        }
        // openraft ends a leader's lease when it hears of a transfer. One from the leader to itself does
        // nothing else.
        let transfer = TransferLeaderRequest::new(vote, vote.leader_id.node_id, None);
        let _ = raft.handle_transfer_leader(transfer).await?;
        // The pauses grow, since an attempt cuts off the answers to the one before it.
        let pauses = [1, 1, 2, 2, 4, 4, 8, 8, 16, 16].map(|steps| self.steps(steps));
        self.campaigner.campaign(term, pauses, || true).await
    }

    /// The leader, if it is another server and leads in `term`.
    fn leader_of(&self, term: u64) -> Option<Member> {
        let view = self.views.borrow();
        view.leader.clone().filter(|_| view.term == term && !view.is_leader())
    }

    fn steps(&self, count: u32) -> Duration {
        self.election_timeout / STEPS * count
    }
}
