//! Takes a parsed input on to the state, where a parser that accepts too much would do its harm.

use muster_fsm::log::{Command, Outcome, RaiseVersion, Write};
use muster_fsm::{Effects, Origin, State};
use muster_proto::Error;
use muster_proto::check::Problems;
use muster_proto::versions::VERSION_0_2;
use prost::Message;

/// Every id and secret that the leader generates.
pub(crate) const UUID: &str = "00000000-0000-4000-8000-000000000001";

pub(crate) fn new_cluster() -> State {
    let mut state = State::default();
    let raise = Command::raise_version(&VERSION_0_2, RaiseVersion::default());
    state.apply(raise, &VERSION_0_2, &mut Effects::default()).unwrap();
    state
}

/// Checks and applies a write, as the leader does. Returns whether it was accepted.
pub(crate) fn submit(state: &mut State, request: impl Into<Write>) -> bool {
    let write = request.into();
    let result = write.check(Problems::default(), state).and_then(|()| {
        let origin = Origin { datacenter: "dc1", ..Origin::default() };
        let (command, _) = write.into_command(&origin, || UUID.into());
        let outcome = state.apply(command, &VERSION_0_2, &mut Effects::default()).unwrap();
        Outcome::decode(&outcome[..]).unwrap().into_result()
    });
    result.inspect_err(assert_is_plain).is_ok()
}

/// A message may have several lines, and no other character that a terminal would act on.
pub(crate) fn assert_is_plain(error: &Error) {
    assert!(!error.message().contains(|c: char| c.is_control() && c != '\n'), "{error:?}");
}

/// A server must be able to start from the snapshot of any state that it has reached.
pub(crate) fn assert_survives_a_restart(state: &State) {
    let mut snapshot = Vec::new();
    state.write_snapshot(&mut snapshot).unwrap();
    let reloaded = State::read_snapshot(&mut &snapshot[..], &VERSION_0_2).unwrap();
    assert_eq!(reloaded.digest(), state.digest());
}
