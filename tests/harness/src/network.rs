//! Partitions and slow links without root: servers dial one another through TCP relays.
//!
//! A relay learns who is calling from the user agent in the connection's first HTTP/2 headers.
//! A cut link holds its bytes and closes nothing, as a network that drops packets does. Clients learn
//! the relays' addresses from the servers, and no fault applies to their connections.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

const PREFACE_BYTES: usize = 24;
const HEADERS_FRAME: u8 = 1;

/// What happens to the connections that one server makes to another. Those that the other makes
/// are a separate link, which is how a partition can be one-way.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Link {
    pub cut: bool,
    /// In each direction.
    pub delay: Duration,
    /// For each connection.
    pub bytes_per_second: Option<u32>,
    /// The first connection to carry this much is reset, and the setting is then cleared.
    pub break_after_bytes: Option<usize>,
}

type Links = watch::Sender<BTreeMap<(usize, usize), Link>>;

#[derive(Default)]
pub struct Network {
    links: Links,
    relays: JoinSet<()>,
}

impl Network {
    pub fn set(&self, from: usize, to: usize, link: Link) {
        self.links.send_modify(|links| _ = links.insert((from, to), link));
    }

    pub fn get(&self, from: usize, to: usize) -> Link {
        self.links.borrow().get(&(from, to)).copied().unwrap_or_default()
    }

    /// Cuts every link, in both directions, between the two groups.
    pub fn partition(&self, one: &[usize], other: &[usize]) {
        for (&a, &b) in
            one.iter().flat_map(|a| other.iter().map(move |b| (a, b))).filter(|(a, b)| a != b)
        {
            self.set(a, b, Link { cut: true, ..Link::default() });
            self.set(b, a, Link { cut: true, ..Link::default() });
        }
    }

    pub fn heal(&self) {
        self.links.send_modify(BTreeMap::clear);
    }

    pub(crate) fn relay(&mut self, listen: &str, target: &str, to: usize) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(listen.parse().unwrap()).unwrap();
        let listener = socket.listen(1024).unwrap();
        let target = target.to_owned();
        let links = self.links.clone();
        self.relays.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (caller, _) = listener.accept().await.unwrap();
                connections.spawn(connect(caller, target.clone(), to, links.clone()));
                while let Some(ended) = connections.try_join_next() {
                    let _closed_or_reset = ended.expect("a relayed connection has panicked");
                }
            }
        });
    }
}

/// A relay that has panicked is a fault that the test did not ask for, so the test fails.
impl Drop for Network {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let ended = self.relays.try_join_next();
            assert!(!ended.is_some_and(|ended| ended.is_err_and(|error| error.is_panic())));
        }
    }
}

async fn connect(mut caller: TcpStream, target: String, to: usize, links: Links) -> io::Result<()> {
    let mut callee = TcpStream::connect(target).await?;
    caller.set_nodelay(true)?;
    callee.set_nodelay(true)?;
    let (from, opening) = identify(&mut caller).await?;
    let Some(from) = from else {
        callee.write_all(&opening).await?;
        return copy_bidirectional(&mut caller, &mut callee).await.map(drop);
    };
    let ends = (from, to);
    open(&links, ends).await;
    callee.write_all(&opening).await?;
    let (caller_in, caller_out) = caller.into_split();
    let (callee_in, callee_out) = callee.into_split();
    tokio::select! {
        ended = carry(caller_in, callee_out, ends, &links) => ended,
        ended = carry(callee_in, caller_out, ends, &links) => ended,
    }
}

/// Returns the caller's position if it is a server, and the bytes that were read to learn it.
async fn identify(caller: &mut TcpStream) -> io::Result<(Option<usize>, Vec<u8>)> {
    let mut seen = vec![0; PREFACE_BYTES];
    caller.read_exact(&mut seen).await?;
    loop {
        let mut head = [0; 9];
        caller.read_exact(&mut head).await?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        caller.read_exact(&mut payload).await?;
        seen.extend(head.iter().chain(&payload));
        if head[3] == HEADERS_FRAME {
            let headers = loona_hpack::Decoder::new().decode(&payload).unwrap();
            let (_, agent) = headers.into_iter().find(|(name, _)| name == b"user-agent").unwrap();
            let agent = String::from_utf8(agent).unwrap();
            let position = agent.strip_prefix("muster-server/s");
            let position = position.map(|rest| rest.split(' ').next().unwrap().parse().unwrap());
            return Ok((position, seen));
        }
    }
}

/// Waits while the link is cut.
async fn open(links: &Links, ends: (usize, usize)) -> Link {
    let mut changes = links.subscribe();
    let links = changes.wait_for(|links| !links.get(&ends).is_some_and(|link| link.cut)).await;
    links.unwrap().get(&ends).copied().unwrap_or_default()
}

async fn carry(
    mut input: OwnedReadHalf,
    mut output: OwnedWriteHalf,
    ends: (usize, usize),
    links: &Links,
) -> io::Result<()> {
    let (wire, mut arrivals) = mpsc::channel(16);
    let reading = async move {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(read @ 1..) = input.read(&mut buffer).await {
            let _ = wire.send((Instant::now(), buffer[..read].to_vec())).await;
        }
        drop(wire);
        std::future::pending().await
    };
    let writing = async {
        let mut carried = 0;
        while let Some((sent, bytes)) = arrivals.recv().await {
            let link = open(links, ends).await;
            if !link.delay.is_zero() {
                sleep_until(sent + link.delay).await;
            }
            if let Some(rate) = link.bytes_per_second {
                sleep(Duration::from_secs(bytes.len() as u64) / rate).await;
            }
            carried += bytes.len();
            if link.break_after_bytes.is_some_and(|limit| carried >= limit) {
                links.send_modify(|links| links.entry(ends).or_default().break_after_bytes = None);
                return Ok(());
            }
            output.write_all(&bytes).await?;
        }
        // Not even the end of a connection crosses a cut link.
        open(links, ends).await;
        Ok(())
    };
    tokio::select! {
        ended = reading => ended,
        ended = writing => ended,
    }
}
