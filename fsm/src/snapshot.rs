//! The state as a stream of records. Equal states give equal bytes.

use std::io::{self, BufRead, Write};
use std::sync::Arc;

use muster_proto::Version;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::log::record::Content;
use crate::log::{Counters, IndexRecord, Record, StagingRecord};
use crate::region::{ChangeLog, Secondary};
use crate::restore::Staging;
use crate::service::Loaded;
use crate::{State, Unreadable, wording};

/// Above the largest stored outcome.
const MAX_RECORD_BYTES: usize = 32 << 20;

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the snapshot has {what}"))
}

impl State {
    pub fn write_snapshot(&self, output: &mut dyn Write) -> io::Result<()> {
        self.write_records(output, |_| {})
    }

    /// A hash of all the state but the wording of its messages. Every release that can serve a
    /// cluster version gives the same one, since the records follow that version too.
    pub fn digest(&self) -> [u8; 32] {
        let mut hasher = Hasher(Sha256::new());
        // Neither the hasher nor the encoding into a vector can fail.
        let _ = self.write_records(&mut hasher, wording::strip_record);
        hasher.0.finalize().into()
    }

    /// The bytes of [`Self::write_snapshot`], one record at a time.
    pub fn snapshot_records(&self) -> impl Iterator<Item = Vec<u8>> {
        let encode = |content| Record { content: Some(content) }.encode_length_delimited_to_vec();
        self.contents_with_staged().map(encode)
    }

    fn contents_with_staged(&self) -> impl Iterator<Item = Content> {
        let staged = self.staging.iter().flat_map(|staging| {
            std::iter::once(Content::Staging(staging.record()))
                .chain(staging.loader.state.contents())
        });
        self.contents().chain(staged)
    }

    fn write_records(&self, output: &mut dyn Write, edit: fn(&mut Content)) -> io::Result<()> {
        let mut buffer = Vec::new();
        for mut content in self.contents_with_staged() {
            edit(&mut content);
            buffer.clear();
            Record { content: Some(content) }.encode_length_delimited(&mut buffer)?;
            output.write_all(&buffer)?;
        }
        Ok(())
    }

    /// Reads `input` to its end. A snapshot that needs more than `supported` is [`Unreadable`].
    pub fn read_snapshot(input: &mut dyn BufRead, supported: &Version) -> io::Result<Self> {
        let mut loader = Loader::begin(input, supported, UnknownFields::Refuse)?;
        if let Some(record) = loader.load_until_staging(input)? {
            let mut staged = Loader::begin(input, supported, UnknownFields::Refuse)?;
            staged.load_all(input)?;
            loader.state.staging = Some(Staging::resume(record, staged.state).into());
        }
        Ok(loader.state)
    }

    fn contents(&self) -> impl Iterator<Item = Content> {
        // Every field is named, so that a new table cannot be left out of snapshots unnoticed.
        let Self {
            namespaces,
            nodes,
            services,
            identities,
            modules,
            hosts,
            initializers,
            holds,
            keys,
            sessions,
            access,
            secondary,
            outcomes,
            // These are among the counters.
            version: _,
            index: _,
            clock_ms: _,
            restored_index: _,
            awaits_restore: _,
            ancestors: _,
            // This follows the contents.
            staging: _,
            // This is kept in memory only.
            change_log: _,
        } = self;
        std::iter::once(Content::Counters(self.counters()))
            .chain(namespaces.by_name.values().map(|n| Content::Namespace((**n).clone())))
            .chain(nodes.records().map(Content::Node))
            .chain(services.records())
            .chain(identities.pools.values().cloned().map(Content::Pool))
            .chain(identities.by_uid.values().map(|i| Content::Identity((**i).clone())))
            .chain(modules.records().map(Content::Revision))
            .chain(hosts.records())
            .chain(initializers.in_order().cloned().map(Content::Initializer))
            .chain(holds.all().cloned().map(Content::Hold))
            .chain(keys.records())
            .chain(sessions.all().cloned().map(Content::Session))
            .chain(access.records())
            .chain(secondary.iter().flat_map(Secondary::records))
            .chain(outcomes.records().map(Content::StoredOutcome))
    }

