//! Bounds what callers can make one server hold, and keeps their heavy work off the async workers.
//!
//! A burst of large requests would otherwise hold up every small one.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use muster_platform::Workers;
use muster_proto::Error;
use muster_proto::v1::Reason;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::lanes::Lanes;

/// A body up to this size is neither counted nor heavy, so large ones cannot starve ordinary work.
pub(crate) const SMALL_BYTES: usize = 32 << 10;

/// A forwarded write arrives on Raft's runtime, and [`SMALL_BYTES`] of protobuf can hold 2,000 rows.
const SMALL_FORWARD_BYTES: usize = 4 << 10;

const MAX_REQUESTS: usize = 131_072;
const INCOMING_BYTES: usize = 64 << 20;
const OUTGOING_BYTES: usize = 256 << 20;
const HEAVY_REQUESTS_AT_ONCE: usize = 2;
const FORWARDED_BYTES: usize = 2 << 20;
const WAIT_ON_FOLLOWER: Duration = Duration::from_secs(2);
const WAIT_ON_LEADER: Duration = Duration::from_secs(1);
const MAX_STREAMS: usize = 100_000;

pub(crate) struct Capacity {
    workers: Arc<dyn Workers>,
    requests: Semaphore,
    incoming_bytes: Semaphore,
    outgoing_bytes: Arc<Semaphore>,
    forwarded_bytes: Semaphore,
    heavy_requests: Semaphore,
    streams: Arc<Semaphore>,
    pub(crate) lanes: Lanes,
}

impl Capacity {
    pub(crate) fn new(workers: Arc<dyn Workers>) -> Self {
        Self {
            lanes: Lanes::new(&workers),
            workers,
            requests: Semaphore::new(MAX_REQUESTS),
            incoming_bytes: Semaphore::new(INCOMING_BYTES),
            outgoing_bytes: Arc::new(Semaphore::new(OUTGOING_BYTES)),
            forwarded_bytes: Semaphore::new(FORWARDED_BYTES),
            heavy_requests: Semaphore::new(HEAVY_REQUESTS_AT_ONCE),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
        }
    }

    /// Counts one request until the permit is dropped.
    pub(crate) fn begin_request(&self) -> Result<SemaphorePermit<'_>, Error> {
        self.requests.try_acquire().map_err(|_| too_many("requests"))
    }

    /// Counts one stream until the permit is dropped, also while its caller reads nothing.
    pub(crate) fn begin_stream(&self) -> Result<OwnedSemaphorePermit, Error> {
        self.streams.clone().try_acquire_owned().map_err(|_| too_many("streams"))
    }

    /// Counts another [`SMALL_BYTES`] of a request's body until the permit is dropped.
    pub(crate) fn grow_body(&self) -> Result<SemaphorePermit<'_>, Error> {
        let permit = self.incoming_bytes.try_acquire_many(SMALL_BYTES as u32);
        permit.map_err(|_| too_many("large requests"))
    }

    /// Counts a large write that goes to the leader, until the permit is dropped. It waits here, where it
    /// can still be refused, and not in the connection, where its outcome would be unknown.
    pub(crate) async fn begin_forward(
        &self,
        bytes: usize,
    ) -> Result<Option<SemaphorePermit<'_>>, Error> {
        if bytes <= SMALL_FORWARD_BYTES {
            return Ok(None);
        }
        let room = self.forwarded_bytes.acquire_many(bytes.min(FORWARDED_BYTES) as u32);
        let permit = tokio::time::timeout(WAIT_ON_FOLLOWER, room).await;
        permit.map(Result::ok).map_err(|_| too_many("large writes for the leader"))
    }

    /// Counts a large answer against this server's memory until its last reader has taken it.
    pub(crate) fn count_answer(&self, bytes: Bytes) -> Result<Bytes, Error> {
        if bytes.len() <= SMALL_BYTES {
            return Ok(bytes);
        }
        let size = bytes.len().min(OUTGOING_BYTES) as u32;
        match self.outgoing_bytes.clone().try_acquire_many_owned(size) {
            Ok(permit) => Ok(Bytes::from_owner(CountedBytes { bytes, _permit: permit })),
            Err(_) => Err(too_many("answers that nobody reads")),
        }
    }

    /// Runs the work for a request of `bytes`. A large request waits its turn, and is then polled
    /// where it blocks no other task.
    pub(crate) async fn run_by_size<T>(&self, bytes: usize, work: impl Future<Output = T>) -> T {
        if bytes <= SMALL_BYTES {
            return work.await;
        }
        self.run_heavy(self.heavy_requests.acquire().await.ok(), work).await
    }

    /// As [`Self::run_by_size`], for a request that another server waits for. That server would give up
    /// on a long wait, and could then not tell its caller whether the write was applied.
    pub(crate) async fn run_promptly<T>(
        &self,
        bytes: usize,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        if bytes <= SMALL_FORWARD_BYTES {
            return Ok(work.await);
        }
        let turn = tokio::time::timeout(WAIT_ON_LEADER, self.heavy_requests.acquire()).await;
        let permit = turn.map_err(|_| too_many("large requests"))?.ok();
        Ok(self.run_heavy(permit, work).await)
    }

    async fn run_heavy<T>(
        &self,
        mut permit: Option<SemaphorePermit<'_>>,
        work: impl Future<Output = T>,
    ) -> T {
        let mut work = pin!(work);
        std::future::poll_fn(|context| {
            let polled = self.workers.run_in_place(|| work.as_mut().poll(context));
            // The first poll has decoded and checked the request. The rest is a wait for the commit.
            drop(permit.take());
            polled
        })
        .await
    }
}

fn too_many(things: &str) -> Error {
    Reason::OverLimit.because(format!("this server holds too many {things}; try again shortly"))
}

struct CountedBytes {
    bytes: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for CountedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use muster_platform::Platform;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_large_forwarded_request_that_gets_no_turn_is_refused_unread() {
        let capacity = Capacity::new(Platform::system().workers);
        let _all = capacity.heavy_requests.try_acquire_many(HEAVY_REQUESTS_AT_ONCE as u32).unwrap();
        assert_eq!(capacity.run_promptly(SMALL_FORWARD_BYTES, async { 1 }).await, Ok(1));
        let refusal =
            capacity.run_promptly(SMALL_FORWARD_BYTES + 1, async { 1 }).await.unwrap_err();
        assert_eq!(refusal.reason(), Reason::OverLimit);
    }

    #[tokio::test(start_paused = true)]
    async fn a_follower_has_only_so_many_large_writes_on_their_way() {
        let capacity = Capacity::new(Platform::system().workers);
        let largest = capacity.begin_forward(2 * FORWARDED_BYTES).await.unwrap();
        assert!(capacity.begin_forward(SMALL_FORWARD_BYTES).await.is_ok());
        let refusal = capacity.begin_forward(SMALL_FORWARD_BYTES + 1).await.unwrap_err();
        assert_eq!(refusal.reason(), Reason::OverLimit);
        drop(largest);
        assert!(capacity.begin_forward(SMALL_FORWARD_BYTES + 1).await.is_ok());
    }
}
