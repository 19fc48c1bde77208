//! The least time that a replicated write can take on this machine.

use std::io::{Read, Seek, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use crate::figures::{ms, percentile};

const ROW: [u8; 300] = [b'x'; 300];

fn median_ms(mut step: impl FnMut() -> std::io::Result<()>) -> f64 {
    let time = |_| {
        let began = Instant::now();
        step().unwrap();
        ms(began.elapsed())
    };
    percentile(&(0..500).map(time).collect::<Vec<_>>(), 50)
}

pub(crate) fn describe() -> String {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&[0; 1 << 20])
        .and_then(|()| file.sync_all())
        .and_then(|()| file.rewind())
        .unwrap();
    let sync = median_ms(|| file.write_all(&ROW).and_then(|()| file.sync_data()));

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let far = listener.accept().unwrap().0;
    std::thread::spawn(move || std::io::copy(&mut &far, &mut &far));
    let trip =
        median_ms(|| near.write_all(&ROW).and_then(|()| near.read_exact(&mut [0; ROW.len()])));
    format!(
        "The floor is {:.2} ms: one overwrite with fdatasync, {sync:.2} ms, and two round trips of {trip:.3} ms.",
        sync + 2.0 * trip
    )
}
