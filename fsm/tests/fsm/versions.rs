//! What a command needs, what a server does with one that is too new, and that wording is not state.

use muster_fsm::log::record::Content;
use muster_fsm::log::{Command, Outcome, Record, Write, outcome};
use muster_fsm::{Origin, State, next_record};
use muster_proto::v1::*;
use muster_proto::versions::{Marks, VERSION_0_2, cluster_version_of, requirement_of};
use muster_proto::{FIRST_VERSION, Version};
use prost::Message;

use crate::{NEWEST_VERSION, apply, command, snapshot, submit, try_apply};

/// Field 1000, with the value 1.
const UNKNOWN_FIELD: [u8; 3] = [0xc0, 0x3e, 1];

fn at_version(version: &Version) -> State {
    let mut state = State::default();
    let raise = Command::raise_version(version, Default::default());
    apply(&mut state, &raise.encode_to_vec()).0.unwrap();
    state
}

fn with_records(state: &State, edit: impl Fn(Record) -> Vec<u8>) -> std::io::Result<State> {
    let original = snapshot(state);
    let mut input = &original[..];
    let mut edited = Vec::new();
    let mut buffer = Vec::new();
    while next_record(&mut input, &mut buffer).unwrap() {
        let bytes = edit(Record::decode_length_delimited(&buffer[..]).unwrap());
        prost::encode_length_delimiter(bytes.len(), &mut edited).unwrap();
        edited.extend(bytes);
        buffer.clear();
    }
    State::read_snapshot(&mut &edited[..], &NEWEST_VERSION)
}

#[test]
fn the_cluster_version_skips_releases_that_change_nothing_in_it() {
    for (release, expected) in [("0.1.7", "0.1.0"), ("0.2.0-rc.1", "0.1.0"), ("0.2.3", "0.2.0")] {
        assert_eq!(cluster_version_of(&release.parse().unwrap()).to_string(), expected);
    }
}

#[test]
fn the_client_and_the_leader_derive_the_same_version_from_the_fields_in_use() {
    for (if_index, expected) in [(None, None), (Some(0), Some(&VERSION_0_2))] {
        let request = DeleteInstanceRequest { id: "a".into(), if_index, ..Default::default() };
        let write = Write::from(request.clone());
        let encoded = command(write.clone(), &Origin::default(), "");
        let found =
            [requirement_of(&request), write.requirement(), Command::requirement_of(&encoded)];
        assert_eq!(found.map(|feature| feature.map(|feature| &feature.version)), [expected; 3]);
    }
}

#[test]
fn a_mark_is_found_in_nested_messages_maps_and_values_of_enums() {
    let source = r#"syntax = "proto3";
        package p;
        enum Color {
          RED = 0;
          // Since 0.3.0.
          BLUE = 1;
        }
        message Outer {
          message Inner {
            // It counts. Since 0.2.0.
            uint32 count = 1;
            Color color = 2;
            Outer outer = 3;
          }
          repeated Inner inners = 1;
          repeated Color colors = 2;
          map<string, Inner> by_name = 3;
          string text = 4;
        }"#;
    let file = protox::file::File::from_source("p.proto", source).unwrap();
    struct Only(protox::file::File);
    impl protox::file::FileResolver for Only {
        fn open_file(&self, _: &str) -> Result<protox::file::File, protox::Error> {
            Ok(self.0.clone())
        }
    }
    let mut compiler = protox::Compiler::with_file_resolver(Only(file));
    compiler.include_source_info(true).open_file("p.proto").unwrap();
    let marks = Marks::read(&compiler.encode_file_descriptor_set());
    let cases: [(&[u8], _); 7] = [
        (&[0x22, 2, 0x08, 1, 0x0a, 0], None),
        (&[0x12, 2, 0, 0], None),
        (&[0x0a, 2, 0x08, 1], Some("count")),
        (&[0x12, 2, 0, 1], Some("BLUE")),
        (&[0x0a, 2, 0x10, 1, 0x0a, 2, 0x08, 1], Some("BLUE")),
        (&[0x1a, 4, 0x12, 2, 0x08, 1], Some("count")),
        (&[0x0a, 6, 0x1a, 4, 0x0a, 2, 0x08, 1], Some("count")),
    ];
    for (bytes, expected) in cases {
        let found = marks.requirement_of_encoded("p.Outer", bytes);
        assert_eq!(found.map(|feature| &*feature.name), expected, "{bytes:?}");
    }
}

