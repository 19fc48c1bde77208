#![allow(clippy::unwrap_used, clippy::panic)]

mod golden;
mod model;
mod receipts;

use muster_fsm::log::{Outcome, Write, outcome};
use muster_fsm::{Origin, State, Topic};
use muster_proto::check::Problems;
use muster_proto::{Error, FIRST_VERSION};
use prost::Message;

/// What the leader would log for `write`. Its random values are fixed.
fn command(write: Write, origin: &Origin) -> Vec<u8> {
    write.into_command(origin, || "generated".into()).0.encode_to_vec()
}

fn apply(state: &mut State, command: &[u8]) -> (Result<outcome::Result, Error>, Vec<Topic>) {
    let mut woken = Vec::new();
    let outcome = state.apply(command, &FIRST_VERSION, &mut woken).unwrap();
    woken.sort();
    woken.dedup();
    (Outcome::decode(&outcome[..]).unwrap().into_result(), woken)
}

/// Checks and applies, as the leader does.
fn submit(
    state: &mut State,
    write: Write,
    origin: &Origin,
) -> (Result<outcome::Result, Error>, Vec<Topic>) {
    match write.check(Problems::default(), state) {
        Ok(()) => apply(state, &command(write, origin)),
        Err(refusal) => (Err(refusal), Vec::new()),
    }
}

fn snapshot(state: &State) -> Vec<u8> {
    let mut bytes = Vec::new();
    state.write_snapshot(&mut bytes).unwrap();
    bytes
}

fn reloaded(state: &State) -> State {
    State::read_snapshot(&mut &snapshot(state)[..], &FIRST_VERSION).unwrap()
}
