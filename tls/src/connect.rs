//! Handshakes, in both directions.

use std::io;
use std::time::{Duration, Instant};

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use tonic::transport::{Channel, Endpoint, Uri};

use crate::load::plainly;
use crate::{Bearer, Role, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Accepted {
    pub stream: Box<server::TlsStream<TcpStream>>,
    /// If the caller showed a certificate, which is then sound.
    pub bearer: Option<Bearer>,
}

impl Tls {
    /// Connects on first use and after each failure, with the certificates of that time.
    pub fn channel(&self, endpoint: Endpoint) -> Channel {
        self.channel_to(endpoint, self.0.region.as_deref())
    }

    /// A server takes only a server of `region` for the other end.
    pub fn channel_to(&self, endpoint: Endpoint, region: Option<&str>) -> Channel {
        let (tls, name) = (self.clone(), region.map(|region| Role::Server.name_in(region)));
        let connector = tower::service_fn(move |uri: Uri| {
            let (tls, name) = (tls.clone(), name.clone());
            async move { tls.dial(&uri, name).await.map(TokioIo::new) }
        });
        // The timeouts within must come first: only they show that nothing was sent.
        endpoint.connect_timeout(2 * HANDSHAKE_TIMEOUT).connect_with_connector_lazy(connector)
    }

    async fn dial(
        &self,
        uri: &Uri,
        name: Option<String>,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        let (host, port) =
            (uri.host().unwrap_or_default().trim_matches(['[', ']']), uri.port_u16().unwrap_or(0));
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect((host, port))).await??;
        stream.set_nodelay(true)?;
        let name = ServerName::try_from(name.unwrap_or(host.into())).map_err(io::Error::other)?;
        let handshake =
            TlsConnector::from(self.0.loaded.load().dialling.clone()).connect(name, stream);
        timeout(HANDSHAKE_TIMEOUT, handshake)
            .await?
            .map_err(|error| self.complain(&format!("{host}:{port}"), error))
    }

    pub async fn accept(&self, stream: TcpStream, is_grpc: bool) -> io::Result<Accepted> {
        let config =
            self.0.loaded.load().accepting.as_ref().map(|both| both[usize::from(is_grpc)].clone());
        let (config, caller) =
            (config.ok_or(io::ErrorKind::Unsupported)?, stream.peer_addr()?.to_string());
        let handshake =
            timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(config).accept(stream)).await?;
        let stream = Box::new(handshake.map_err(|error| self.complain(&caller, error))?);
        let bearer = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(Bearer::of);
        Ok(Accepted { stream, bearer })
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
