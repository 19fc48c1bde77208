//! gRPC on a bare HTTP/2 connection, one call at a time.
//!
//! The load shares its cores with the servers, so this client is as lean as those for HTTP and ZooKeeper:
//! a call is one write and, usually, one read. It never decodes a header. A call that fails has no message.

use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const INITIAL_WINDOW_SIZE: u16 = 4;
/// No connection here receives this much, so no window is ever opened again.
const WINDOW_BYTES: u32 = (1 << 31) - (1 << 16);
/// Comes before each message: that it is not compressed, and its length.
const PREFIX_BYTES: usize = 5;

/// HPACK's names for `:method: POST` and `:scheme: http`.
const POST_OVER_HTTP: [u8; 2] = [0x83, 0x86];
/// Starts a header that the server is to remember.
const REMEMBERED: u8 = 0x40;
/// Names the header that was remembered last. Those before it follow.
const LAST_REMEMBERED: u8 = 0x80 | 62;

pub(crate) struct BareGrpc {
    pub(super) address: String,
    stream: BufReader<TcpStream>,
    /// Frames that wait for the next write.
    outgoing: Vec<u8>,
    /// The method that the server remembers the headers of.
    last_path: &'static str,
    stream_id: u32,
    received: Vec<u8>,
}

impl BareGrpc {
    pub(super) async fn connect(address: &str) -> Option<Self> {
        let stream = TcpStream::connect(address).await.ok()?;
        stream.set_nodelay(true).ok()?;
        let mut grpc = Self {
            address: address.into(),
            stream: BufReader::new(stream),
            outgoing: PREFACE.into(),
            last_path: "",
            stream_id: 0,
            received: Vec::new(),
        };
        let window = WINDOW_BYTES.to_be_bytes();
        grpc.queue(SETTINGS, 0, 0, &[&INITIAL_WINDOW_SIZE.to_be_bytes()[..], &window].concat());
        grpc.queue(WINDOW_UPDATE, 0, 0, &window);
        grpc.flush().await.map(|()| grpc)
    }

    pub(super) async fn call<T: Message + Default>(
        &mut self,
        path: &'static str,
        request: impl Message,
    ) -> Option<T> {
        self.begin(path, &request, END_STREAM).await?;
        while !self.receive_frame().await? {}
        self.take_message()
    }

    /// Begins a call whose answers [`Self::next_answer`] gives.
    pub(super) async fn open(&mut self, path: &'static str, request: impl Message) -> Option<()> {
        self.begin(path, &request, 0).await
    }

    pub(super) async fn next_answer<T: Message + Default>(&mut self) -> Option<T> {
        loop {
            if let Some(answer) = self.take_message() {
                return Some(answer);
            }
            self.flush().await?;
            if self.receive_frame().await? {
                return None;
            }
        }
    }

    async fn begin(&mut self, path: &'static str, request: &impl Message, flags: u8) -> Option<()> {
        self.stream_id = (self.stream_id + 1) | 1;
        self.received.clear();
        let headers = self.headers_for(path);
        self.queue(HEADERS, END_HEADERS, self.stream_id, &headers);
        let mut data = [&[0][..], &(request.encoded_len() as u32).to_be_bytes()].concat();
        request.encode(&mut data).unwrap();
        self.queue(DATA, flags, self.stream_id, &data);
        self.flush().await
    }

    fn headers_for(&mut self, path: &'static str) -> Vec<u8> {
        let headers = [
            (":path", path),
            (":authority", &self.address),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
        ];
        let mut block = POST_OVER_HTTP.to_vec();
        if std::mem::replace(&mut self.last_path, path) == path {
            block.extend((0..headers.len() as u8).rev().map(|age| LAST_REMEMBERED + age));
            return block;
        }
        for (name, value) in headers {
            block.push(REMEMBERED);
            for text in [name, value] {
                block.push(text.len() as u8);
                block.extend(text.bytes());
            }
        }
        block
    }

    fn queue(&mut self, kind: u8, flags: u8, stream_id: u32, payload: &[u8]) {
        self.outgoing.extend(&(payload.len() as u32).to_be_bytes()[1..]);
        self.outgoing.extend([kind, flags]);
        self.outgoing.extend(stream_id.to_be_bytes());
        self.outgoing.extend(payload);
    }

    async fn flush(&mut self) -> Option<()> {
        self.stream.write_all(&self.outgoing).await.ok()?;
        self.outgoing.clear();
        Some(())
    }

    /// Returns whether the call has ended, or `None` if it has broken off.
    async fn receive_frame(&mut self) -> Option<bool> {
        let mut head = [0; 9];
        self.stream.read_exact(&mut head).await.ok()?;
        let [a, b, c, kind, flags, stream_id @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
        self.stream.read_exact(&mut payload).await.ok()?;
        let is_of_call = u32::from_be_bytes(stream_id) == self.stream_id;
        match kind {
            DATA if is_of_call => self.received.extend(payload),
            SETTINGS if flags & ACK == 0 => self.queue(SETTINGS, ACK, 0, &[]),
            PING if flags & ACK == 0 => self.queue(PING, ACK, 0, &payload),
            RST_STREAM if is_of_call => return None,
            GOAWAY => return None,
            _ => {}
        }
        Some(is_of_call && matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0)
    }

    fn take_message<T: Message + Default>(&mut self) -> Option<T> {
        let (&[_, length @ ..], rest) = self.received.split_first_chunk::<PREFIX_BYTES>()?;
        let message = rest.get(..u32::from_be_bytes(length) as usize)?;
        let decoded = T::decode(message).unwrap();
        self.received.drain(..PREFIX_BYTES + message.len());
        Some(decoded)
    }
}
