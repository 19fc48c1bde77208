//! A web server for checks and proxies to call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::{eventually, require};

/// Gives every request the same answer, until it is dropped.
pub struct Backend {
    pub port: u16,
    status: Arc<AtomicU16>,
    connections: Arc<AtomicUsize>,
    _task: JoinSet<()>,
}

impl Backend {
    pub async fn start(address: &str, body: &str) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let status = Arc::new(AtomicU16::new(200));
        let connections = Arc::<AtomicUsize>::default();
        let port = listener.local_addr().unwrap().port();
        let mut task = JoinSet::new();
        let code = status.clone();
        let count = connections.clone();
        let body = body.to_owned();
        task.spawn(async move {
            loop {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                count.fetch_add(1, SeqCst);
                let code = code.load(SeqCst);
                let length = body.len();
                let answer = format!("HTTP/1.1 {code} \r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}");
                tokio::spawn(async move {
                    while stream.read_line(&mut String::new()).await.is_ok_and(|length| length > "\r\n".len()) {}
                    stream.write_all(answer.as_bytes()).await
                });
            }
        });
        Self { port, status, connections, _task: task }
    }

    pub fn answer_with(&self, status: u16) {
        self.status.store(status, SeqCst);
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    pub async fn is_called(&self, more_times: usize) {
        let goal = self.connections() + more_times;
        eventually("more calls", async || require(self.connections(), |&count| count >= goal))
            .await;
    }
}
