//! Admission: a new instance or module is held back until its initializers have acted.
//!
//! A held instance lives in a table of its own, so no default read, DNS answer or event has to
//! leave it out. Its release is what creates it there. A held module stays among the others, since
//! it can be assigned, and the few reads of modules ask for its hold.
//!
//! A pending list names only initializers that exist. So with none, nothing is held.

mod holds;
mod initializers;
mod queries;
mod rights;
mod turns;
mod writes;

use muster_proto::v1::{self, Held, Instance, ObjectKind};
use muster_proto::versions::VERSION_0_2;
use muster_proto::{DEFAULT_NAMESPACE, message};

pub(crate) use holds::{Holds, Key};
pub(crate) use initializers::Initializers;
pub use queries::{GetInitializer, ListHeld, ListInitializers};

use crate::log::HoldRecord;
use crate::operation::Context;
use crate::service::has_same_content;
use crate::step::Step;
use crate::{State, Topic};

/// An id that moves to another service is new to that one, or a rule could be passed by renaming.
pub(crate) fn is_new(instance: &Instance, stored: Option<&Instance>) -> bool {
    stored.is_none_or(|stored| stored.service_name != instance.service_name)
}

impl State {
    /// Stores the instance, in view or held. Returns its hold.
    pub(crate) fn admit_instance(
        &mut self,
        mut instance: Instance,
        context: &Context,
        step: &mut Step,
    ) -> Option<Held> {
        let Instance { namespace, id, service_name, node_id, initializers, .. } = &mut instance;
        let if_new = initializers.take().map(|own| own.pending).unwrap_or_else(|| {
            let mut matching =
                self.initializers.matching(ObjectKind::Service, namespace, service_name);
            matching.retain(|_| self.nodes.get(node_id).is_none_or(|node| !node.exempt));
            matching
        });
        let is_held = self.holds.instance(namespace, id).is_some();
        let stored =
            (is_held || !if_new.is_empty()).then(|| self.instance(namespace, id)).flatten();
        let pending = is_new(&instance, stored.as_ref()).then_some(if_new);
        match pending {
            None if is_held => self.update_held(instance, step),
            Some(pending) if !pending.is_empty() => {
                stored.inspect(|stored| self.remove_instance(stored, step));
                let key = Key::instance(&instance.namespace, &instance.id);
                let name = instance.service_name.clone();
                let hold = HoldRecord {
                    instance: Some(instance),
                    ..self.new_hold(key, name, pending, context)
                };
                Some(self.store_hold(hold, step))
            }
            _ => {
                stored.filter(|_| is_held).inspect(|stored| self.remove_instance(stored, step));
                self.services.upsert(instance, step);
                None
            }
        }
    }

    /// Its list, and any failure, stay as they are.
    pub(crate) fn update_held(&mut self, mut instance: Instance, step: &mut Step) -> Option<Held> {
        let hold = self.holds.get(&Key::instance(&instance.namespace, &instance.id))?;
        let old = hold.instance.as_ref()?;
        if has_same_content(old, &instance) {
            return hold.held.clone();
        }
        instance.create_index = old.create_index;
        Some(self.store_hold(HoldRecord { instance: Some(instance), ..hold.clone() }, step))
    }

    /// After a revision of the module has been stored.
    pub(crate) fn admit_module(
        &mut self,
        name: &str,
        is_created: bool,
        own_list: Option<v1::Initializers>,
        context: &Context,
        step: &mut Step,
    ) {
        let by_rules = || self.initializers.matching(ObjectKind::Module, DEFAULT_NAMESPACE, name);
        let mut hold = self.holds.get(&Key::module(name)).cloned();
        let has_failed = |hold: &&mut HoldRecord| !hold.list().failure.is_empty();
        // The verdict was on an earlier revision, and so were those of the initializers before it.
        if let Some(hold) = hold.as_mut().filter(has_failed).filter(|_| self.version >= VERSION_0_2)
        {
            let mut pending = by_rules();
            pending.retain(|name| !hold.list().pending.contains(name));
            pending.extend(hold.list().pending.clone());
            *hold.list_mut() = v1::Initializers::of(pending);
            hold.turn_since_ms = self.clock_ms;
        }
        let hold = hold.or_else(|| {
            let pending = is_created.then(|| own_list.map_or_else(by_rules, |own| own.pending))?;
            (!pending.is_empty())
                .then(|| self.new_hold(Key::module(name), name.into(), pending, context))
        });
        if let Some(hold) = hold {
            self.store_hold(hold, step);
        }
    }

    fn new_hold(
        &self,
        Key { kind, namespace, id }: Key,
        name: String,
        pending: Vec<String>,
        context: &Context,
    ) -> HoldRecord {
        let initializers = Some(v1::Initializers::of(pending));
        let held = message!(Held {
            kind: kind.into(),
            namespace,
            id,
            name,
            initializers,
            create_time_ms: context.unix_ms
        });
        HoldRecord {
            held: Some(held),
            instance: None,
            owner: context.rights.caller_id(),
            turn_since_ms: self.clock_ms,
        }
    }

    fn store_hold(&mut self, mut hold: HoldRecord, step: &mut Step) -> Held {
        let index = step.change(Topic::Admission);
        let old = self.holds.remove(&hold.key());
        // It may have had another node.
        if let Some(instance) = old.as_ref().and_then(|old| old.instance.as_ref()) {
            self.services.note_change_of_owner(instance, step);
        }
        hold.held.get_or_insert_default().modify_index = index;
        if let Some(instance) = &mut hold.instance {
            instance.modify_index = index;
            instance.create_index = old.map_or(index, |_| instance.create_index);
        }
        self.holds.insert(hold.clone());
        self.note_change_of_hold(&hold, step);
        hold.held.unwrap_or_default()
    }

    /// Removes a hold, and an instance with it.
    pub(crate) fn remove_hold(&mut self, key: &Key, step: &mut Step) -> Option<HoldRecord> {
        self.holds.remove(key).inspect(|hold| self.note_change_of_hold(hold, step))
    }

    /// Wakes the readers that include what is held. The others find their index as it was.
    fn note_change_of_hold(&mut self, hold: &HoldRecord, step: &mut Step) {
        self.holds.index = step.change(Topic::Admission);
        let Some(instance) = &hold.instance else {
            return self.note_change_of_module(&hold.held().id, step);
        };
        for topic in
            [Topic::Services, Topic::service(&instance.service_name.as_str().into()), Topic::Events]
        {
            step.change(topic);
        }
        self.services.note_change_of_owner(instance, step);
    }
}
