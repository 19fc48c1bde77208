//! Backups and restores.
//!
//! A backup is a snapshot without what belongs to the running cluster. It comes back through the
//! log in steps, which build a second state that no read sees, and the last step swaps it in. A
//! restore that breaks off therefore changes nothing, and every server applies it alike.

use std::sync::Arc;

use muster_proto::message;

use crate::log::{RestoreEnd, RestoreStep, StagingRecord};
use crate::operation::prelude::*;
use crate::region::{ChangeLog, Secondary};
use crate::snapshot::{Loader, UnknownFields};
use crate::{Query, Subject, Topic, Verb};

const ABANDONED_AFTER_MS: u64 = 5 * 60 * 1000;

#[derive(Clone)]
pub(crate) struct Staging {
    pub(crate) attempt: u64,
    pub(crate) next_sequence: u32,
    pub(crate) clock_ms: u64,
    pub(crate) loader: Loader,
}

impl Staging {
    pub(crate) fn record(&self) -> StagingRecord {
        let Self { attempt, next_sequence, clock_ms, ref loader } = *self;
        let space = Some(loader.space.clone());
        let service = Some(loader.service.clone());
        StagingRecord { attempt, next_sequence, clock_ms, space, service }
    }

    pub(crate) fn resume(record: StagingRecord, state: State) -> Self {
        let StagingRecord { attempt, next_sequence, clock_ms, space, service } = record;
        let loader = Loader {
            state,
            space: space.unwrap_or_default(),
            service: service.unwrap_or_default(),
            unknown_fields: UnknownFields::Drop,
        };
        Self { attempt, next_sequence, clock_ms, loader }
    }
}

impl Operation for RestoreStep {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        let audit = if self.end.is_some() { Audit::Subject("") } else { Audit::Skip };
        Properties { owner: Owner::Local, audit, cost: Cost::ByState, renews: Renews::Nothing }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.manages())
    }

    fn check(&self, _: &State, _: &mut Problems) {
        // The server that makes a step has read and checked the whole backup.
    }

    fn generate(&mut self, generator: &Generator) -> Generated {
        if let Some(end) = &mut self.end {
            end.unix_micros = generator.origin.unix_micros;
        }
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.restore(self, &context.rights, step)?)
    }
}

impl State {
    pub(crate) fn drop_abandoned_restore(&mut self) {
        self.staging
            .take_if(|staging| self.clock_ms.saturating_sub(staging.clock_ms) > ABANDONED_AFTER_MS);
    }

    fn restore(
        &mut self,
        request: RestoreStep,
        rights: &Rights,
        step: &mut Step,
    ) -> Result<RestoreBackupResponse, Error> {
        let RestoreStep { attempt, sequence, records, end } = request;
        let is_next = |staging: &mut Arc<Staging>| {
            (staging.attempt, staging.next_sequence) == (attempt, sequence)
        };
        let mut input = &records[..];
        let loader = match self.staging.take_if(is_next) {
            Some(staging) => Ok(Arc::unwrap_or_clone(staging).loader),
            None if sequence == 0 => Loader::begin(&mut input, &self.version, UnknownFields::Drop),
            None => return Err(Reason::NotApplied.because("another restore has begun meanwhile")),
        };
        let loaded = loader.and_then(|mut loader| loader.load_all(&mut input).map(|()| loader));
        // Without the cause, whose wording is a library's and may differ between servers.
        let loader = loaded.map_err(|_| Reason::Invalid.because("the backup is malformed"))?;
        let Some(end) = end else {
            let next_sequence = sequence.saturating_add(1);
            let clock_ms = self.clock_ms;
            self.staging = Some(Arc::new(Staging { attempt, next_sequence, clock_ms, loader }));
            return Ok(RestoreBackupResponse::default());
        };
        self.replace_with_backup(loader.state, &end, rights, step)
    }

    /// The version, the clock and the stored outcomes stay the cluster's own.
    fn replace_with_backup(
        &mut self,
        mut backup: State,
        end: &RestoreEnd,
        rights: &Rights,
        step: &mut Step,
    ) -> Result<RestoreBackupResponse, Error> {
        // A watcher may hold an index that the lost cluster reached after its backup. No cluster
        // makes a change each microsecond, so the time of day is above that too.
        let floor = self.index.max(backup.index).max(end.unix_micros);
        self.identities = self.identities.merged_with(
            &backup.identities,
            end.foreign_cluster_id.is_some(),
            self.version >= VERSION_0_2,
            floor.saturating_add(1),
        )?;
        step.skip_past(floor);
        let index = step.change(Topic::Everything);
        self.change_log = ChangeLog::starting_after(index);
        self.restore_keys(&mut backup, step);
        if let Some(secondary) = &mut self.secondary {
            // What the primary owns must not go back in time, or a revoked token would return.
            backup.access = self.access.with_local_tokens_of(&backup.access);
            backup.namespaces.by_name.extend(self.namespaces.by_name.clone());
            secondary.copy_anew();
        } else {
            // A secondary's backup can stand in for that of its lost primary.
            Arc::make_mut(&mut self.ancestors)
                .extend(backup.secondary.as_ref().and_then(Secondary::primary_cluster_id));
        }
        self.namespaces = backup.namespaces;
        self.nodes = backup.nodes;
        self.services = backup.services;
        self.namespaces.reindex(index);
        self.nodes.reindex(index, self.clock_ms);
        Arc::make_mut(&mut self.ancestors)
            .extend(backup.ancestors.iter().chain(&end.foreign_cluster_id));
        self.services.reindex(index);
        self.modules = backup.modules;
        self.hosts = backup.hosts;
        self.modules.reindex(index);
        self.hosts.index = index;
        self.initializers = backup.initializers;
        self.holds = backup.holds.reindexed(index, self.clock_ms);
        self.initializers.index = index;
        self.access.restore(backup.access, rights, index);
        self.restored_index = index;
        self.awaits_restore = false;
        Ok(message!(RestoreBackupResponse { index, fenced_pools: self.identities.fenced_pools() }))
    }
}

/// The state as a backup holds it. Its snapshot is the same on every server at the same index.
pub struct Backup;

impl Query for Backup {
    type Answer = State;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Save, Subject::Operator))
    }

    fn topic(&self) -> Topic {
        Topic::Everything
    }

    fn index(&self, state: &State) -> u64 {
        state.index
    }

    fn answer(&self, state: &State, _: &Rights) -> State {
        let secondary = state.secondary.as_ref().map(Secondary::for_backup);
        State {
            clock_ms: 0,
            outcomes: Default::default(),
            staging: None,
            keys: state.keys.without_delays(),
            secondary,
            ..state.clone()
        }
    }
}
