use std::net::UdpSocket;

/// Below the range that the kernel gives to outgoing connections, so a port stays free while its
/// server is down.
const FIRST: u16 = 10_000;
const BLOCKS: u16 = 400;
const BLOCK_SIZE: u16 = 50;

/// Fifty consecutive TCP ports on loopback that no other test, in any process, will take.
pub struct Ports {
    pub first: u16,
    used: u16,
    /// Holding the block's last port number for UDP is the claim.
    _claim: UdpSocket,
}

impl Ports {
    pub fn claim() -> Self {
        let start = rand::random_range(0..BLOCKS);
        let mut blocks = (0..BLOCKS).map(|step| FIRST + (start + step) % BLOCKS * BLOCK_SIZE);
        let claimed = blocks.find_map(|first| {
            let _claim = UdpSocket::bind(("127.0.0.1", first + BLOCK_SIZE - 1)).ok()?;
            // Binds without listening: a child that is forked meanwhile must not hold the port.
            let is_free = |port| {
                let socket = tokio::net::TcpSocket::new_v4().unwrap();
                socket.set_reuseaddr(true).unwrap();
                socket.bind(([127, 0, 0, 1], port).into()).is_ok()
            };
            (first..first + BLOCK_SIZE).all(is_free).then_some(Self { first, used: 0, _claim })
        });
        claimed.expect("no free block of ports")
    }

    pub fn take(&mut self) -> String {
        assert!(self.used < BLOCK_SIZE, "the block of ports is used up");
        self.used += 1;
        format!("127.0.0.1:{}", self.first + self.used - 1)
    }
}
