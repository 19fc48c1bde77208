//! This build against each release: the same results for the same log, and a mark on all that is new.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use muster_fsm::log::command::Action;
use muster_fsm::log::{self, Command, Outcome, Write};
use muster_fsm::{Effects, State};
use muster_proto::v1::Reason;
use muster_proto::versions::{CLUSTER_VERSIONS, mark_at};
use muster_proto::{FIRST_VERSION, Version};
use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto, FileDescriptorSet};

use crate::recorder::{Step, name_of};

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/releases");
const RENAMES: &str = include_str!("../../../tests/fixtures/renamed-protos.txt");

fn releases() -> Vec<(Version, PathBuf)> {
    let release = |dir: PathBuf| (dir.file_name().unwrap().to_str().unwrap().parse().unwrap(), dir);
    let found: Vec<_> =
        fs::read_dir(RELEASES).unwrap().map(|entry| release(entry.unwrap().path())).collect();
    assert!(!found.is_empty());
    found
}

fn recorded_steps(release: &std::path::Path) -> Vec<Step> {
    let bytes = fs::read(release.join("applied.log")).unwrap();
    let mut rest = &bytes[..];
    let next = || (!rest.is_empty()).then(|| Step::decode_length_delimited(&mut rest).unwrap());
    std::iter::from_fn(next).collect()
}

/// A failure means that servers of this build and of that release would diverge in one cluster.
/// The change that caused it, a new wording included, must wait for a new cluster version.
#[test]
fn every_recorded_command_gives_the_outcome_and_the_state_that_its_release_gave() {
    for (version, release) in releases() {
        let mut states = BTreeMap::new();
        for step in recorded_steps(&release) {
            if let Some(snapshot) = &step.snapshot_before {
                let state = State::read_snapshot(&mut &snapshot[..], &version).unwrap();
                states.insert(step.state_before.clone(), state);
            }
            let mut state: State = states[&step.state_before].clone();
            let command = Command::read(&step.command).unwrap();
            let outcome = state.apply(command.clone(), &version, &mut Effects::default()).unwrap();
            let decoded = |bytes: &[u8]| Outcome::decode(bytes).unwrap();
            assert_eq!(decoded(&outcome), decoded(&step.outcome), "{command:?}");
            assert_eq!(outcome, step.outcome, "{command:?}");
            assert_eq!(name_of(&state), step.state_after, "the state after {command:?}");
            states.insert(step.state_after, state);
        }
    }
}

#[test]
fn a_recorded_log_holds_every_command_of_its_release_and_every_reason_that_apply_gives() {
    for (_, release) in releases() {
        let mut actions = Vec::new();
        let mut writes = BTreeSet::new();
        let mut reasons = BTreeSet::new();
        for step in recorded_steps(&release) {
            let action = Command::read(&step.command).unwrap().action.unwrap();
            if let Action::Write(write) = &action {
                writes.insert(write.operation());
            }
            if !actions.contains(&std::mem::discriminant(&action)) {
                actions.push(std::mem::discriminant(&action));
            }
            let refusal = Outcome::decode(&step.outcome[..]).unwrap().refusal();
            reasons.extend(refusal.map(|refusal| refusal.reason()));
        }
        let schema = fs::read(release.join("protos.binpb")).unwrap();
        let files = FileDescriptorSet::decode(&schema[..]).unwrap().file;
        let choices = |name: &str| {
            let mut messages = files.iter().flat_map(|file| &file.message_type);
            let message = messages.find(|message| message.name() == name).unwrap();
            message.field.iter().filter(|field| field.oneof_index.is_some()).count()
        };
        assert_eq!((actions.len(), writes.len()), (choices("Command"), choices("Write")));
        use Reason::*;
        let expected = [Invalid, Denied, NotFound, Conflict, PoolExhausted, PoolFenced, NotApplied];
        assert!(reasons.is_superset(&expected.into()), "{reasons:?}");
    }
}

/// Each field of `Write`, and a write that sets that field to an empty request.
fn empty_writes() -> Vec<(String, Write)> {
    let files = FileDescriptorSet::decode(log::SCHEMA).unwrap().file;
    let mut messages = files.iter().flat_map(|file| &file.message_type);
    let fields = &messages.find(|message| message.name() == "Write").unwrap().field;
    let empty_write = |number: i32| {
        let mut bytes = Vec::new();
        prost::encoding::bytes::encode(number as u32, &Vec::new(), &mut bytes);
        Write::decode(&bytes[..]).unwrap()
    };
    fields.iter().map(|field| (field.name().into(), empty_write(field.number()))).collect()
}

fn since(write: &Write) -> Option<Version> {
    write.requirement().map(|feature| feature.version.clone())
}

/// The fields of each message, the values of each enum and the methods of each service, with their marks.
#[derive(Default)]
struct Members(BTreeMap<String, BTreeMap<String, Option<Version>>>);

impl Members {
    fn of(schemas: &[&[u8]]) -> Self {
        let mut members = Self::default();
        for file in
            schemas.iter().flat_map(|&schema| FileDescriptorSet::decode(schema).unwrap().file)
        {
            for (at, message) in (0..).zip(&file.message_type) {
                members.add_message(&file, file.package(), &[4, at], message);
            }
            for (at, enumeration) in (0..).zip(&file.enum_type) {
                members.add_enum(&file, file.package(), &[5, at], enumeration);
            }
            for (at, service) in (0..).zip(&file.service) {
                let name = format!("{}.{}", file.package(), service.name());
                members.add(&file, name, &[6, at], service.method.iter().map(|own| own.name()));
            }
        }
        members
    }

