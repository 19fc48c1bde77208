//! The cluster versions, and which of them a message needs.
//!
//! A field, an enum value or a method that a release adds says so in its comment in the `.proto`
//! file, with the sentence `Since X.Y.Z.` The client's stated minimum and the leader's gate both
//! come from that mark, and a test fails where it is missing. A whole new write declares its version
//! in the state machine instead, beside its `apply`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{Message, Name};
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto, FileDescriptorSet};
use semver::Version;

use crate::Error;
use crate::v1::Reason;

/// The cluster version that everything in the first release needs.
pub const FIRST_VERSION: Version = Version::new(0, 1, 0);
pub const VERSION_0_2: Version = Version::new(0, 2, 0);

/// The releases that change what is replicated or stored, oldest first. The cluster version rises
/// only to these, so any other release can be rolled back.
pub const CLUSTER_VERSIONS: [Version; 2] = [FIRST_VERSION, VERSION_0_2];

/// The newest cluster version that a server of `release` can serve.
pub fn cluster_version_of(release: &Version) -> Version {
    CLUSTER_VERSIONS.into_iter().rfind(|version| version <= release).unwrap_or(release.clone())
}

/// The newest thing that a public request uses, or `None` if the first release has all of it.
pub fn requirement_of<M: Message + Name>(request: &M) -> Option<&'static Feature> {
    static MARKS: LazyLock<Marks> = LazyLock::new(|| Marks::read(crate::SCHEMA));
    MARKS.requirement_of(request)
}

/// A field, an enum value or a write, with the release that brought it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Feature {
    pub version: Version,
    pub name: Cow<'static, str>,
}

impl Feature {
    /// Adds to a refusal by the version gate that this was the cause. Other errors stay as they are.
    pub fn blame(&self, error: Error) -> Error {
        let cause = format!("The request uses {}, which is new in {}", self.name, self.version);
        if error.reason() != Reason::VersionGate || error.message().contains(&cause) {
            return error;
        }
        Reason::VersionGate.because(format!("{error}. {cause}"))
    }
}

/// The marks of a set of `.proto` files. Messages and enums go by their full names.
#[derive(Default)]
pub struct Marks {
    /// Only the fields that are marked, or that can lead to a mark.
    messages: BTreeMap<String, BTreeMap<u32, Field>>,
    /// Only the values that are marked.
    enums: BTreeMap<String, BTreeMap<i32, Feature>>,
}

struct Field {
    feature: Option<Feature>,
    /// The message or the enum that it holds; empty for a scalar.
    type_name: String,
    is_enum: bool,
}

/// The numbers by which `descriptor.proto` names the parts of a comment's path.
mod path {
    pub(super) const FILE_MESSAGE: i32 = 4;
    pub(super) const FILE_ENUM: i32 = 5;
    pub(super) const MEMBER: i32 = 2;
    pub(super) const NESTED_MESSAGE: i32 = 3;
    pub(super) const NESTED_ENUM: i32 = 4;
}

/// The version in the mark of the element at `path` in `file`.
pub fn mark_at(file: &FileDescriptorProto, path: &[i32]) -> Option<Version> {
    let (_, rest) = comment_at(file, path)?.rsplit_once("Since ")?;
    rest.split_whitespace().next()?.strip_suffix('.')?.parse().ok()
}

fn comment_at<'a>(file: &'a FileDescriptorProto, path: &[i32]) -> Option<&'a str> {
    let locations = &file.source_code_info.as_ref()?.location;
    Some(locations.iter().find(|location| location.path == path)?.leading_comments())
}

/// The element at `path`, if it is marked. Its comment may give its name in the HTTP API too.
fn feature_at(file: &FileDescriptorProto, path: &[i32], name: &str) -> Option<Feature> {
    let version = mark_at(file, path)?;
    let before_http = comment_at(file, path)?.split_once("` in HTTP");
    let name = match before_http.and_then(|(before, _)| before.rsplit_once('`')) {
        Some((_, in_http)) => format!("{name} ({in_http} in HTTP)"),
        None => name.to_owned(),
    };
    Some(Feature { version, name: name.into() })
}

