//! Nomad's service API over HTTP, which muster speaks too.
//!
//! The load shares its cores with the servers, so the client is as bare as ZooKeeper's.

use std::sync::Arc;

use futures::{StreamExt, stream};
use memchr::memmem;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::Watcher;

#[derive(Clone, Default)]
pub(crate) struct Endpoint {
    pub(super) address: String,
    pub(super) tls: Option<TlsConnector>,
    pub(super) token: Option<Arc<str>>,
}

pub(crate) struct ServiceApi {
    endpoint: Endpoint,
    stream: BufReader<Either<TcpStream, Box<TlsStream<TcpStream>>>>,
}

pub(super) struct Reply {
    index: u64,
    pub(super) body: Vec<u8>,
}

impl Endpoint {
    pub(super) async fn open(&self) -> Option<ServiceApi> {
        let stream = TcpStream::connect(&self.address).await.ok()?;
        stream.set_nodelay(true).ok()?;
        let host = stream.peer_addr().ok()?.ip().into();
        let stream = match &self.tls {
            None => Either::Left(stream),
            Some(tls) => Either::Right(Box::new(tls.connect(host, stream).await.ok()?)),
        };
        Some(ServiceApi { endpoint: self.clone(), stream: BufReader::new(stream) })
    }
}

impl ServiceApi {
    /// `None` unless the answer is a 200.
    pub(super) async fn send(&mut self, method: &str, path: &str, body: String) -> Option<Reply> {
        let token = self.endpoint.token.as_ref();
        let headers = token.map(|token| format!("X-Nomad-Token: {token}\r\n")).unwrap_or_default();
        self.send_with(method, path, &headers, body).await
    }

    /// As [`Self::send`], with these lines of headers in place of the endpoint's token.
    pub(super) async fn send_with(
        &mut self,
        method: &str,
        path: &str,
        headers: &str,
        body: String,
    ) -> Option<Reply> {
        let address = &self.endpoint.address;
        let length = body.len();
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: {address}\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
        );
        self.stream.write_all(request.as_bytes()).await.ok()?;
        self.stream.flush().await.ok()?;

        // On loopback a head arrives in one piece.
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let received = self.stream.fill_buf().await.ok()?;
        let mut head = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(head_bytes) = head.parse(received).ok()? else {
            return None;
        };
        let number = |name: &str| {
            let header =
                head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
            std::str::from_utf8(header.value).ok()?.parse::<u64>().ok()
        };
        let status = head.code?;
        let length = number("content-length");
        let index = number("x-nomad-index").unwrap_or(0);
        self.stream.consume(head_bytes);
        let body = match length {
            Some(length) => self.take(length).await?,
            None => self.take_chunks().await?,
        };
        (status == 200).then_some(Reply { index, body })
    }

    async fn take(&mut self, bytes: u64) -> Option<Vec<u8>> {
        let mut taken = vec![0; bytes as usize];
        self.stream.read_exact(&mut taken).await.ok().map(|_| taken)
    }

    async fn take_chunks(&mut self) -> Option<Vec<u8>> {
        let mut body = Vec::new();
        loop {
            let mut line = String::new();
            self.stream.read_line(&mut line).await.ok()?;
            let bytes = u64::from_str_radix(line.trim(), 16).ok()?;
            body.extend(self.take(bytes + 2).await?.strip_suffix(b"\r\n")?);
            if bytes == 0 {
                return Some(body);
            }
        }
    }

    pub(super) async fn get(&mut self, path: &str) -> Option<Reply> {
        self.send("GET", path, String::new()).await
    }

    pub(super) async fn read(&mut self, service: &str) -> Option<usize> {
        self.get(&format!("/v1/service/{service}")).await.map(|reply| count_names(&reply))
    }

    pub(super) async fn list(&mut self) -> usize {
        count_names(&self.get("/v1/services").await.unwrap())
    }

    /// A blocking read takes a connection of its own.
    pub(super) async fn watch(&self, service: &str) -> Watcher {
        let mut api = self.endpoint.open().await.unwrap();
        let path = format!("/v1/service/{service}");
        let index = api.get(&path).await.unwrap().index;
        let wake_ups = stream::unfold((api, path, index), async |(mut api, path, index)| {
            let reply = api.get(&format!("{path}?index={index}")).await.unwrap();
            Some((numbers(&reply.body, "\"Port\":").max().unwrap(), (api, path, reply.index)))
        });
        wake_ups.boxed_local()
    }
}

fn count_names(reply: &Reply) -> usize {
    memmem::find_iter(&reply.body, "\"ServiceName\":").count()
}

/// The number after each `key`. Parsing all of an answer would cost more than serving it does.
pub(super) fn numbers<T>(json: &[u8], key: &'static str) -> impl Iterator<Item = T>
where
    T: std::str::FromStr<Err: std::fmt::Debug>,
{
    memmem::find_iter(json, key).map(move |at| {
        let digits = json[at + key.len()..].split(|byte| !byte.is_ascii_digit()).next().unwrap();
        std::str::from_utf8(digits).unwrap().parse().unwrap()
    })
}
