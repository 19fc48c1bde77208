//! One HTTP request on a connection of its own, for checks and fingerprints.
//!
//! A check is about this very address, and about whether it takes new connections. So there is no pool
//! and no proxy. Health endpoints are often hand-made, so this accepts the sloppy answers that `curl` does.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::header::{ACCEPT, AUTHORIZATION, HOST, HeaderName, HeaderValue, LOCATION, USER_AGENT};
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use muster_platform::Connection;
use muster_proto::root_cause;
use muster_tls::ApplicationTls;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

const MAX_REDIRECTS: usize = 10;
const MAX_HEADERS: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub(crate) url: Url,
    pub(crate) method: Method,
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) body: Bytes,
    /// It counts only for `https`.
    pub(crate) tls: ApplicationTls,
}

pub(crate) struct Response {
    pub(crate) status: StatusCode,
    location: Option<String>,
    body: Incoming,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Request {
    pub(crate) fn get(url: Url, tls: ApplicationTls) -> Self {
        Self { url, method: Method::GET, headers: Vec::new(), body: Bytes::new(), tls }
    }

    /// No error shows the URL, which may hold a secret.
    pub(crate) async fn send(&self) -> Result<Response, String> {
        let host = self.url.host_str().unwrap_or_default();
        let address = format!("{host}:{}", self.url.port_or_known_default().unwrap_or_default());
        let tls = (self.url.scheme() == "https").then_some(&self.tls);
        let stream = WriteFirst::new(connect(&address, tls, "http/1.1").await?);
        let (mut sender, connection) = http1::Builder::new()
            .title_case_headers(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_headers(MAX_HEADERS)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| root_cause(&error))?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let request = self.to_hyper().map_err(|error| error.to_string())?;
        let response = sender.send_request(request).await.map_err(|error| root_cause(&error))?;
        let (head, body) = response.into_parts();
        let location = head.headers.get(LOCATION).and_then(|value| value.to_str().ok());
        Ok(Response { status: head.status, location: location.map(Into::into), body, _connection })
    }

    pub(crate) async fn send_following_redirects(&self) -> Result<Response, String> {
        let mut request = self.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = request.send().await?;
            match response.location.as_ref().filter(|_| response.status.is_redirection()) {
                Some(location) => request = request.redirected(response.status, location)?,
                None => return Ok(response),
            }
        }
        Err(format!("redirects more than {MAX_REDIRECTS} times"))
    }

    fn redirected(mut self, status: StatusCode, location: &str) -> Result<Self, String> {
        let url = self.url.join(location).ok().filter(is_web);
        let url = url.ok_or("redirects to something that is no web address")?;
        // The headers may hold a secret, which is not meant for another server.
        if url.origin() != self.url.origin() {
            self.headers.clear();
        }
        if url.host() != self.url.host() {
            self.tls = self.tls.with_server_name(None)?;
        }
        if !matches!(status.as_u16(), 307 | 308) && self.method != Method::HEAD {
            self.method = Method::GET;
            self.body.clear();
        }
        Ok(Self { url, ..self })
    }

    fn to_hyper(&self) -> Result<hyper::Request<Full<Bytes>>, hyper::http::Error> {
        let url = &self.url;
        let mut defaults = vec![
            (HOST, url[Position::BeforeHost..Position::AfterPort].to_owned()),
            (USER_AGENT, concat!("muster/", env!("CARGO_PKG_VERSION")).to_owned()),
            (ACCEPT, "*/*".to_owned()),
        ];
        if !url.username().is_empty() || url.password().is_some() {
            let account = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let account: Vec<u8> = percent_decode_str(&account).collect();
            defaults.push((AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(account))));
        }
        let mut request = hyper::Request::builder()
            .method(&self.method)
            .uri(&url[Position::BeforePath..Position::AfterQuery]);
        for (name, value) in defaults {
            if self.headers.iter().all(|(own, _)| *own != name) {
                request = request.header(name, value);
            }
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        request.body(Full::new(self.body.clone()))
    }
}

impl Response {
    /// Returns `None` at the end of the body.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, String> {
        let frame = self.body.frame().await.transpose().map_err(|error| root_cause(&error))?;
        Ok(frame.and_then(|frame| frame.into_data().ok()))
    }
}

/// `address` is `HOST:PORT`. With `tls`, `protocol` is offered by ALPN.
pub(crate) async fn connect(
    address: &str,
    tls: Option<&ApplicationTls>,
    protocol: &str,
) -> Result<Connection, String> {
    let stream = TcpStream::connect(address).await.map_err(|error| error.to_string())?;
    let _ = stream.set_nodelay(true);
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host.trim_matches(['[', ']']));
    match tls {
        Some(tls) => tls.connect(stream, host, protocol).await,
        None => Ok(Box::new(stream)),
    }
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Its error does not repeat the text, which may hold a password.
pub(crate) fn web_address(text: &str) -> Result<Url, String> {
    Url::parse(text).ok().filter(is_web).ok_or_else(|| {
        "expected a URL that starts with http:// or https://, such as http://127.0.0.1:8080/".into()
    })
}

/// Without the parts that may hold a secret.
pub(crate) fn public(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Holds back what arrives until something has been written. A script behind `nc -l` answers as soon
/// as it is connected to, and hyper takes an answer that comes before its request for an error.
struct WriteFirst {
    stream: Connection,
    has_written: bool,
    reader: Option<Waker>,
}

impl WriteFirst {
    fn new(stream: Connection) -> Self {
        Self { stream, has_written: false, reader: None }
    }
}

impl AsyncRead for WriteFirst {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if !self.has_written {
            self.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for WriteFirst {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.has_written = true;
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
