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
use crate::log::{Command, Outcome, Stamp, outcome};
use crate::module::{Hosts, Modules};
use crate::namespace::Namespaces;
use crate::node::Nodes;
use crate::receipts::Receipts;
use crate::restore::Staging;
use crate::service::Services;
use crate::{Change, Rights, Topic};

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

/// What commands did, beside changing the state.
#[derive(Default)]
pub struct Effects {
    pub woken: Vec<Topic>,
    /// Each with its index, in order.
    pub changes: Vec<(u64, Change)>,
}

/// One command's effect on the index and on waiting readers.
pub(crate) struct Step<'a> {
    before: u64,
    changed: bool,
    effects: &'a mut Effects,
}

impl Step<'_> {
    /// Records that the command changes `topic`, and returns the index of that change.
    pub(crate) fn change(&mut self, topic: Topic) -> u64 {
        self.changed = true;
        if self.effects.woken.last() != Some(&topic) {
            self.effects.woken.push(topic);
        }
        self.index()
    }

    pub(crate) fn announce(&mut self, change: Change) {
        let index = self.change(Topic::Events);
        self.effects.changes.push((index, change));
    }

    pub(crate) fn index(&self) -> u64 {
        self.before.saturating_add(self.changed.into())
    }

    /// Makes this command's index exceed `index`.
    pub(crate) fn skip_past(&mut self, index: u64) {
        self.before = self.before.max(index);
    }

    /// Runs `work`, which must change only a copy, and counts its changes only if it returns true.
    pub(crate) fn tentatively(&mut self, work: impl FnOnce(&mut Self) -> bool) -> bool {
        let (changed, woken, changes) =
            (self.changed, self.effects.woken.len(), self.effects.changes.len());
        let is_kept = work(self);
        if !is_kept {
            self.changed = changed;
            self.effects.woken.truncate(woken);
            self.effects.changes.truncate(changes);
        }
        is_kept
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
        command: Command,
        supported: &Version,
        effects: &mut Effects,
    ) -> Result<Vec<u8>, Unreadable> {
        let unknown = Unreadable::command;
        let generates_secret = command.generates_secret();
        let mut step = Step { before: self.index, changed: false, effects };
        self.clock_ms = self.clock_ms.max(command.clock_ms);
        let request = match command.action.ok_or_else(unknown)? {
            Action::Write(write) => write.request.ok_or_else(unknown)?,
            Action::Expiry(expiry) => {
                self.expire(&expiry, &mut step);
                self.index = step.index();
                return Ok(self.nothing_to_say());
            }
            Action::Timeouts(timeouts) => {
                self.time_out(timeouts.room, &mut step);
                self.index = step.index();
                return Ok(self.nothing_to_say());
            }
            Action::RaiseVersion(raise) => {
                let version = raise.version.parse().map_err(|_| unknown())?;
                Unreadable::check_version(&version, supported)?;
                self.awaits_restore |= raise.await_restore && self.version == NO_VERSION;
                self.version = version.max(self.version.clone());
                return Ok(self.nothing_to_say());
            }
        };

        self.receipts.expire(self.clock_ms);
        self.drop_abandoned_restore();
        if let Some(ticket) = &command.ticket
            && let Some(settled) = self.receipts.settle(ticket, generates_secret)
        {
            if matches!(request, Request::Restore(_)) {
                self.staging = None;
            }
            return Ok(settled);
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
        let result = self
            .authorize_request(&request, &circumstances.rights, warrant)
            .and_then(|()| self.perform(request, circumstances, &mut step));
        self.index = step.index();
        // What invites a retry must not answer it.
        let is_final = !result.as_ref().is_err_and(|error| error.reason() == Reason::NotApplied);
        let outcome = Outcome::from(result).encode_to_vec();
        if let Some(ticket) = command.ticket.as_ref().filter(|_| is_final) {
            self.receipts.record(ticket, self.clock_ms, &outcome);
        }
        Ok(outcome)
    }

    fn nothing_to_say(&self) -> Vec<u8> {
        Outcome::from(Ok(outcome::Result::Written(WriteResponse { index: self.index })))
            .encode_to_vec()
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
                return self.identities.ensure(request, step).map(Done::Identity);
            }
            Request::PutModule(request) => {
                return self.put_module(request, creator, step).map(Done::Revision);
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
