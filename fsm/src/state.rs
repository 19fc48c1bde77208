//! The whole state, and the one way in which it changes.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use muster_proto::v1::{Reason, WriteResponse};
use muster_proto::{Error, Quoted, Version};
use prost::Message;

use crate::access::Access;
use crate::admission::{Creator, Holds, Initializers};
use crate::identity::Identities;
use crate::log::command::Action;
use crate::log::write::Request;
use crate::log::{Command, Outcome, RaiseVersion, SecondaryRecord, Stamp, outcome};
use crate::module::{Hosts, Modules};
use crate::namespace::Namespaces;
use crate::node::Nodes;
use crate::receipts::Receipts;
use crate::region::{Journal, Secondary};
use crate::restore::Staging;
use crate::service::Services;
use crate::step::{Effects, Step};
use crate::{Rights, Topic};

/// The index of everything that a new cluster starts with. No read reports less.
pub(crate) const FIRST_INDEX: u64 = 1;
const NO_VERSION: Version = Version::new(0, 0, 0);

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
    pub(crate) modules: Modules,
    pub(crate) hosts: Hosts,
    pub(crate) initializers: Initializers,
    pub(crate) holds: Holds,
    pub(crate) access: Access,
    pub(crate) receipts: Receipts,
    /// Of the last restore, which counts as a change to every key.
    pub(crate) restored_index: u64,
    pub(crate) awaits_restore: bool,
    /// The ids of the clusters whose backups were restored into this one, or into one of those.
    pub(crate) ancestors: Arc<BTreeSet<u64>>,
    pub(crate) staging: Option<Arc<Staging>>,
    pub(crate) secondary: Option<Secondary>,
    pub(crate) journal: Journal,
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
    pub(crate) fn command() -> Self {
        Self::unknown("a command in the log")
    }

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

/// What a write is performed with, beside its request.
struct Circumstances {
    caller: Caller,
    rights: Rights,
    stamp: Stamp,
    unix_ms: u64,
}

impl Default for State {
    fn default() -> Self {
        Self {
            version: NO_VERSION,
            index: FIRST_INDEX,
            clock_ms: 0,
            namespaces: Namespaces::default(),
            nodes: Nodes::default(),
            services: Services::default(),
            identities: Identities::default(),
            modules: Modules::default(),
            hosts: Hosts::default(),
            initializers: Initializers::default(),
            holds: Holds::default(),
            access: Access::default(),
            receipts: Receipts::default(),
            restored_index: FIRST_INDEX,
            awaits_restore: false,
            ancestors: Arc::default(),
            staging: None,
            secondary: None,
            journal: Journal::default(),
        }
    }
}

impl State {
    /// The highest version that every member has supported at one time.
    pub fn version(&self) -> &Version {
        &self.version
    }

    /// Whether its first command, which fixes its role among regions, has been applied.
    pub fn is_founded(&self) -> bool {
        self.version != NO_VERSION
    }

    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn awaits_restore(&self) -> bool {
        self.awaits_restore
    }

    pub fn clock_ms(&self) -> u64 {
        self.clock_ms
    }

    /// Whether this cluster took over from the one with that id.
    pub fn descends_from(&self, cluster_id: u64) -> bool {
        self.ancestors.contains(&cluster_id)
    }

    /// Applies a command, adds to `effects`, and returns its encoded [`Outcome`]. `supported`
    /// decides only whether to stop, never what a command does.
    pub fn apply(
        &mut self,
        mut command: Command,
        supported: &Version,
        effects: &mut Effects,
    ) -> Result<Vec<u8>, Unreadable> {
        let mut step = Step::after(self.index, effects);
        self.clock_ms = self.clock_ms.max(command.clock_ms);
        let (generates_secret, mut outcome) = (command.generates_secret(), None);
        match command.action.take().ok_or_else(Unreadable::command)? {
            Action::Write(write) => {
                let request = write.request.ok_or_else(Unreadable::command)?;
                outcome = Some(self.write(request, command, generates_secret, &mut step));
            }
            Action::Expiry(expiry) => self.expire(&expiry, &mut step),
            Action::Timeouts(timeouts) => self.time_out(timeouts.room, &mut step),
            Action::Replicate(replicate) => self.replicate(replicate, &mut step)?,
            Action::RaiseVersion(raise) => self.raise_version(raise, supported)?,
        }
        self.index = step.index();
        if !step.shared.is_empty() && self.secondary.is_none() {
            step.wake(Topic::Shared);
            step.shared
                .into_iter()
                .for_each(|(kind, key)| self.journal.note(self.index, kind, key));
        }
        let written =
            || Outcome::from(Ok(outcome::Result::Written(WriteResponse { index: self.index })));
        Ok(outcome.unwrap_or_else(|| written().encode_to_vec()))
    }

    fn raise_version(
        &mut self,
        raise: RaiseVersion,
        supported: &Version,
    ) -> Result<(), Unreadable> {
        let version = raise.version.parse().map_err(|_| Unreadable::command())?;
        Unreadable::check_version(&version, supported)?;
        if !self.is_founded() {
            self.awaits_restore = raise.await_restore;
            let primary = Some(raise.primary_region).filter(|name| !name.is_empty());
            self.secondary = primary.map(|primary_region| {
                Secondary::new(SecondaryRecord { primary_region, ..Default::default() })
            });
        }
        self.version = version.max(self.version.clone());
        Ok(())
    }

