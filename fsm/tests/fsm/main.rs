#![allow(clippy::unwrap_used, clippy::panic)]

mod access;
mod golden;
mod keys;
mod model;
mod outcomes;
mod rare_refusals;
mod recorder;
mod regions;
mod releases;
mod versions;

use muster_fsm::log::{Command, Outcome, Write, outcome};
use muster_fsm::{Change, Effects, Origin, Rights, State, Subscription, Unreadable};
use muster_proto::check::Problems;
use muster_proto::v1::{Event, StreamEventsRequest};
use muster_proto::versions::VERSION_0_2;
use muster_proto::{Error, Version};
use prost::Message;

const NEWEST_VERSION: Version = VERSION_0_2;

/// What the leader would log for `write`. Each of its random values is `random`.
fn command(write: Write, origin: &Origin, random: &str) -> Vec<u8> {
    write.into_command(origin, || random.into()).0.encode_to_vec()
}

type Applied = (Result<outcome::Result, Error>, Effects);

fn try_apply(state: &mut State, command: &[u8]) -> Result<Applied, Unreadable> {
    let mut effects = Effects::default();
    let before = state.clone();
    let outcome = state.apply(Command::read(command)?, &NEWEST_VERSION, &mut effects)?;
    recorder::record(&before, command, &outcome, state);
    effects.woken.sort();
    effects.woken.dedup();
    Ok((Outcome::decode(&outcome[..]).unwrap().into_result(), effects))
}

fn apply(state: &mut State, command: &[u8]) -> Applied {
    try_apply(state, command).unwrap()
}

/// Checks and applies, as the leader does.
fn submit(state: &mut State, write: Write, origin: &Origin) -> Applied {
    submit_with(state, write, origin, "generated")
}

fn submit_with(state: &mut State, write: Write, origin: &Origin, random: &str) -> Applied {
    match write.check(Problems::default(), state) {
        Ok(()) => apply(state, &command(write, origin, random)),
        Err(refusal) => (Err(refusal), Effects::default()),
    }
}

/// What a reader of every topic and namespace is sent.
fn events(effects: &Effects, include_critical: bool) -> Vec<Event> {
    let request =
        StreamEventsRequest { namespace: "*".into(), include_critical, ..Default::default() };
    let reader = Subscription::try_from(&request).unwrap();
    effects.changes.iter().filter_map(|(_, change)| event_for(&reader, change)).collect()
}

fn snapshot(state: &State) -> Vec<u8> {
    let mut bytes = Vec::new();
    state.write_snapshot(&mut bytes).unwrap();
    bytes
}

fn reloaded(state: &State) -> State {
    State::read_snapshot(&mut &snapshot(state)[..], &NEWEST_VERSION).unwrap()
}

fn event_for(reader: &Subscription, change: &Change) -> Option<muster_proto::v1::Event> {
    change.event(reader.includes_critical()).filter(|event| reader.takes(event, &Rights::UNCHECKED))
}