    fn add_message(
        &mut self,
        file: &FileDescriptorProto,
        scope: &str,
        path: &[i32],
        message: &DescriptorProto,
    ) {
        let name = format!("{scope}.{}", message.name());
        for (at, nested) in (0..).zip(&message.nested_type) {
            self.add_message(file, &name, &[path, &[3, at]].concat(), nested);
        }
        for (at, nested) in (0..).zip(&message.enum_type) {
            self.add_enum(file, &name, &[path, &[4, at]].concat(), nested);
        }
        self.add(file, name, path, message.field.iter().map(|field| field.name()));
    }

    fn add_enum(
        &mut self,
        file: &FileDescriptorProto,
        scope: &str,
        path: &[i32],
        enumeration: &EnumDescriptorProto,
    ) {
        let name = format!("{scope}.{}", enumeration.name());
        self.add(file, name, path, enumeration.value.iter().map(|value| value.name()));
    }

    fn add<'a>(
        &mut self,
        file: &FileDescriptorProto,
        parent: String,
        path: &[i32],
        names: impl Iterator<Item = &'a str>,
    ) {
        let marked =
            |(at, name): (i32, &str)| (name.into(), mark_at(file, &[path, &[2, at]].concat()));
        self.0.insert(parent, (0..).zip(names).map(marked).collect());
    }

    /// A field of `Write` takes its version from its `Operation`, and not from a mark.
    fn of_this_build() -> Self {
        let mut members = Self::of(&[muster_proto::SCHEMA, log::SCHEMA]);
        let versions = empty_writes().into_iter().map(|(field, write)| (field, since(&write)));
        members.0.insert("muster.fsm.v1.Write".into(), versions.collect());
        members
    }

    /// The private messages and fields get the names that they have today.
    fn of_release(release: &std::path::Path) -> Self {
        let renames: BTreeMap<_, _> =
            RENAMES.lines().filter_map(|line| line.split_once(' ')).collect();
        let renamed = |name: &str| renames.get(name).map_or(name, |new| new).to_owned();
        let mut members = Self::default();
        for (parent, fields) in Self::of(&[&fs::read(release.join("protos.binpb")).unwrap()]).0 {
            match parent.strip_prefix("muster.fsm.v1.") {
                Some(name) => {
                    let fields = fields.into_iter().map(|(field, mark)| (renamed(&field), mark));
                    members.0.insert(format!("muster.fsm.v1.{}", renamed(name)), fields.collect())
                }
                None => members.0.insert(parent, fields),
            };
        }
        members
    }

    /// The members whose marks disagree with what `version` released. Those of a new message need
    /// none, since only a marked field or method leads to them.
    fn wrongly_marked(&self, version: &Version, released: &Self) -> Vec<String> {
        let mut wrong = Vec::new();
        for (parent, members) in &self.0 {
            let Some(released) = released.0.get(parent) else { continue };
            for (name, mark) in members {
                let since = &mark.clone().unwrap_or(FIRST_VERSION);
                let is_right = (since <= version) == released.contains_key(name);
                if !is_right || !CLUSTER_VERSIONS.contains(since) {
                    wrong.push(format!("{parent}.{name}"));
                }
            }
        }
        wrong
    }
}

#[test]
fn every_new_field_value_and_method_is_marked_with_its_version() {
    for (version, release) in releases() {
        let released = Members::of_release(&release);
        let mut current = Members::of_this_build();
        let wrong = current.wrongly_marked(&version, &released);
        assert!(wrong.is_empty(), "end the comment of each with `Since X.Y.Z.`: {wrong:?}");

        current.0.get_mut("muster.fsm.v1.Command").unwrap().insert("unmarked".into(), None);
        assert_eq!(current.wrongly_marked(&version, &released), ["muster.fsm.v1.Command.unmarked"]);
    }
}

#[test]
fn the_method_of_each_write_is_marked_with_the_version_of_its_operation() {
    let members = Members::of_this_build();
    for (_, write) in empty_writes() {
        let method = write.operation().replace("Restore", "RestoreBackup");
        // Only a secondary region's server makes this write, so it has no method.
        if method == "AwaitNumbers" {
            continue;
        }
        // Consul's writes all come by one method.
        let method = if method.starts_with("Catalog") { "Relay".into() } else { method };
        let mark = members.0.values().find_map(|methods| methods.get(&method));
        assert_eq!(mark, Some(&since(&write)), "{method}");
    }
}

/// Release 0.1.0's client takes an unknown reason for an internal error and retries, and takes an
/// unknown health or status for the good one. A finer distinction needs a field of its own.
#[test]
fn the_enums_that_the_first_client_would_misread_never_grow() {
    let released = Members::of_release(&PathBuf::from(RELEASES).join("0.1.0"));
    let current = Members::of_this_build();
    for name in ["muster.v1.Reason", "muster.v1.Health", "muster.v1.NodeStatus"] {
        assert!(current.0[name].keys().eq(released.0[name].keys()), "{name}");
    }
}
