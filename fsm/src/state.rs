//! The whole state, and the one way in which it changes.

use std::fmt;
use std::sync::Arc;

use muster_proto::v1::{Reason, WriteResponse};
use muster_proto::{Error, Quoted, Version};
use prost::Message;

use crate::Topic;
use crate::identity::Identities;
use crate::log::command::Action;
use crate::log::write::Request;
use crate::log::{Command, NodeStamp, Outcome, outcome};
use crate::namespace::Namespaces;
use crate::node::Nodes;
use crate::receipts::Receipts;
use crate::service::Services;

/// The index of everything that a new cluster starts with. No read reports less.
pub(crate) const FIRST_INDEX: u64 = 1;

#[derive(Clone)]
pub struct State {
    pub(crate) version: Version,
    /// Steps once for each command that changes something. It is not the log position, which
    /// the commands of one entry share.
    pub(crate) index: u64,
    pub(crate) clock_ms: u64,
    pub(crate) namespaces: Namespaces,
    pub(crate) nodes: Nodes,
    pub(crate) services: Services,
    pub(crate) identities: Identities,
    pub(crate) receipts: Receipts,
}

/// This server cannot follow the log or the snapshot, and must stop rather than diverge.
#[derive(Debug, PartialEq, Eq)]
pub struct Unreadable(pub(crate) String);

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<Unreadable> for std::io::Error {
    fn from(Unreadable(message): Unreadable) -> Self {
        Self::new(std::io::ErrorKind::Unsupported, message)
    }
}

impl Unreadable {
    pub(crate) fn unknown(what: &str) -> Self {
        Self(format!("this release cannot read {what}; upgrade this server"))
    }

    /// Fails if a server of version `supported` may not serve a cluster of version `cluster`.
    pub fn check_version(cluster: &Version, supported: &Version) -> Result<(), Self> {
        if cluster <= supported {
            return Ok(());
        }
        Err(Self(format!(
            "the cluster is at version {cluster}, which never falls, and this server is at \
             {supported}; run release {cluster} or later, without an older --compat-version"
        )))
    }
}

/// One command's effect on the index and on waiting readers.
pub(crate) struct Step<'a> {
    before: u64,
    changed: bool,
    woken: &'a mut Vec<Topic>,
}

impl Step<'_> {
    /// Records that the command changes `topic`, and returns the index of that change.
    pub(crate) fn change(&mut self, topic: Topic) -> u64 {
        self.changed = true;
        if self.woken.last() != Some(&topic) {
            self.woken.push(topic);
        }
        self.index()
    }

    pub(crate) fn index(&self) -> u64 {
        self.before + u64::from(self.changed)
    }
}

/// Who sent a command.
#[derive(PartialEq, Eq)]
pub(crate) enum Caller {
    Node(Arc<str>),
    /// Anyone without a node's secret.
    Operator,
}

impl Caller {
    pub(crate) fn is_node(&self, id: &str) -> bool {
        matches!(self, Self::Node(own) if **own == *id)
    }

    /// An operator may delete what a node owns; another node may not.
    pub(crate) fn check_may_delete(&self, owner: &str) -> Result<(), Error> {
        if owner.is_empty() || *self == Self::Operator || self.is_node(owner) {
            return Ok(());
        }
        let owner = Quoted(owner);
        Err(Reason::Denied.because(format!("only node {owner} or an operator may delete this")))
    }
}

impl Default for State {
    fn default() -> Self {
        Self {
            version: Version::new(0, 0, 0),
            index: FIRST_INDEX,
            clock_ms: 0,
            namespaces: Namespaces::default(),
            nodes: Nodes::default(),
            services: Services::default(),
            identities: Identities::default(),
            receipts: Receipts::default(),
        }
    }
}

impl State {
    /// The highest version that every member has supported at one time.
    pub fn version(&self) -> &Version {
        &self.version
    }

    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn clock_ms(&self) -> u64 {
        self.clock_ms
    }

    /// Applies an encoded [`Command`], adds the topics that it changed to `woken`, and returns its
    /// encoded [`Outcome`]. `supported` decides only whether to stop, never what a command does.
    pub fn apply(
        &mut self,
        command: &[u8],
        supported: &Version,
        woken: &mut Vec<Topic>,
    ) -> Result<Vec<u8>, Unreadable> {
        let unknown = || Unreadable::unknown("a command in the log");
        let command = Command::decode(command).map_err(|_| unknown())?;
        let generates_secret = command.generates_secret();
        let request = match command.action.ok_or_else(unknown)? {
            Action::Write(write) => write.request.ok_or_else(unknown)?,
            Action::RaiseVersion(text) => {
                let version = text.parse().map_err(|_| unknown())?;
                Unreadable::check_version(&version, supported)?;
                self.version = version.max(self.version.clone());
                let written = outcome::Result::Written(WriteResponse { index: self.index });
                return Ok(Outcome::from(Ok(written)).encode_to_vec());
            }
        };

        self.clock_ms = self.clock_ms.max(command.clock_ms);
        self.receipts.expire(self.clock_ms);
        if let Some(ticket) = &command.ticket
            && let Some(settled) = self.receipts.settle(ticket, generates_secret)
        {
            return Ok(settled);
        }
        let caller = self.nodes.caller(&command.credential_hash);
        let mut step = Step { before: self.index, changed: false, woken };
        let result = self.perform(request, command.node_stamp, &caller, &mut step);
        self.index = step.index();
        let outcome = Outcome::from(result).encode_to_vec();
        if let Some(ticket) = &command.ticket {
            self.receipts.record(ticket, self.clock_ms, &outcome);
        }
        Ok(outcome)
    }

    fn perform(
        &mut self,
        request: Request,
        node_stamp: Option<NodeStamp>,
        caller: &Caller,
        step: &mut Step,
    ) -> Result<outcome::Result, Error> {
        use outcome::Result as Done;
        match request {
            Request::RegisterInstances(request) => {
                self.register_instances(request, caller, step)?
            }
            Request::DeleteInstance(request) => self.services.delete(&request, caller, step)?,
            Request::PutNamespace(request) => self.namespaces.put(request, step),
            Request::DeleteNamespace(request) => self.delete_namespace(&request.name, step)?,
            Request::DeleteNode(request) => self.delete_node(&request.id, caller, step)?,
            Request::RetireIdentity(request) => self.identities.retire(&request.name, step)?,
            Request::RegisterNode(request) => {
                let stamp = node_stamp.unwrap_or_default();
                return self.nodes.register(request, stamp, caller, step).map(Done::Node);
            }
            Request::EnsureIdentity(request) => {
                return self.identities.ensure(request, step).map(Done::Identity);
            }
            Request::PutPool(request) => {
                return self.identities.put_pool(request, step).map(Done::Pool);
            }
        }
        Ok(Done::Written(WriteResponse { index: step.index() }))
    }
}
