//! The task that keeps the [`View`] current.
//!
//! openraft keeps naming a leader that has gone silent, and an isolated leader keeps calling
//! itself one. Here a leader counts only while there is fresh evidence of it.

use std::sync::Arc;
use std::time::Duration;

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::applier::Raft;
use crate::metrics::Metrics;
use crate::peer::Links;
use crate::types::{ServerId, entries_through};
use crate::view::{LeaderContact, View, members_of};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct ViewPublisher {
    pub(crate) raft: Raft,
    pub(crate) contact: Arc<LeaderContact>,
    pub(crate) links: Arc<Links>,
    pub(crate) views: watch::Sender<Arc<View>>,
    pub(crate) metrics: Metrics,
}

impl ViewPublisher {
    pub(crate) async fn run(self) {
        let mut changes = self.raft.server_metrics();
        let mut elected_in = 0;
        let mut led_at = None;
        let mut announced_term = 0;
        loop {
            let view = self.current_view(&mut elected_in);
            // A handover or a quick election also passes through a moment without a leader.
            if let Some(leader) = &view.leader {
                let leader = &leader.profile.name;
                let was_missed = led_at.replace(Instant::now()).is_none();
                if std::mem::replace(&mut announced_term, view.term) != view.term {
                    self.metrics.counter("muster_elections_total", &[]).increment(1);
                    tracing::info!(leader, view.term, "new leader");
                } else if was_missed {
                    tracing::info!(leader, view.term, "the leader is back");
                }
            } else if led_at.take_if(|at| at.elapsed() > self.contact.max_silence).is_some() {
                tracing::warn!(view.term, "no leader");
            }
            self.publish(view);
            if let Ok(Err(_stopped)) = tokio::time::timeout(POLL_INTERVAL, changes.changed()).await
            {
                break;
            }
        }
        // Tasks that work while this server leads must not find that it still does.
        let last = View::clone(&self.views.borrow());
        self.publish(View { leader: None, ..last });
    }

    fn current_view(&self, elected_in: &mut u64) -> View {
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
        let leader_id = roles.current_leader.filter(|_| self.contact.is_fresh(term));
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
        self.views.send_replace(Arc::new(view));
    }
}
