//! Handshakes, in both directions.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use muster_platform::{ByteStream, Connection, Network};
use rustls::pki_types::ServerName;
use tokio::time::{Instant, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector, client};
use tonic::transport::{Channel, Endpoint, Uri};

use crate::load::plainly;
use crate::{Bearer, Role, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const REREAD_INTERVAL: Duration = Duration::from_secs(1);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Accepted {
    pub stream: Connection,
    /// If the caller showed a certificate, which is then sound.
    pub bearer: Option<Bearer>,
}

impl Tls {
    /// Connects on first use and after each failure, with the certificates of that time.
    pub fn channel(&self, network: Arc<dyn Network>, endpoint: Endpoint) -> Channel {
        self.channel_to(network, endpoint, self.0.region.as_deref())
    }

    /// A server takes only a server of `region` for the other end.
    pub fn channel_to(
        &self,
        network: Arc<dyn Network>,
        endpoint: Endpoint,
        region: Option<&str>,
    ) -> Channel {
        let tls = self.clone();
        let name = region.map(|region| Role::Server.name_in(region));
        let connector = tower::service_fn(move |uri: Uri| {
            let tls = tls.clone();
            let network = network.clone();
            let name = name.clone();
            async move { tls.dial(&*network, uri, name).await.map(TokioIo::new) }
        });
        // The timeouts within must come first: only they show that nothing was sent.
        endpoint.connect_timeout(2 * HANDSHAKE_TIMEOUT).connect_with_connector_lazy(connector)
    }

    async fn dial(
        &self,
        network: &dyn Network,
        uri: Uri,
        name: Option<String>,
    ) -> io::Result<client::TlsStream<Connection>> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = uri.port_u16().unwrap_or(0);
        // The outer timeout also covers resolving the name.
        let stream =
            timeout(CONNECT_TIMEOUT, network.connect(uri.clone(), CONNECT_TIMEOUT)).await??;
        self.follow_files();
        let name = ServerName::try_from(name.unwrap_or(host.into())).map_err(io::Error::other)?;
        let handshake =
            TlsConnector::from(self.0.loaded.load().dialling.clone()).connect(name, stream);
        timeout(HANDSHAKE_TIMEOUT, handshake)
            .await?
            .map_err(|error| self.complain(&format!("{host}:{port}"), error))
    }

    /// A client may run for months without anyone to tell it of a new authority, so it reads its files
    /// again as it connects. A file that is being replaced leaves the old certificates in use.
    fn follow_files(&self) {
        let mut read_at = self.0.read_at.lock();
        if self.0.region.is_none() && read_at.elapsed() >= REREAD_INTERVAL {
            *read_at = Instant::now();
            let _ = self.read_again();
        }
    }

    pub async fn accept(
        &self,
        stream: impl ByteStream + 'static,
        caller: SocketAddr,
        is_grpc: bool,
    ) -> io::Result<Accepted> {
        let config =
            self.0.loaded.load().accepting.as_ref().map(|both| both[usize::from(is_grpc)].clone());
        let acceptor = TlsAcceptor::from(config.ok_or(io::ErrorKind::Unsupported)?);
        let handshake = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await?;
        let stream = handshake.map_err(|error| self.complain(&caller.to_string(), error))?;
        let bearer = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(Bearer::of);
        Ok(Accepted { stream: Box::new(stream), bearer })
    }

    /// Both ends retry, so the log gets one failure now and then.
    fn complain(&self, other: &str, error: io::Error) -> io::Error {
        let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref()).map(plainly)
        else {
            return error;
        };
        let mut last = self.0.complained.lock();
        if last.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!(with = other, "a TLS handshake failed: {cause}");
        }
        io::Error::other(format!("TLS: {cause}"))
    }
}
