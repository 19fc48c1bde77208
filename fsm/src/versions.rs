//! Which cluster version a command or a record needs, and whether this release knows all of it.

use std::sync::LazyLock;

use muster_proto::versions::{Feature, Marks};
use prost::{Message, Name};

use crate::log::command::Action;
use crate::log::{Command, Record, SCHEMA, Write};

static MARKS: LazyLock<Marks> = LazyLock::new(|| Marks::read(SCHEMA));

impl Write {
    /// The newest thing that it uses, or `None` if the first release has all of it.
    pub fn requirement(&self) -> Option<&'static Feature> {
        MARKS.requirement_of(self).max(self.unmarked_requirement())
    }
}

impl Command {
    /// The newest thing that it uses, what the leader has added included. `encoded` is its encoding.
    pub fn requirement(&self, encoded: &[u8]) -> Option<&'static Feature> {
        let operation = match &self.action {
            Some(Action::Write(write)) => write.unmarked_requirement(),
            _ => None,
        };
        Self::requirement_of(encoded).max(operation)
    }

    /// The newest marked field or value that an encoded command uses.
    pub fn requirement_of(encoded: &[u8]) -> Option<&'static Feature> {
        MARKS.requirement_of_encoded(&Self::full_name(), encoded)
    }
}

impl Record {
    pub(crate) fn requirement_of(encoded: &[u8]) -> Option<&'static Feature> {
        MARKS.requirement_of_encoded(&Self::full_name(), encoded)
    }
}

/// Decodes what a server has encoded. Returns `None` if it is malformed or has an unknown field.
///
/// prost drops such a field without a word, and the message then encodes shorter than it came.
pub(crate) fn decode_whole<M: Message + Default>(bytes: &[u8]) -> Option<M> {
    M::decode(bytes).ok().filter(|message| message.encoded_len() == bytes.len())
}
