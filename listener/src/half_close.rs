//! A caller that closes its sending half, as `nc -N` does, still waits for its answer.
//!
//! That looks the same as a caller that has left, whose blocking read must end. So the end of the
//! input is held back from the HTTP server for a short time, while a request is being answered.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use muster_platform::Connection;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

/// Longer than a request takes, unless it is asked to wait or there is no leader.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct HalfClosable {
    stream: Connection,
    /// The server sets this from a request's arrival until its answer is whole. After a streamed answer
    /// it stays set.
    is_answering: Arc<AtomicBool>,
    /// This runs while the end of the input is held back.
    grace: Option<Pin<Box<Sleep>>>,
}

impl HalfClosable {
    pub(super) fn new(stream: Connection, is_answering: Arc<AtomicBool>) -> Self {
        Self { stream, is_answering, grace: None }
    }
}

impl AsyncRead for HalfClosable {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let has_ended = buffer.remaining() == room;
        if has_ended && (self.grace.is_some() || self.is_answering.load(Ordering::Relaxed)) {
            let grace = self.grace.get_or_insert_with(|| Box::pin(sleep(GRACE)));
            ready!(grace.as_mut().poll(context));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for HalfClosable {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// Once the answer is out, the server is made to read again, and so closes the connection.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        if !self.is_answering.load(Ordering::Relaxed) && self.grace.take().is_some() {
            context.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