    fn counters(&self) -> Counters {
        Counters {
            cluster_version: self.version.to_string(),
            index: self.index,
            clock_ms: self.clock_ms,
            namespaces_index: self.namespaces.index,
            nodes_index: self.nodes.index,
            services_index: self.services.index,
            services_departure_index: self.services.departure_index,
            identities_index: self.identities.index,
            restored_index: self.restored_index,
            awaits_restore: self.awaits_restore,
            fences_new_ranges: self.identities.fences_new_ranges,
            ancestors: self.ancestors.iter().copied().collect(),
            access_index: self.access.index,
            rights_index: self.access.rights_index,
            bootstrap_index: self.access.bootstrap_index,
            modules_index: self.modules.index,
            assignments_index: self.hosts.index,
            initializers_index: self.initializers.index,
            held_index: self.holds.index,
            keys_purge_index: self.keys.purge_index,
            sessions_index: self.sessions.index,
        }
    }

    fn with_counters(counters: Counters) -> io::Result<Self> {
        let version = counters.cluster_version.parse().map_err(|_| malformed("no version"))?;
        let mut state =
            Self { version, index: counters.index, clock_ms: counters.clock_ms, ..Self::default() };
        state.outcomes.follow_version(&state.version);
        state.namespaces.index = counters.namespaces_index;
        state.nodes.index = counters.nodes_index;
        state.services.index = counters.services_index;
        state.services.departure_index = counters.services_departure_index;
        state.identities.index = counters.identities_index;
        state.identities.fences_new_ranges = counters.fences_new_ranges;
        state.access.index = counters.access_index;
        state.access.rights_index = counters.rights_index;
        state.access.bootstrap_index = counters.bootstrap_index;
        state.modules.index = counters.modules_index;
        state.hosts.index = counters.assignments_index;
        state.initializers.index = counters.initializers_index;
        state.holds.index = counters.held_index;
        state.keys.purge_index = counters.keys_purge_index;
        state.sessions.index = counters.sessions_index;
        state.ancestors = Arc::new(counters.ancestors.into_iter().collect());
        state.restored_index = counters.restored_index;
        state.awaits_restore = counters.awaits_restore;
        state.change_log = ChangeLog::starting_after(state.shared_index());
        Ok(state)
    }
}

struct Hasher(Sha256);

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A state that is being built from records.
#[derive(Clone)]
pub(crate) struct Loader {
    pub(crate) state: State,
    /// Where the next instance belongs.
    pub(crate) space: IndexRecord,
    pub(crate) service: IndexRecord,
    pub(crate) unknown_fields: UnknownFields,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UnknownFields {
    Refuse,
    /// For a restore, whose outcome must be the same in every release. The server that received
    /// the backup has refused unknown fields already.
    Drop,
}

impl Loader {
    /// Reads the first record.
    pub(crate) fn begin(
        input: &mut dyn BufRead,
        supported: &Version,
        unknown_fields: UnknownFields,
    ) -> io::Result<Self> {
        let Some(Content::Counters(counters)) =
            read_record(input, &mut Vec::new(), unknown_fields)?
        else {
            return Err(malformed("no header"));
        };
        let state = State::with_counters(counters)?;
        Unreadable::check_version(&state.version, supported)?;
        Ok(Self {
            state,
            space: IndexRecord::default(),
            service: IndexRecord::default(),
            unknown_fields,
        })
    }

    pub(crate) fn load_all(&mut self, input: &mut dyn BufRead) -> io::Result<()> {
        self.load_until_staging(input)?
            .map_or(Ok(()), |_| Err(malformed("a restore within a restore")))
    }

