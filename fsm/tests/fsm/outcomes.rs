//! What the scripts cannot show: the table of outcomes at its limits, and the bytes in the log.

use muster_fsm::log::{Command, Write};
use muster_fsm::{Origin, State};
use muster_proto::v1::*;
use muster_proto::{FIRST_VERSION, Version};
use prost::Message;

use crate::{apply, command, snapshot, submit};

fn retire(name: &str) -> Write {
    RetireIdentityRequest { name: name.into() }.into()
}

#[test]
fn a_crowded_table_keeps_each_outcome_for_a_minute_and_then_shrinks() {
    let mut state = State::default();
    let mut send = |name: &str, request_id: &str, clock_ms| {
        let origin = Origin { request_id, clock_ms, ..Origin::default() };
        submit(&mut state, retire(name), &origin).0.unwrap_err().reason()
    };
    for id in 0..60_000 {
        send("a", &id.to_string(), 0);
    }
    assert_eq!(send("b", "0", 60_000), Reason::Conflict);
    assert_eq!(send("b", "0", 60_001), Reason::NotFound);
}

#[test]
fn a_request_without_an_id_stores_nothing() {
    let mut state = State::default();
    let before = snapshot(&state);
    submit(&mut state, retire("a"), &Origin::default()).0.unwrap_err();
    assert_eq!(snapshot(&state), before);
}

#[test]
fn no_secret_reaches_the_log_or_a_snapshot() {
    let mut state = State::default();
    for (name, secret, expected) in
        [("a", "chosen-secret", "chosen-secret"), ("b", "", "made-up-0")]
    {
        let write = Write::from(RegisterNodeRequest {
            name: name.into(),
            secret: secret.into(),
            ..Default::default()
        });
        let origin =
            Origin { credential: "presented-token", request_id: name, ..Origin::default() };
        let made = std::cell::Cell::new(if secret.is_empty() { 0 } else { 5 });
        let (command, secret) =
            write.into_command(&origin, || format!("made-up-{}", made.replace(made.get() + 1)));
        assert_eq!(secret, expected);
        apply(&mut state, &command.encode_to_vec()).0.unwrap();
        for bytes in [command.encode_to_vec(), snapshot(&state)] {
            let text = String::from_utf8_lossy(&bytes);
            assert!(!text.contains(expected) && !text.contains("presented-token"), "{text}");
        }
    }
}

#[test]
fn a_server_stops_at_what_it_cannot_follow_and_the_version_never_falls() {
    let mut state = State::default();
    let raise =
        |to: &str| Command::raise_version(&to.parse().unwrap(), Default::default()).encode_to_vec();
    apply(&mut state, &raise("0.1.0")).0.unwrap();
    apply(&mut state, &raise("0.0.9")).0.unwrap();
    assert_eq!(*state.version(), FIRST_VERSION);

    let unknown_write = command(Write::default(), &Origin::default(), "");
    for unreadable in [raise("99.0.0"), unknown_write, vec![], vec![0xff]] {
        assert!(crate::try_apply(&mut state, &unreadable).is_err());
    }
    let error =
        State::read_snapshot(&mut &snapshot(&state)[..], &Version::new(0, 0, 9)).err().unwrap();
    assert!(error.to_string().contains("the cluster is at version 0.1.0"), "{error}");
}
