//! Two elections that need not wait for openraft's timer.
//!
//! That timer allows for a leader that is merely slow. These begin with a pre-vote, which no server
//! grants within an election timeout of hearing from a leader, unless it has restarted since. So
//! they depose a leader only if a majority has just restarted.

use std::sync::Arc;
use std::time::Duration;

use muster_platform::Random;
use tokio::time::sleep;

use crate::applier::Raft;
use crate::types::Types;
use crate::view::LeaderContact;

type Outcome<T = ()> = Result<T, openraft::errors::Fatal<Types>>;

/// The longest random pause before an attempt, which keeps two servers from campaigning at once.
const STAGGER: Duration = Duration::from_millis(50);
const ATTEMPTS_AT_START: usize = 100;

pub(crate) struct Campaigner {
    pub(crate) raft: Raft,
    pub(crate) contact: Arc<LeaderContact>,
    pub(crate) random: Arc<dyn Random>,
    pub(crate) election_timeout: Duration,
}

impl Campaigner {
    /// Returns once openraft has stopped.
    pub(crate) async fn run(self) -> Outcome {
        // All the servers may have restarted, and the others may be about to listen.
        self.campaign(self.term().await?, ATTEMPTS_AT_START).await?;
        loop {
            // The leader's process may have died, and its system closed the connection.
            self.contact.hung_up().await;
            let term = self.term().await?;
            let silence = self.contact.age();
            sleep(self.election_timeout.saturating_sub(silence)).await;
            if self.contact.age() >= self.election_timeout {
                self.campaign(term, 2).await?;
            }
        }
    }

    /// Gives up once a leader is heard from, or an election after `term` has begun.
    async fn campaign(&self, term: u64, attempts: usize) -> Outcome {
        let heard = self.contact.last();
        for _ in 0..attempts {
            sleep(self.random.up_to(STAGGER)).await;
            if term == 0 || self.contact.last() != heard || self.term().await? != term {
                break;
            }
            self.raft.trigger().elect(true).await?;
        }
        Ok(())
    }

    async fn term(&self) -> Outcome<u64> {
        self.raft.with_raft_state(|state| state.vote_ref().leader_id.term).await
    }
}
