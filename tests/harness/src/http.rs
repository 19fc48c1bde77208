//! A small HTTP client that never retries or redirects, so a test sees each answer as it was sent.

use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

#[derive(Debug, Clone)]
pub struct Request {
    address: String,
    method: String,
    path: String,
    headers: Vec<(String, String)>,
    body: Bytes,
}

impl Request {
    pub fn new(address: &str, method: &str, path: &str) -> Self {
        let address = address.into();
        let method = method.into();
        let path = path.into();
        Self { address, method, path, headers: Vec::new(), body: Bytes::new() }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: Value) -> Self {
        self.body(body.to_string())
    }

    /// On a connection of its own.
    pub async fn try_send(self) -> io::Result<Reply> {
        Connection::open(&self.address).await?.send(self).await
    }

    pub async fn send(self) -> Reply {
        let what = format!("{} {}", self.method, self.path);
        self.try_send().await.unwrap_or_else(|error| panic!("{what}: {error}"))
    }

    /// With `secret` as its credential.
    pub fn token(self, secret: &str) -> Self {
        self.header("X-Nomad-Token", secret)
    }

    /// As [`Self::send`], but leaves the body of a 200 unread, since it may have no end.
    pub async fn head(self) -> Reply {
        let (head, body) =
            Connection::open(&self.address).await.unwrap().begin(self).await.unwrap().into_parts();
        let body = if head.status == 200 {
            Bytes::new()
        } else {
            body.collect().await.unwrap().to_bytes()
        };
        Reply { status: head.status.as_u16(), headers: head.headers, body }
    }

    /// Returns once a 200 has begun.
    pub async fn lines(self) -> Lines {
        let response = Connection::open(&self.address).await.unwrap().begin(self).await.unwrap();
        assert_eq!(response.status(), 200);
        Lines { body: response.into_body(), unread: Vec::new() }
    }

    /// Sends it as a careful script would: with an idempotency key, and again after a 503 or 504.
    pub async fn settle(mut self) -> Reply {
        if !self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("idempotency-key")) {
            self = self.header("Idempotency-Key", &rand::random::<u128>().to_string());
        }
        let is_settled = |reply: &Reply| !matches!(reply.status, 503 | 504);
        crate::eventually("a settled answer", async || {
            crate::require(self.clone().send().await, is_settled)
        })
        .await
    }
}

/// One kept-alive connection.
pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn open(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) =
            handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub async fn send(&mut self, request: Request) -> io::Result<Reply> {
        let (head, body) = self.begin(request).await?.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }

    async fn begin(&mut self, request: Request) -> io::Result<hyper::Response<Incoming>> {
        let head = hyper::Request::builder()
            .method(&*request.method)
            .uri(request.path)
            .header("host", request.address);
        let head =
            request.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
        let request = head.body(Full::new(request.body)).unwrap();
        self.0.ready().await.map_err(io::Error::other)?;
        self.0.send_request(request).await.map_err(io::Error::other)
    }
}

/// An answer that goes on, with one JSON value to a line.
pub struct Lines {
    body: Incoming,
    unread: Vec<u8>,
}

impl Lines {
    /// All that is left, once the stream has ended.
    pub async fn rest(self) -> String {
        let rest = tokio::time::timeout(crate::PATIENCE, self.body.collect())
            .await
            .expect("the stream goes on");
        String::from_utf8([self.unread, rest.unwrap().to_bytes().into()].concat()).unwrap()
    }

    /// Skips keep-alives. Panics if the stream ends, or stays quiet for [`crate::PATIENCE`].
    pub async fn next(&mut self) -> Value {
        let deadline = tokio::time::Instant::now() + crate::PATIENCE;
        loop {
            while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                if line != b"{}\n" {
                    return serde_json::from_slice(&line).unwrap();
                }
            }
            let frame = tokio::time::timeout_at(deadline, self.body.frame())
                .await
                .expect("the stream is quiet");
            self.unread.extend(frame.expect("the stream ended").unwrap().into_data().unwrap());
        }
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    /// The body of a 200.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| std::str::from_utf8(value.as_bytes()).unwrap())
    }

    #[track_caller]
    pub fn index(&self) -> u64 {
        self.header("x-nomad-index")
            .unwrap_or_else(|| panic!("no index in {self:?}"))
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub fn assert_error(&self, status: u16, reason: &str, words: &str) {
        let seen = (self.status, self.header("x-muster-error"));
        assert_eq!(seen, (status, Some(reason)), "{}", self.text());
        assert!(self.text().contains(words), "{:?} lacks {words:?}", self.text());
    }
}
