use muster_proto::v1::{HeldObject, Initializer};
use muster_proto::{Error, message};

use crate::log::HoldRecord;
use crate::{GetModule, Query, Rights, State, Subject, Topic, Verb};

pub struct ListInitializers;

impl Query for ListInitializers {
    type Answer = Vec<Initializer>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Read, Subject::Operator))
    }

    fn topic(&self) -> Topic {
        Topic::Admission
    }

    fn index(&self, state: &State) -> u64 {
        state.initializers.index
    }

    fn answer(&self, state: &State, _: &Rights) -> Vec<Initializer> {
        state.initializers.in_order().cloned().collect()
    }
}

pub struct GetInitializer {
    pub name: String,
}

impl Query for GetInitializer {
    type Answer = Option<Initializer>;

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        ListInitializers.authorize(state, rights)
    }

    fn topic(&self) -> Topic {
        Topic::Admission
    }

    fn index(&self, state: &State) -> u64 {
        state
            .initializers
            .get(&self.name)
            .map_or(state.initializers.index, |own| own.modify_index.max(state.restored_index))
    }

    fn answer(&self, state: &State, _: &Rights) -> Option<Initializer> {
        state.initializers.get(&self.name).cloned()
    }
}

pub struct ListHeld {
    /// If set, only those whose turn with it has come.
    pub initializer: String,
    /// 0 means all.
    pub limit: u32,
}

impl Query for ListHeld {
    type Answer = Vec<HeldObject>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may_read_in_some_namespace() || rights.may_read_some_module())
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Admission
    }

    fn index(&self, state: &State) -> u64 {
        state.holds.index
    }

    fn answer(&self, state: &State, rights: &Rights) -> Vec<HeldObject> {
        let holds: Box<dyn Iterator<Item = &HoldRecord>> = match &*self.initializer {
            "" => Box::new(state.holds.all()),
            name => Box::new(state.holds.awaiting(name)),
        };
        let shown = |hold: &HoldRecord| {
            let module = || {
                GetModule { name: hold.held().id.clone(), revision: 0, include_held: true }
                    .answer(state, rights)
            };
            message!(HeldObject {
                held: hold.held.clone(),
                instance: hold.shown_instance(),
                module: hold.instance.is_none().then(module).flatten()
            })
        };
        let readable =
            holds.filter(|hold| rights.may(Verb::Read, hold.key().subject(&hold.held().name)));
        readable
            .take(if self.limit == 0 { usize::MAX } else { self.limit as usize })
            .map(shown)
            .collect()
    }

    fn cost(&self, state: &State) -> usize {
        state.holds.count()
    }
}
