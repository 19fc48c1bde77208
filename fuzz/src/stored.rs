//! The targets for what is read from disk.

use std::io::Write;

use muster_fsm::log::{Command, RestoreEnd, RestoreStep};
use muster_fsm::{Effects, State};
use muster_platform::System;
use muster_proto::versions::VERSION_0_2;
use muster_raft::ChunkWriter;
use muster_server::backup::inspect;

use crate::leader::{assert_is_plain, assert_survives_a_restart, new_cluster, submit};

pub(crate) fn frame(input: &[u8]) {
    assert!(muster_raft::check_decoders(input));
    // What the frames carry: a snapshot's records, and commands.
    let _ = State::read_snapshot(&mut &*input, &VERSION_0_2);
    if let Ok(command) = Command::read(input) {
        let _ = new_cluster().apply(command, &VERSION_0_2, &mut Effects::default());
    }
}

pub(crate) fn segment(input: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(muster_raft::check_segment(&System, file.path(), input).unwrap());
}

/// The input is tried as a whole file, and as the records of one whose checksums fit.
pub(crate) fn backup(input: &[u8]) {
    let _ = inspect(input, &VERSION_0_2).inspect_err(assert_is_plain);

    let mut chunks = ChunkWriter::new(b"muster backup 1\n".to_vec());
    let empty_header = [0];
    chunks.write_all(&empty_header).unwrap();
    chunks.flush().unwrap();
    chunks.write_all(input).unwrap();
    let file = chunks.finish().unwrap();
    if let Ok(summary) = inspect(&file[..], &VERSION_0_2).inspect_err(assert_is_plain) {
        let end = Some(RestoreEnd { digest: summary.digest.to_vec(), ..RestoreEnd::default() });
        let mut state = new_cluster();
        submit(&mut state, RestoreStep { records: input.to_vec(), end, ..RestoreStep::default() });
        assert_survives_a_restart(&state);
    }
}
