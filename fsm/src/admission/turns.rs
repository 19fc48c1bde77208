//! The ways in which a pending list shrinks, or fails.

use std::time::Duration;

use muster_proto::v1::{CompleteRequest, Initializer, ObjectKind, OnTimeout, Reason};
use muster_proto::{Error, format_duration, namespace_or_default};

use super::Key;
use crate::log::HoldRecord;
use crate::step::Step;
use crate::{State, Topic};

impl Key {
    pub(super) fn named_in(request: &CompleteRequest) -> Self {
        match request.kind() {
            ObjectKind::Module => Self::module(&request.id),
            _ => Self::instance(namespace_or_default(&request.namespace), &request.id),
        }
    }
}

impl State {
    pub(crate) fn complete(
        &mut self,
        request: &CompleteRequest,
        step: &mut Step,
    ) -> Result<(), Error> {
        let name = &self.initializers.find(&request.initializer)?.name;
        let key = Key::named_in(request);
        let Some(hold) = self.holds.get(&key).cloned() else {
            return Err(match self.name_of(&key) {
                Some(_) => Reason::Conflict.because("the object is not held"),
                None => Reason::NotFound.because("object not found"),
            });
        };
        if !hold.list().failure.is_empty() {
            return Err(Reason::Conflict
                .because(format!("the object {}; delete it, and create it anew", hold.list())));
        }
        if hold.list().pending.first() != Some(name) {
            return Err(Reason::Conflict
                .because(format!("it is not the turn of {name}: the object {}", hold.list())));
        }
        if ![0, hold.held().modify_index].contains(&request.modify_index) {
            return Err(Reason::Conflict
                .because("ModifyIndex: the object has changed since; read it again"));
        }
        match &*request.failure {
            "" => self.remove_from_pending(hold, |own| *own == request.initializer, step),
            failure => self.fail(hold, failure.into(), step),
        }
        Ok(())
    }

    /// Of the service or the module, if the object exists.
    pub(super) fn name_of(&self, key: &Key) -> Option<String> {
        match key.kind {
            ObjectKind::Module => self.modules.has(&key.id).then(|| key.id.clone()),
            _ => self.instance(&key.namespace, &key.id).map(|instance| instance.service_name),
        }
    }

    fn fail(&mut self, mut hold: HoldRecord, failure: String, step: &mut Step) {
        hold.list_mut().failure = failure;
        self.store_hold(hold, step);
    }

    /// Takes initializers off the list, with any failure of theirs. The last one releases the object.
    pub(super) fn remove_from_pending(
        &mut self,
        mut hold: HoldRecord,
        is_done: impl Fn(&String) -> bool,
        step: &mut Step,
    ) {
        if hold.list().pending.first().is_some_and(&is_done) {
            hold.list_mut().failure.clear();
            hold.turn_since_ms = self.clock_ms;
        }
        hold.list_mut().pending.retain(|name| !is_done(name));
        if !hold.list().pending.is_empty() {
            self.store_hold(hold, step);
        } else if let Some(instance) =
            self.remove_hold(&hold.key(), step).and_then(|hold| hold.instance)
        {
            self.services.upsert(instance, step);
        }
    }

    pub(crate) fn delete_initializer(&mut self, name: &str, step: &mut Step) -> Result<(), Error> {
        self.initializers.find(name)?;
        self.initializers.remove(name);
        self.initializers.index = step.change(Topic::Admission);
        let listed =
            self.holds.all().filter(|hold| hold.list().pending.iter().any(|own| own == name));
        for hold in listed.cloned().collect::<Vec<_>>() {
            self.remove_from_pending(hold, |own| own == name, step);
        }
        Ok(())
    }

    /// Each initializer that has a timeout, with the deadlines of its turns, earliest first.
    fn deadlines(
        &self,
    ) -> impl Iterator<Item = (&Initializer, impl Iterator<Item = (u64, &HoldRecord)>)> {
        self.initializers.in_order().filter(|own| own.timeout_ms > 0).map(|own| {
            (
                own,
                self.holds
                    .awaiting(&own.name)
                    .map(|hold| (hold.turn_since_ms.saturating_add(own.timeout_ms), hold)),
            )
        })
    }

    /// When the next turn runs out, by the log's clock.
    pub fn next_timeout_ms(&self) -> Option<u64> {
        self.deadlines().filter_map(|(_, mut turns)| Some(turns.next()?.0)).min()
    }

    pub(crate) fn time_out(&mut self, room: u32, step: &mut Step) {
        let overdue = self.deadlines().flat_map(|(own, turns)| {
            let overdue = turns.take_while(|(deadline_ms, _)| *deadline_ms <= self.clock_ms);
            overdue
                .map(|(_, hold)| (own.name.clone(), own.on_timeout(), own.timeout_ms, hold.clone()))
        });
        for (name, on_timeout, timeout_ms, hold) in overdue.take(room as usize).collect::<Vec<_>>()
        {
            match on_timeout {
                OnTimeout::Ignore => self.remove_from_pending(hold, |own| *own == name, step),
                _ => self.fail(
                    hold,
                    format!(
                        "timeout: {name} did not answer within {}",
                        format_duration(Duration::from_millis(timeout_ms))
                    ),
                    step,
                ),
            }
        }
    }
}