#[test]
fn a_server_stops_at_an_unknown_field_in_a_command_or_in_a_snapshot() {
    let mut state = at_version(&VERSION_0_2);
    let wrap = |key: u8, inner: &[u8]| [&[key, inner.len() as u8], inner].concat();
    let request = PutNamespaceRequest { name: "a".into(), ..Default::default() }.encode_to_vec();
    let sound = wrap(0x2a, &wrap(0x1a, &request));
    let nested = wrap(0x2a, &wrap(0x1a, &[&request[..], &UNKNOWN_FIELD].concat()));
    for unknown in [[&sound[..], &UNKNOWN_FIELD].concat(), nested] {
        let error = try_apply(&mut state, &unknown).err().unwrap();
        assert!(error.to_string().contains("upgrade this server"), "{error}");
    }
    apply(&mut state, &sound).0.unwrap();

    with_records(&state, |record| record.encode_to_vec()).unwrap();
    let extended =
        with_records(&state, |record| [record.encode_to_vec(), UNKNOWN_FIELD.into()].concat());
    assert_eq!(extended.err().unwrap().kind(), std::io::ErrorKind::Unsupported);
}

/// The same state as a release would hold it whose refusals are far longer.
fn reworded(state: &State) -> State {
    let edit = |mut record: Record| {
        if let Some(Content::StoredOutcome(stored_outcome)) = &mut record.content {
            let mut outcome = Outcome::decode(&stored_outcome.outcome[..]).unwrap();
            if let Some(outcome::Result::Refusal(refusal)) = &mut outcome.result {
                refusal.message = "word ".repeat(200);
            }
            stored_outcome.outcome = outcome.encode_to_vec();
        }
        record.encode_to_vec()
    };
    with_records(state, edit).unwrap()
}

fn retire(state: &mut State, name: &str, request_id: &str, clock_ms: u64) -> Reason {
    let origin = Origin { request_id, clock_ms, ..Origin::default() };
    let request = RetireIdentityRequest { name: name.into() };
    submit(state, request.into(), &origin).0.unwrap_err().reason()
}

#[test]
fn wording_decides_when_outcomes_expire_only_at_the_first_version() {
    let mut state = at_version(&FIRST_VERSION);
    for id in 0..8000 {
        retire(&mut state, "a", &id.to_string(), 0);
    }
    // A request id that is still remembered conflicts with another request.
    let late_retry = |state: &State| retire(&mut state.clone(), "b", "0", 60_001);
    let mut other = reworded(&state);
    assert_eq!((late_retry(&state), late_retry(&other)), (Reason::Conflict, Reason::NotFound));

    let raise = Command::raise_version(&VERSION_0_2, Default::default()).encode_to_vec();
    for state in [&mut state, &mut other] {
        apply(state, &raise).0.unwrap();
        assert_eq!(late_retry(state), Reason::Conflict);
        assert_eq!(late_retry(&crate::reloaded(state)), Reason::Conflict);
    }
}

#[test]
fn the_digest_covers_stored_outcomes_but_not_their_wording() {
    let mut state = at_version(&VERSION_0_2);
    let without_outcome = state.digest();
    retire(&mut state, "a", "id", 0);
    assert_ne!(state.digest(), without_outcome);
    assert_ne!(snapshot(&reworded(&state)), snapshot(&state));
    assert_eq!(reworded(&state).digest(), state.digest());
}

#[test]
fn a_long_refusal_is_stored_cut_since_its_length_does_not_count() {
    let mut state = at_version(&VERSION_0_2);
    let instance = |at: usize| {
        muster_proto::message!(Instance {
            id: at.to_string(),
            service_name: "web".into(),
            namespace: "none".into(),
        })
    };
    let request =
        RegisterInstancesRequest { instances: (0..500).map(instance).collect(), if_index: None };
    let origin = Origin { request_id: "id", ..Origin::default() };
    let [first, retry] =
        [(); 2].map(|()| submit(&mut state, request.clone().into(), &origin).0.unwrap_err());
    assert_eq!((first.message().lines().count(), retry.reason()), (500, first.reason()));
    let kept = retry.message().strip_suffix("\nand more").unwrap();
    assert!(kept.len() <= 1024 && first.message().starts_with(kept));
}