impl Marks {
    /// `schema` is an encoded `FileDescriptorSet` with its comments, as a build script made it.
    pub fn read(schema: &[u8]) -> Self {
        let mut marks = Self::default();
        for mut file in FileDescriptorSet::decode(schema).unwrap_or_default().file {
            if let Some(source) = &mut file.source_code_info {
                source.location.retain(|location| location.leading_comments().contains("Since "));
            }
            for (at, message) in (0..).zip(&file.message_type) {
                marks.add_message(&file, file.package(), &[path::FILE_MESSAGE, at], message);
            }
            for (at, enumeration) in (0..).zip(&file.enum_type) {
                marks.add_enum(&file, file.package(), &[path::FILE_ENUM, at], enumeration);
            }
        }
        marks.drop_dead_ends();
        marks
    }

    /// The newest marked thing that `message` uses.
    pub fn requirement_of<M: Message + Name>(&self, message: &M) -> Option<&Feature> {
        let name = M::full_name();
        self.messages.get(&name)?;
        self.requirement_of_encoded(&name, &message.encode_to_vec())
    }

    /// As [`Self::requirement_of`], for the bytes that this program made of the message `name`.
    pub fn requirement_of_encoded(&self, name: &str, mut bytes: &[u8]) -> Option<&Feature> {
        let fields = self.messages.get(name)?;
        let mut newest = None;
        while let Ok((number, wire_type)) = decode_key(&mut bytes) {
            let before = bytes;
            skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
            let Some(field) = fields.get(&number) else { continue };
            let mut value = &before[..before.len() - bytes.len()];
            if wire_type == WireType::LengthDelimited {
                decode_varint(&mut value).ok()?;
            }
            let within = if field.is_enum {
                self.newest_value(&field.type_name, value)
            } else {
                self.requirement_of_encoded(&field.type_name, value)
            };
            newest = newest.max(field.feature.as_ref()).max(within);
        }
        newest
    }

    /// `numbers` holds one value of the enum `name`, or several that are packed.
    fn newest_value(&self, name: &str, mut numbers: &[u8]) -> Option<&Feature> {
        let values = self.enums.get(name)?;
        let numbers = std::iter::from_fn(|| decode_varint(&mut numbers).ok());
        numbers.filter_map(|number| values.get(&(number as i32))).max()
    }

    fn add_message(
        &mut self,
        file: &FileDescriptorProto,
        scope: &str,
        at: &[i32],
        message: &DescriptorProto,
    ) {
        let name = format!("{scope}.{}", message.name());
        let child = |kind, position| [at, &[kind, position]].concat();
        for (position, field) in (0..).zip(&message.field) {
            let entry = Field {
                feature: feature_at(file, &child(path::MEMBER, position), field.name()),
                type_name: field.type_name().trim_start_matches('.').into(),
                is_enum: field.r#type() == Type::Enum,
            };
            self.messages.entry(name.clone()).or_default().insert(field.number() as u32, entry);
        }
        for (position, nested) in (0..).zip(&message.nested_type) {
            self.add_message(file, &name, &child(path::NESTED_MESSAGE, position), nested);
        }
        for (position, nested) in (0..).zip(&message.enum_type) {
            self.add_enum(file, &name, &child(path::NESTED_ENUM, position), nested);
        }
    }

    fn add_enum(
        &mut self,
        file: &FileDescriptorProto,
        scope: &str,
        at: &[i32],
        enumeration: &EnumDescriptorProto,
    ) {
        for (position, value) in (0..).zip(&enumeration.value) {
            let path = [at, &[path::MEMBER, position]].concat();
            if let Some(feature) = feature_at(file, &path, value.name()) {
                let values = self.enums.entry(format!("{scope}.{}", enumeration.name()));
                values.or_default().insert(value.number(), feature);
            }
        }
    }

    /// Forgets what cannot lead to a mark, so that a walk skips it.
    fn drop_dead_ends(&mut self) {
        loop {
            let kept: Vec<String> =
                self.messages.keys().chain(self.enums.keys()).cloned().collect();
            let messages_before = self.messages.len();
            self.messages.retain(|_, fields| {
                fields
                    .retain(|_, field| field.feature.is_some() || kept.contains(&field.type_name));
                !fields.is_empty()
            });
            if self.messages.len() == messages_before {
                return;
            }
        }
    }
}
