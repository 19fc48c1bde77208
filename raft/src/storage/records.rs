//! The structs that go to disk, kept apart from openraft's so that an upgrade cannot change them.
//!
//! bincode is not self-describing: a new field or a reordered variant is misread without an
//! error. These structs are frozen. Enums may gain variants at the end; anything else needs a new
//! frame version. Tests pin the bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::frame::{self, Framed};
use crate::error::invalid_data;
use crate::types::{
    Batch, Entry, LogId, Membership, Payload, Profile, SnapshotMeta, StoredMembership, Vote,
    log_id, vote, weight,
};

impl Framed for ServerRecord {
    const VERSION: u8 = 1;
}

impl Framed for Option<VoteRecord> {
    const VERSION: u8 = 1;
}

impl Framed for MarksRecord {
    const VERSION: u8 = 1;
}

impl Framed for SegmentHeader {
    const VERSION: u8 = 1;
}

impl<C: Serialize> Framed for LogRecord<C> {
    const VERSION: u8 = 1;
}

impl Framed for SnapshotHeader {
    const VERSION: u8 = 1;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    term: u64,
    leader_id: u64,
    index: u64,
}

impl From<LogId> for Position {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, leader_id: id.leader_id.node_id, index: id.index }
    }
}

impl From<Position> for LogId {
    fn from(position: Position) -> Self {
        log_id(position.term, position.leader_id, position.index)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct VoteRecord {
    term: u64,
    leader_id: u64,
    committed: bool,
}

impl From<Vote> for VoteRecord {
    fn from(Vote { leader_id, committed }: Vote) -> Self {
        Self { term: leader_id.term, leader_id: leader_id.node_id, committed }
    }
}

impl From<VoteRecord> for Vote {
    fn from(record: VoteRecord) -> Self {
        vote(record.term, record.leader_id, record.committed)
    }
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct MarksRecord {
    pub(super) purged: Option<Position>,
    pub(super) durable: Option<Position>,
    pub(super) committed: Option<Position>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProfileRecord {
    name: String,
    address: String,
    labels: BTreeMap<String, String>,
}

impl From<Profile> for ProfileRecord {
    fn from(Profile { name, address, labels }: Profile) -> Self {
        Self { name, address, labels }
    }
}

impl From<ProfileRecord> for Profile {
    fn from(ProfileRecord { name, address, labels }: ProfileRecord) -> Self {
        Self { name, address, labels }
    }
}

/// How far a data directory has come. It never goes back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stage {
    New,
    /// The cluster has counted this server among its members.
    Admitted,
    /// It has, at least once, applied everything that the leader had committed.
    CaughtUp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ServerRecord {
    pub(crate) id: u64,
    pub(crate) cluster_id: Option<u64>,
    pub(crate) stage: Stage,
    /// Empty in a server that joined a running cluster.
    pub(crate) founders: BTreeMap<u64, ProfileRecord>,
}

#[derive(Serialize, Deserialize)]
struct MembershipRecord {
    /// Two sets while a change of voters is under way.
    voters: Vec<BTreeSet<u64>>,
    members: BTreeMap<u64, ProfileRecord>,
}

impl From<&Membership> for MembershipRecord {
    fn from(membership: &Membership) -> Self {
        Self {
            voters: membership.get_joint_config().clone(),
            members: membership.nodes().map(|(id, node)| (*id, node.clone().into())).collect(),
        }
    }
}

impl TryFrom<MembershipRecord> for Membership {
    type Error = io::Error;

    fn try_from(record: MembershipRecord) -> io::Result<Self> {
        if record.voters.is_empty() && record.members.is_empty() {
            return Ok(Self::default());
        }
        let members: BTreeMap<u64, Profile> =
            record.members.into_iter().map(|(id, profile)| (id, profile.into())).collect();
        Self::new(record.voters, members).map_err(invalid_data)
    }
}

/// `C` is a list of byte strings, which is borrowed from the entry or from the frame.
#[derive(Serialize, Deserialize)]
enum Content<C> {
    Blank,
    Commands(C),
    Membership(MembershipRecord),
}

#[derive(Serialize, Deserialize)]
struct LogRecord<C> {
    position: Position,
    content: Content<C>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SegmentHeader {
    pub(super) first_index: u64,
    pub(super) salt: u32,
}

/// An entry as the log's files hold it.
pub(super) struct EncodedEntry {
    pub(super) id: LogId,
    pub(super) frame: Vec<u8>,
}

impl EncodedEntry {
    pub(super) fn of(entry: &Entry) -> io::Result<Self> {
        Ok(Self { id: entry.log_id, frame: encode_entry(entry)? })
    }
}

pub(crate) fn encode_entry(entry: &Entry) -> io::Result<Vec<u8>> {
    /// The most that the length of a command takes.
    const LENGTH_BYTES: usize = 5;
    let (content, commands) = match &entry.payload {
        Payload::Blank => (Content::Blank, 0),
        Payload::Normal(batch) => (Content::Commands(&*batch.0), batch.0.len()),
        Payload::Membership(membership) => (Content::Membership(membership.into()), 0),
    };
    let room = Vec::with_capacity(weight(entry) + commands * LENGTH_BYTES);
    frame::encode_into(room, &LogRecord { position: entry.log_id.into(), content })
}

/// The entry's commands share one copy of `bytes`.
pub(crate) fn decode_entry(bytes: &[u8]) -> io::Result<Entry> {
    let bytes = Bytes::copy_from_slice(bytes);
    let record: LogRecord<Vec<&[u8]>> = frame::decode(&bytes)?;
    let payload = match record.content {
        Content::Blank => Payload::Blank,
        Content::Commands(commands) => {
            Payload::Normal(Batch(commands.iter().map(|own| bytes.slice_ref(own)).collect()))
        }
        Content::Membership(membership) => Payload::Membership(membership.try_into()?),
    };
    Ok(Entry { log_id: record.position.into(), payload })
}

/// Checks the frame of an entry, and copies none of its commands.
pub(super) fn decode_entry_id(bytes: &[u8]) -> io::Result<LogId> {
    let record: LogRecord<Vec<&[u8]>> = frame::decode(bytes)?;
    Ok(record.position.into())
}

#[derive(Serialize, Deserialize)]
struct SnapshotHeader {
    last: Option<Position>,
    membership_position: Option<Position>,
    membership: MembershipRecord,
}

pub(super) fn encode_snapshot_header(meta: &SnapshotMeta) -> io::Result<Vec<u8>> {
    frame::encode(&SnapshotHeader {
        last: meta.last_log_id.map(Position::from),
        membership_position: meta.last_membership.log_id().map(Position::from),
        membership: meta.last_membership.membership().into(),
    })
}

pub(super) fn decode_snapshot_header(bytes: &[u8]) -> io::Result<SnapshotMeta> {
    let header: SnapshotHeader = frame::decode(bytes)?;
    let position = header.membership_position.map(LogId::from);
    Ok(SnapshotMeta {
        last_log_id: header.last.map(LogId::from),
        last_membership: StoredMembership::new(position, header.membership.try_into()?),
    })
}
