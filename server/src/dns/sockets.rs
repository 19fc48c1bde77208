//! DNS over UDP and TCP. Transport only.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::datagrams::Datagrams;
use super::reply::{LARGEST_UDP_BYTES, Transport};
use super::respond;
use crate::listener::{self, FileShare};
use crate::pipeline::Pipeline;

/// Past this, queries wait in the socket's buffer, and the kernel drops what that cannot hold.
const UDP_QUERIES_AT_ONCE: usize = 1024;
/// For a query to arrive whole and its answer to be taken.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Sockets {
    udp: Arc<Datagrams>,
    tcp: TcpListener,
    pub(crate) address: SocketAddr,
}

impl Sockets {
    pub(crate) async fn bind(address: &str) -> io::Result<Self> {
        let (tcp, address) = listener::bind(address).await?;
        Ok(Self { udp: Arc::new(Datagrams::bind(address).await?), tcp, address })
    }
}

/// Runs until it is dropped.
pub(crate) async fn serve(sockets: Sockets, pipeline: Arc<Pipeline>) {
    tokio::join!(serve_udp(sockets.udp, &pipeline), serve_tcp(sockets.tcp, &pipeline));
}

async fn serve_udp(socket: Arc<Datagrams>, pipeline: &Arc<Pipeline>) {
    let (slots, mut buffer) =
        (Arc::new(Semaphore::new(UDP_QUERIES_AT_ONCE)), vec![0; LARGEST_UDP_BYTES.into()]);
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((length, asker)) = socket.receive(&mut buffer).await else { continue };
        let (socket, pipeline, request) =
            (socket.clone(), pipeline.clone(), buffer[..length].to_vec());
        tokio::spawn(async move {
            if let Some(reply) = respond(&pipeline, &request, Transport::Udp).await {
                let _ = socket.reply(&reply, asker).await;
            }
            drop(slot);
        });
    }
}

async fn serve_tcp(socket: TcpListener, pipeline: &Arc<Pipeline>) {
    let slots = Arc::new(Semaphore::new(FileShare::Dns.connections()));
    loop {
        let mut stream = listener::accept(&socket).await;
        let Ok(slot) = slots.clone().try_acquire_owned() else { continue };
        let pipeline = pipeline.clone();
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            while let Ok(Ok(())) = timeout(TCP_TIMEOUT, exchange(&mut stream, &pipeline)).await {}
            drop(slot);
        });
    }
}

async fn exchange(stream: &mut TcpStream, pipeline: &Arc<Pipeline>) -> io::Result<()> {
    let mut request = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut request).await?;
    let reply =
        respond(pipeline, &request, Transport::Tcp).await.ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await
}
