//! Elections that need not wait for openraft's timer.
//!
//! That timer allows for a leader that is merely slow. These begin with a pre-vote, which no server
//! grants within an election timeout of hearing from a leader, unless it has restarted since or
//! `leader_watch` has ended that lease.

use std::iter::repeat_n;
use std::sync::Arc;
use std::time::Duration;

use muster_platform::Random;
use tokio::time::sleep;

use crate::applier::Raft;
use crate::types::Types;
use crate::view::LeaderContact;

pub(crate) type Outcome<T = ()> = Result<T, openraft::errors::Fatal<Types>>;

/// The longest random pause before an attempt, which keeps two servers from campaigning at once.
const STAGGER: Duration = Duration::from_millis(50);
const ATTEMPTS_AT_START: usize = 100;

pub(crate) struct Campaigner {
    pub(crate) raft: Raft,
    pub(crate) contact: Arc<LeaderContact>,
    pub(crate) random: Arc<dyn Random>,
}

impl Campaigner {
    /// All the servers may have restarted, and the others may be about to listen.
    pub(crate) async fn campaign_at_start(&self) -> Outcome {
        self.campaign_while_leaderless(self.term().await?, ATTEMPTS_AT_START).await
    }

    /// For a leader that has hung up, and has been silent for an election timeout.
    pub(crate) async fn campaign_after_lease(&self, term: u64) -> Outcome {
        self.campaign_while_leaderless(term, 2).await
    }

    async fn campaign_while_leaderless(&self, term: u64, attempts: usize) -> Outcome {
        let heard = self.contact.last();
        self.campaign(term, repeat_n(STAGGER, attempts), || self.contact.last() == heard).await
    }

    /// Makes an attempt after a random share of each pause, while `goes_on` allows and no election
    /// after `term` has begun.
    pub(crate) async fn campaign(
        &self,
        term: u64,
        pauses: impl IntoIterator<Item = Duration>,
        goes_on: impl Fn() -> bool,
    ) -> Outcome {
        for pause in pauses {
            sleep(self.random.up_to(pause)).await;
            if term == 0 || !goes_on() || self.term().await? != term {
                break;
            }
            self.raft.trigger().elect(true).await?;
        }
        Ok(())
    }

    pub(crate) async fn term(&self) -> Outcome<u64> {
        self.raft.with_raft_state(|state| state.vote_ref().leader_id.term).await
    }
}
