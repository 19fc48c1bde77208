//! One connection: its handshake, its HTTP, and the runtime that it runs on.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::Either;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::Watcher;
use muster_platform::{ByteStream, Connection};
use muster_tls::{Accepted, Tls};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::half_close::HalfClosable;
use super::handler::Handler;
use super::slots::{Slot, Trial};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// The bytes with which every HTTP/2 connection begins.
const PREFACE_BYTES: usize = 24;
/// Longer than Go's clients keep an idle connection, so that they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: usize = 64 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(20);
const MAX_STREAMS: u32 = 16_384;
const NOT_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\
    X-Muster-Error: invalid\r\nContent-Type: text/plain\r\nContent-Length: 29\r\n\r\n\
    this server speaks only HTTPS";

#[derive(Clone, Copy)]
pub enum Protocol {
    Http,
    Grpc(PeerRoutes),
}

impl Protocol {
    pub(crate) fn is_grpc(self) -> bool {
        matches!(self, Self::Grpc(_))
    }
}

/// Tells by its path whether a call is one between servers, and whether it is one of Raft's own.
#[derive(Clone, Copy)]
pub struct PeerRoutes {
    pub is_peer: fn(&str) -> bool,
    pub is_consensus: fn(&str) -> bool,
}

/// What one listener does with its connections.
#[derive(Clone)]
pub struct Service {
    pub protocol: Protocol,
    pub handler: Handler,
    pub tls: Option<Tls>,
    /// The runtime for everything but Raft's own calls.
    pub callers: Handle,
}

impl Service {
    pub(super) async fn serve(
        self,
        stream: Connection,
        caller: SocketAddr,
        watcher: Watcher,
        slot: Slot,
    ) {
        let trial = &slot.trial;
        let overdue = async {
            if timeout(GREETING_TIMEOUT, trial.over.cancelled()).await.is_ok() {
                pending().await
            }
        };
        let is_grpc = self.protocol.is_grpc();
        let ended = tokio::select! {
            ended = self.converse(stream, caller, watcher, trial.clone()) => ended,
            () = overdue => Ok(()),
            () = trial.evicted.cancelled() => Ok(()),
        };
        if let Err(error) = ended {
            tracing::debug!(%error, is_grpc, "a connection ended");
        }
    }

    async fn converse(
        self,
        stream: Connection,
        caller: SocketAddr,
        watcher: Watcher,
        trial: Trial,
    ) -> hyper::Result<()> {
        let accepted = match self.tls.clone() {
            None => Accepted { stream, bearer: None },
            // A fleet's handshakes are too much work for Raft's runtime.
            Some(tls) => {
                let shaking = self.callers.spawn(shake_hands(stream, caller, self.protocol, tls));
                let Ok(Ok(accepted)) = AbortOnDropHandle::new(shaking).await else { return Ok(()) };
                accepted
            }
        };
        match self.protocol {
            Protocol::Http => self.serve_http(accepted, watcher).await,
            Protocol::Grpc(peers) => self.serve_grpc(accepted, peers, watcher, trial).await,
        }
    }

    async fn serve_http(
        self,
        Accepted { stream, bearer }: Accepted,
        watcher: Watcher,
    ) -> hyper::Result<()> {
        let is_answering = Arc::new(AtomicBool::new(false));
        let io = TokioIo::new(HalfClosable::new(stream, is_answering.clone()));
        let service = service_fn(move |request| {
            let is_answering = is_answering.clone();
            is_answering.store(true, Ordering::Relaxed);
            let answer = self.handler.call(request, &bearer);
            answer.inspect(move |answer| {
                let is_streamed = answer
                    .as_ref()
                    .is_ok_and(|response| response.body().size_hint().exact().is_none());
                is_answering.store(is_streamed, Ordering::Relaxed);
            })
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        builder.max_buf_size(MAX_HEAD_BYTES).title_case_headers(true);
        watcher.watch(builder.serve_connection(io, service)).await
    }

    /// Raft's calls come on connections of their own, which stay on its runtime. Any other connection
    /// moves to the callers' runtime at its first request.
    async fn serve_grpc(
        self,
        Accepted { stream, bearer }: Accepted,
        peers: PeerRoutes,
        watcher: Watcher,
        trial: Trial,
    ) -> hyper::Result<()> {
        let Self { handler, tls, callers, .. } = self;
        let may_be_server = tls.is_none() || bearer.is_some();
        // After the preface, pings find a caller that has gone silent.
        let mut received = 0;
        let greeting = trial.clone();
        let io = TokioIo::new(InspectReader::new(stream, move |bytes| {
            if received < PREFACE_BYTES {
                received += bytes.len();
                if received >= PREFACE_BYTES && !greeting.is_only_for_servers {
                    greeting.over.cancel();
                }
            }
        }));
        let is_callers = CancellationToken::new();
        let executor = RequestSpawner { is_callers: is_callers.clone(), callers: callers.clone() };
        let noticed = is_callers.clone();
        let service = service_fn(move |request: hyper::Request<Incoming>| {
            let path = request.uri().path();
            if trial.is_only_for_servers {
                if !may_be_server || !(peers.is_peer)(path) {
                    trial.evicted.cancel();
                    return Either::Left(pending());
                }
                trial.over.cancel();
            }
            if !may_be_server || !(peers.is_consensus)(path) {
                noticed.cancel();
            }
            Either::Right(handler.call(request, &bearer))
        });
        let mut builder = http2::Builder::new(executor);
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
        // Callers that give up together must not cost the rest their connection.
        builder
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize);
        let mut connection = Box::pin(watcher.watch(builder.serve_connection(io, service)));
        match is_callers.run_until_cancelled(&mut connection).await {
            Some(ended) => ended,
            None => AbortOnDropHandle::new(callers.spawn(connection)).await.unwrap_or(Ok(())),
        }
    }
}

/// Starts a connection's requests. One poll can accept thousands, before the connection has moved.
#[derive(Clone)]
struct RequestSpawner {
    is_callers: CancellationToken,
    callers: Handle,
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for RequestSpawner {
    fn execute(&self, request: F) {
        if self.is_callers.is_cancelled() {
            self.callers.spawn(request);
        } else {
            tokio::spawn(request);
        }
    }
}

/// A client drops an answer that comes before its request, and closing with the request unread
/// would discard the answer too.
pub(super) async fn refuse(mut stream: impl ByteStream, answer: &[u8]) -> io::Result<()> {
    let refusing = async {
        stream.read_u8().await?;
        stream.write_all(answer).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream.take(MAX_HEAD_BYTES as u64), &mut tokio::io::sink()).await?;
        Ok(())
    };
    timeout(Duration::from_secs(1), refusing).await?
}

async fn shake_hands(
    stream: Connection,
    caller: SocketAddr,
    protocol: Protocol,
    tls: Tls,
) -> io::Result<Accepted> {
    // The buffer holds the first byte for a look. Every larger read bypasses it.
    let mut stream = BufReader::with_capacity(1, stream);
    let greeting = timeout(GREETING_TIMEOUT, stream.fill_buf()).await??;
    let is_plain_http = greeting.first().is_some_and(u8::is_ascii_uppercase);
    if !protocol.is_grpc() && is_plain_http {
        refuse(stream, NOT_TLS).await?;
        return Err(io::ErrorKind::InvalidData.into());
    }
    tls.accept(stream, caller, protocol.is_grpc()).await
}
