use muster_proto::Error;
use muster_proto::v1::{KeyValue, Session};

use super::table::bytes_of;
use crate::{Query, Rights, State, Subject, Topic, Verb};

/// Encoding this many bytes is about the work of one row.
const BYTES_PER_ROW: usize = 512;
/// A list with more keys is costed as the whole table, so that costing it stays cheap.
const COSTED_KEYS: usize = 2048;

fn rows_of(entry: &KeyValue) -> usize {
    1 + bytes_of(entry) / BYTES_PER_ROW
}

pub struct GetKey {
    pub key: String,
}

impl Query for GetKey {
    type Answer = Option<KeyValue>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Read, Subject::Key(&self.key)))
    }

    fn topic(&self) -> Topic {
        Topic::Key(self.key.as_str().into())
    }

    fn index(&self, state: &State) -> u64 {
        state.keys.index_of_key(&self.key).max(state.restored_index)
    }

    fn answer(&self, state: &State, _: &Rights) -> Option<KeyValue> {
        state.keys.get(&self.key).cloned()
    }

    fn cost(&self, state: &State) -> usize {
        state.keys.get(&self.key).map_or(1, rows_of)
    }
}

pub struct ListKeys {
    pub prefix: String,
    pub omits_values: bool,
}

impl Query for ListKeys {
    type Answer = Vec<KeyValue>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may_some_key(Verb::Read, &self.prefix))
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::KeyPrefix(self.prefix.as_str().into())
    }

    fn index(&self, state: &State) -> u64 {
        state.keys.index_of_prefix(&self.prefix).max(state.restored_index)
    }

    fn answer(&self, state: &State, rights: &Rights) -> Vec<KeyValue> {
        let all = state.keys.starting_with(&self.prefix);
        let readable = all.filter(|entry| rights.may(Verb::Read, Subject::Key(&entry.key)));
        readable
            .map(if self.omits_values { KeyValue::without_value } else { KeyValue::clone })
            .collect()
    }

    fn cost(&self, state: &State) -> usize {
        let mut entries = state.keys.starting_with(&self.prefix);
        let rows = entries.by_ref().take(COSTED_KEYS).map(rows_of).sum();
        entries.next().map_or(rows, |_| state.keys.count() + state.keys.bytes() / BYTES_PER_ROW)
    }
}

fn may_read(session: &Session, rights: &Rights) -> bool {
    rights.may(Verb::Read, Subject::Session(&session.node))
}

fn index_of_sessions(state: &State) -> u64 {
    state.sessions.index.max(state.restored_index)
}

pub struct GetSession {
    pub id: String,
}

impl GetSession {
    fn readable<'a>(&self, state: &'a State, rights: &Rights) -> Option<&'a Session> {
        state.sessions.get(&self.id).filter(|session| may_read(session, rights))
    }
}

impl Query for GetSession {
    type Answer = Option<Session>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may_some_session(Verb::Read))
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Session(self.id.as_str().into())
    }

    fn index(&self, state: &State) -> u64 {
        self.index_of_readable(state, &Rights::UNCHECKED)
    }

    fn index_of_readable(&self, state: &State, rights: &Rights) -> u64 {
        self.readable(state, rights).map_or(index_of_sessions(state), |own| own.modify_index)
    }

    fn answer(&self, state: &State, rights: &Rights) -> Option<Session> {
        self.readable(state, rights).cloned()
    }
}

pub struct ListSessions {
    /// A node's name, or empty for all.
    pub node: String,
}

impl Query for ListSessions {
    type Answer = Vec<Session>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may_some_session(Verb::Read))
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Sessions
    }

    fn index(&self, state: &State) -> u64 {
        index_of_sessions(state)
    }

    fn answer(&self, state: &State, rights: &Rights) -> Vec<Session> {
        let is_wanted = |session: &&Session| {
            (self.node.is_empty() || session.node == self.node) && may_read(session, rights)
        };
        state.sessions.all().filter(is_wanted).cloned().collect()
    }

    fn cost(&self, state: &State) -> usize {
        state.sessions.count()
    }
}
