//! Which connections a listener keeps when it has no room for all.
//!
//! A connection is *on trial* until it has shown that a real program is at its other end. A full
//! listener closes the oldest such connection to make room, so silent ones keep nobody out. It also has
//! a few slots in reserve, in which only another server of the cluster passes its trial.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// Room for one connection. Dropping it frees the room.
pub(super) struct Slot {
    pub(super) trial: Trial,
    _permit: OwnedSemaphorePermit,
}

/// Clones share it.
#[derive(Clone)]
pub(super) struct Trial {
    pub(super) is_only_for_servers: bool,
    /// Cancelled once the connection has passed, or has ended.
    pub(super) over: CancellationToken,
    pub(super) evicted: CancellationToken,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.trial.over.cancel();
    }
}

pub(super) struct Slots {
    open: Arc<Semaphore>,
    reserved: Arc<Semaphore>,
    /// Oldest first. Every trial has a deadline, which bounds this queue.
    trials: VecDeque<Trial>,
}

impl Slots {
    pub(super) fn new(open: usize, reserved: usize) -> Self {
        let [open, reserved] = [open, reserved].map(|count| Arc::new(Semaphore::new(count)));
        Self { open, reserved, trials: VecDeque::new() }
    }

    /// Returns `None` if every slot holds a connection that has passed its trial.
    pub(super) async fn take(&mut self) -> Option<Slot> {
        while self.trials.pop_front_if(|trial| trial.over.is_cancelled()).is_some() {}
        for is_only_for_servers in [false, true] {
            if let Some(_permit) = self.make_room(is_only_for_servers).await {
                let over = CancellationToken::new();
                let trial = Trial { is_only_for_servers, over, evicted: CancellationToken::new() };
                self.trials.push_back(trial.clone());
                return Some(Slot { trial, _permit });
            }
        }
        None
    }

    async fn make_room(&mut self, is_reserved: bool) -> Option<OwnedSemaphorePermit> {
        let slots = if is_reserved { &self.reserved } else { &self.open };
        if let Ok(permit) = slots.clone().try_acquire_owned() {
            return Some(permit);
        }
        self.trials.retain(|trial| !trial.over.is_cancelled());
        let oldest =
            self.trials.iter().position(|trial| trial.is_only_for_servers == is_reserved)?;
        self.trials.remove(oldest)?.evicted.cancel();
        slots.clone().acquire_owned().await.ok()
    }
}