    fn write(
        &mut self,
        request: Request,
        command: Command,
        generates_secret: bool,
        step: &mut Step,
    ) -> Vec<u8> {
        self.receipts.expire(self.clock_ms);
        self.drop_abandoned_restore();
        if let Some(ticket) = &command.ticket
            && let Some(settled) = self.receipts.settle(ticket, generates_secret)
        {
            if matches!(request, Request::Restore(_)) {
                self.staging = None;
            }
            return settled;
        }
        let warrant = command.warrant.as_ref();
        let circumstances = Circumstances {
            caller: self.nodes.caller(&command.credential_hash),
            rights: warrant.map_or(Rights::UNCHECKED, |warrant| {
                self.rights_by_hash(&command.credential_hash, warrant)
            }),
            stamp: command.stamp.unwrap_or_default(),
            unix_ms: warrant.map_or(command.unix_ms, |warrant| warrant.unix_ms),
        };
        let is_module = matches!(request, Request::PutModule(_));
        let result = self
            .check_owns(&request)
            .and_then(|()| self.authorize_request(&request, &circumstances.rights, warrant))
            .and_then(|()| self.perform(request, circumstances, step));
        // What invites a retry must not answer it. That of a claim is to reach the primary again,
        // which has its first outcome.
        let is_final = match &result {
            Ok(done) => !(is_module && matches!(done, outcome::Result::NeedsNumber(_))),
            Err(error) => error.reason() != Reason::NotApplied,
        };
        let outcome = Outcome::from(result).encode_to_vec();
        if let Some(ticket) = command.ticket.as_ref().filter(|_| is_final) {
            self.receipts.record(ticket, self.clock_ms, &outcome);
        }
        outcome
    }

    fn perform(
        &mut self,
        request: Request,
        Circumstances { ref caller, rights, stamp, unix_ms }: Circumstances,
        step: &mut Step,
    ) -> Result<outcome::Result, Error> {
        use outcome::Result as Done;
        // A restore may need a token.
        if self.awaits_restore && !matches!(request, Request::Restore(_) | Request::Bootstrap(_)) {
            let message =
                "the cluster was formed with --await-restore; run `muster snapshot restore` first";
            return Err(Reason::NotApplied.because(message));
        }
        let creator = &Creator { rights: &rights, unix_ms };
        match request {
            Request::Restore(request) => {
                return self.restore(request, &rights, step).map(Done::Restored);
            }
            Request::ResumePool(request) => {
                return self.identities.resume_pool(&request, step).map(Done::Pool);
            }
            Request::ImportIdentities(request) => {
                return Ok(Done::Imported(self.identities.import(request, step)));
            }
            Request::RegisterInstances(request) => {
                return self
                    .register_instances(request, caller, creator, step)
                    .map(Done::Registered);
            }
            Request::DeleteInstance(request) => self.delete_instance(&request, caller, step)?,
            Request::PutNamespace(request) => self.namespaces.put(request, step),
            Request::DeleteNamespace(request) => self.delete_namespace(&request.name, step)?,
            Request::DeleteNode(request) => self.delete_node(&request.id, caller, step)?,
            Request::RetireIdentity(request) => self.identities.retire(&request.name, step)?,
            Request::RegisterNode(request) => {
                return self.register_node(request, stamp, caller, step).map(Done::Node);
            }
            Request::Heartbeat(request) => {
                return self.heartbeat(&request, caller, step).map(Done::Heard);
            }
            Request::DrainNode(request) => self.drain_node(request, caller, step)?,
            Request::Bootstrap(_) => return self.bootstrap(stamp, unix_ms, step).map(Done::Token),
            Request::PutToken(request) => {
                return self.put_token(request, stamp, unix_ms, step).map(Done::Token);
            }
            Request::DeleteToken(request) => {
                self.access.delete_token(&request.accessor_id, step)?
            }
            Request::PutPolicy(request) => {
                return self.access.put_policy(request, stamp, step).map(Done::Policy);
            }
            Request::DeletePolicy(request) => self.access.delete_policy(&request.name, step)?,
            Request::PutRole(request) => {
                return self.access.put_role(request, stamp, step).map(Done::Role);
            }
            Request::DeleteRole(request) => self.access.delete_role(&request.id, step)?,
            Request::EnsureIdentity(request) => {
                return match self.needs_number(&request) {
                    Some(needed) => Ok(needed),
                    None => self.identities.ensure(request, step).map(Done::Identity),
                };
            }
            Request::PutModule(request) => {
                return self.put_module(request, creator, step);
            }
            Request::DeleteModule(request) => self.delete_module(&request.name, step)?,
            Request::AssignModule(request) => {
                return self.assign_module(request, step).map(Done::Revision);
            }
            Request::UnassignModule(request) => self.hosts.unassign(request, step)?,
            Request::AnswerFolder(request) => self.answer_folder(request, step)?,
            Request::PutInitializer(request) => {
                self.initializers.put(request.initializer.unwrap_or_default(), step)?
            }
            Request::DeleteInitializer(request) => self.delete_initializer(&request.name, step)?,
            Request::Complete(request) => self.complete(&request, step)?,
            Request::ExemptNode(request) => self.exempt_node(&request, caller, step)?,
            Request::PutPool(request) => {
                return self.identities.put_pool(request, step).map(Done::Pool);
            }
        }
        Ok(Done::Written(WriteResponse { index: step.index() }))
    }
}
