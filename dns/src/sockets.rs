//! DNS over UDP and TCP. Transport only.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use muster_platform::{Connection, DatagramSocket, Listener, Network};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::directory::Directory;
use crate::reply::{LARGEST_UDP_BYTES, Transport};
use crate::responder::Responder;

/// Past this, queries wait in the socket's buffer, and the kernel drops what that cannot hold.
const UDP_QUERIES_AT_ONCE: usize = 1024;
/// For a query to arrive whole and its answer to be taken.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Sockets {
    udp: Arc<dyn DatagramSocket>,
    tcp: Box<dyn Listener>,
}

impl Sockets {
    pub async fn bind(network: &dyn Network, address: &str) -> io::Result<Self> {
        let tcp = network.listen(address).await?;
        let udp = network.bind_udp(tcp.address()).await?.into();
        Ok(Self { udp, tcp })
    }

    pub fn address(&self) -> SocketAddr {
        self.tcp.address()
    }
}

/// Runs until it is dropped.
pub async fn serve(
    sockets: Sockets,
    responder: Responder<impl Directory>,
    max_connections: usize,
) -> Infallible {
    let responder = Arc::new(responder);
    tokio::select! {
        never = serve_udp(sockets.udp, &responder) => never,
        never = serve_tcp(&*sockets.tcp, &responder, max_connections) => never,
    }
}

async fn serve_udp(
    socket: Arc<dyn DatagramSocket>,
    responder: &Arc<Responder<impl Directory>>,
) -> Infallible {
    let slots = Arc::new(Semaphore::new(UDP_QUERIES_AT_ONCE));
    let mut buffer = vec![0; LARGEST_UDP_BYTES.into()];
    loop {
        let slot = slots.clone().acquire_owned().await;
        let Ok((length, route)) = socket.receive(&mut buffer).await else { continue };
        let request = buffer[..length].to_vec();
        let socket = socket.clone();
        let responder = responder.clone();
        tokio::spawn(async move {
            if let Some(reply) = responder.respond(&request, Transport::Udp).await {
                let _ = socket.reply(&reply, route).await;
            }
            drop(slot);
        });
    }
}

async fn serve_tcp(
    socket: &(dyn Listener + 'static),
    responder: &Arc<Responder<impl Directory>>,
    max_connections: usize,
) -> Infallible {
    let slots = Arc::new(Semaphore::new(max_connections));
    loop {
        let (mut stream, _) = socket.next_connection().await;
        let Ok(slot) = slots.clone().try_acquire_owned() else { continue };
        let responder = responder.clone();
        tokio::spawn(async move {
            while let Ok(Ok(())) = timeout(TCP_TIMEOUT, exchange(&mut stream, &responder)).await {}
            drop(slot);
        });
    }
}

async fn exchange(
    stream: &mut Connection,
    responder: &Responder<impl Directory>,
) -> io::Result<()> {
    let mut request = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut request).await?;
    let reply =
        responder.respond(&request, Transport::Tcp).await.ok_or(io::ErrorKind::InvalidData)?;
    let length = (reply.len() as u16).to_be_bytes();
    stream.write_all(&[&length[..], &reply].concat()).await
}