    fn load_until_staging(&mut self, input: &mut dyn BufRead) -> io::Result<Option<StagingRecord>> {
        let Self { state, space, service, unknown_fields } = self;
        let mut buffer = Vec::new();
        let mut loaded = Loaded::default();
        let mut staging = None;
        while staging.is_none()
            && let Some(content) = read_record(input, &mut buffer, *unknown_fields)?
        {
            match content {
                Content::Counters(_) => return Err(malformed("two headers")),
                Content::Namespace(namespace) => state.namespaces.insert(namespace),
                Content::Node(record) => state.nodes.load(record),
                Content::Owner(record) => state.services.load_owner(&record),
                Content::Joined(record) => state.services.load_joined(&record),
                Content::Space(record) => *space = record,
                Content::Service(record) => *service = record,
                Content::Instance(record) => {
                    state.services.load(space, service, record, &mut loaded)?
                }
                Content::Pool(pool) => {
                    state.identities.pools.insert(pool.name.clone(), pool);
                }
                Content::Identity(identity) => state.identities.insert(identity),
                Content::Revision(record) => state.modules.load(record)?,
                Content::Host(record) => state.hosts.load_host(&record),
                Content::Assignment(record) => {
                    state.hosts.load_assignment(crate::log::AssignmentRecord {
                        assignment: Some(record),
                        ..Default::default()
                    })?
                }
                Content::FullAssignment(record) => state.hosts.load_assignment(record)?,
                Content::Folder(record) => state.hosts.load_folder(record),
                Content::Initializer(initializer) => state.initializers.insert(initializer),
                Content::Hold(record) => state.holds.insert(record),
                Content::Key(entry) => state.keys.load(entry),
                Content::DeletedKey(record) => state.keys.load_tombstone(record),
                Content::LockDelay(delay) => state.keys.load_delay(delay),
                Content::Session(session) => _ = state.sessions.load(session),
                Content::Policy(record) => state.access.load_policy(record),
                Content::Role(role) => state.access.load_role(role),
                Content::Token(record) => state.access.load_token(record),
                Content::Secondary(record) => state.secondary = Some(Secondary::new(record)),
                Content::Difference(record) => state
                    .secondary
                    .as_mut()
                    .ok_or_else(|| malformed("a difference from no primary"))?
                    .load(record),
                Content::StoredOutcome(record) => state.outcomes.load(record),
                Content::Staging(record) => staging = Some(record),
            }
        }
        state.services.finish_loading(loaded).map(|()| staging)
    }
}

/// Appends the next record of a snapshot to `output`, with its length. False at the end.
pub fn next_record(input: &mut dyn BufRead, output: &mut Vec<u8>) -> io::Result<bool> {
    if input.fill_buf()?.is_empty() {
        return Ok(false);
    }
    let start = output.len();
    // A varint, whose last byte has its top bit clear.
    while output[start..].last().is_none_or(|byte| byte & 0x80 != 0) && output.len() - start < 10 {
        let mut byte = [0];
        input.read_exact(&mut byte)?;
        output.push(byte[0]);
    }
    let length = prost::decode_length_delimiter(&output[start..])?;
    let body = output.len();
    if length > MAX_RECORD_BYTES {
        return Err(malformed("a record of an impossible length"));
    }
    output.resize(body + length, 0);
    input.read_exact(&mut output[body..]).map(|()| true)
}

fn read_record(
    input: &mut dyn BufRead,
    buffer: &mut Vec<u8>,
    unknown_fields: UnknownFields,
) -> io::Result<Option<Content>> {
    buffer.clear();
    if !next_record(input, buffer)? {
        return Ok(None);
    }
    let mut body = &buffer[..];
    let length = prost::decode_length_delimiter(&mut body)?;
    let record = Record::decode(body)?;
    // prost drops a field that it does not know, and the record then encodes shorter than it came.
    let is_whole = unknown_fields == UnknownFields::Drop || record.encoded_len() == length;
    let content = record.content.filter(|_| is_whole);
    Ok(Some(content.ok_or_else(|| Unreadable::unknown("a record in the snapshot"))?))
}
