//! The peer messages, and their conversions to and from openraft's.

use std::io;

use openraft::raft::{AppendEntriesRequest, StreamAppendError, StreamAppendResult};
use tonic::Status;

use crate::storage::{decode_entry, encode_entry};
use crate::types::{self, Types};

#[allow(unreachable_pub)]
mod generated {
    tonic::include_proto!("muster.peer.v1");
}
pub(crate) use generated::*;

/// Room for a full replication request whose last entry holds the largest command.
pub(crate) const MAX_MESSAGE_BYTES: usize = 2 * types::MAX_COMMAND_BYTES;

impl From<types::LogId> for LogId {
    fn from(id: types::LogId) -> Self {
        Self { term: id.leader_id.term, leader_id: id.leader_id.node_id, index: id.index }
    }
}

impl From<LogId> for types::LogId {
    fn from(id: LogId) -> Self {
        types::log_id(id.term, id.leader_id, id.index)
    }
}

impl From<types::Vote> for Ballot {
    fn from(types::Vote { leader_id, committed }: types::Vote) -> Self {
        Self { term: leader_id.term, leader_id: leader_id.node_id, committed }
    }
}

impl From<Ballot> for types::Vote {
    fn from(ballot: Ballot) -> Self {
        types::vote(ballot.term, ballot.leader_id, ballot.committed)
    }
}

impl From<types::Profile> for Profile {
    fn from(types::Profile { name, address, labels }: types::Profile) -> Self {
        Self { name, address, labels }
    }
}

impl From<Profile> for types::Profile {
    fn from(Profile { name, address, labels }: Profile) -> Self {
        Self { name, address, labels }
    }
}

pub(crate) fn vote_of(ballot: Option<Ballot>) -> Result<types::Vote, Status> {
    ballot.map(types::Vote::from).ok_or_else(|| Status::invalid_argument("no ballot"))
}

impl AppendRequest {
    pub(super) fn encode_for(
        to: Addressee,
        request: AppendEntriesRequest<Types>,
        is_heartbeat: bool,
        lacks_majority: bool,
    ) -> io::Result<Self> {
        let records = request.entries.iter().map(|entry| encode_entry(entry).map(Into::into));
        Ok(Self {
            to: Some(to),
            ballot: Some(request.vote.into()),
            previous: request.prev_log_id.map(LogId::from),
            committed: request.leader_commit.map(LogId::from),
            records: records.collect::<io::Result<_>>()?,
            is_heartbeat,
            lacks_majority,
        })
    }
}

impl TryFrom<AppendRequest> for AppendEntriesRequest<Types> {
    type Error = Status;

    fn try_from(request: AppendRequest) -> Result<Self, Status> {
        let entries = request.records.iter().map(|record| decode_entry(record));
        Ok(Self {
            vote: vote_of(request.ballot)?,
            prev_log_id: request.previous.map(types::LogId::from),
            leader_commit: request.committed.map(types::LogId::from),
            entries: entries.collect::<io::Result<_>>()?,
        })
    }
}

impl From<StreamAppendResult<Types>> for AppendResponse {
    fn from(result: StreamAppendResult<Types>) -> Self {
        let mut response = Self::default();
        match result {
            Ok(matched) => response.matched = matched.map(LogId::from),
            Err(StreamAppendError::Conflict(at)) => response.conflict = Some(at.into()),
            Err(StreamAppendError::HigherVote(vote)) => response.higher_ballot = Some(vote.into()),
        }
        response
    }
}

impl From<AppendResponse> for StreamAppendResult<Types> {
    fn from(response: AppendResponse) -> Self {
        match (response.higher_ballot, response.conflict) {
            (Some(ballot), _) => Err(StreamAppendError::HigherVote(ballot.into())),
            (None, Some(at)) => Err(StreamAppendError::Conflict(at.into())),
            (None, None) => Ok(response.matched.map(types::LogId::from)),
        }
    }
}
