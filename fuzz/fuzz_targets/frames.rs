#![no_main]

use muster_fsm::State;
use muster_proto::versions::VERSION_0_2;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(muster_raft::check_decoders(bytes));
    // What the frames carry: a snapshot's records, and commands.
    let _ = State::read_snapshot(&mut &*bytes, &VERSION_0_2);
    if let Ok(command) = muster_fsm::log::Command::read(bytes) {
        let _ = State::default().apply(command, &VERSION_0_2, &mut Default::default());
    }
});
