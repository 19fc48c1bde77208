//! Writes down every command that the tests apply, with what it did.
//!
//! With `RECORD_LOG=FILE` the steps go to that file, for a later release to replay.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::sync::{LazyLock, Mutex};

use muster_fsm::State;
use prost::Message;
use sha2::{Digest, Sha256};

/// A state goes by a hash of its snapshot. It is the result of an earlier step, or it is given.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Step {
    #[prost(bytes, tag = "1")]
    pub(crate) state_before: Vec<u8>,
    #[prost(bytes, optional, tag = "2")]
    pub(crate) snapshot_before: Option<Vec<u8>>,
    #[prost(bytes, tag = "3")]
    pub(crate) command: Vec<u8>,
    #[prost(bytes, tag = "4")]
    pub(crate) outcome: Vec<u8>,
    #[prost(bytes, tag = "5")]
    pub(crate) state_after: Vec<u8>,
}

struct Recorder {
    file: File,
    states: BTreeSet<Vec<u8>>,
    steps: BTreeSet<(Vec<u8>, Vec<u8>)>,
}

static RECORDER: LazyLock<Option<Mutex<Recorder>>> = LazyLock::new(|| {
    let file = File::create(std::env::var_os("RECORD_LOG")?).unwrap();
    Some(Mutex::new(Recorder { file, states: BTreeSet::new(), steps: BTreeSet::new() }))
});

pub(crate) fn name_of(state: &State) -> Vec<u8> {
    Sha256::digest(crate::snapshot(state))[..8].to_vec()
}

pub(crate) fn record(before: &State, command: &[u8], outcome: &[u8], after: &State) {
    let Some(recorder) = &*RECORDER else { return };
    let mut recorder = recorder.lock().unwrap();
    let state_before = name_of(before);
    if !recorder.steps.insert((state_before.clone(), command.to_vec())) {
        return;
    }
    let is_new = recorder.states.insert(state_before.clone());
    let step = Step {
        state_before,
        snapshot_before: is_new.then(|| crate::snapshot(before)),
        command: command.to_vec(),
        outcome: outcome.to_vec(),
        state_after: name_of(after),
    };
    recorder.states.insert(step.state_after.clone());
    recorder.file.write_all(&step.encode_length_delimited_to_vec()).unwrap();
}
