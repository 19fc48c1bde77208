#![no_main]

use muster_fsm::State;
use muster_proto::FIRST_VERSION;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(muster_raft::check_decoders(bytes));
    // What the frames carry: a snapshot's records, and commands.
    let _ = State::read_snapshot(&mut &*bytes, &FIRST_VERSION);
    if let Ok(command) = muster_fsm::log::Command::read(bytes) {
        let _ = State::default().apply(command, &FIRST_VERSION, &mut Default::default());
    }
});
