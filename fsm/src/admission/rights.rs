//! What takes the `initialize` capability, beside the right that a write needs anyway.

use muster_proto::namespace_or_default;
use muster_proto::v1::{CompleteRequest, Initializers, Instance, ObjectKind, PutModuleRequest};

use super::{Key, is_new};
use crate::service::has_same_content;
use crate::{Rights, State, Subject, Verb};

impl Key {
    /// `name` is the service's or the module's.
    pub(super) fn subject<'a>(&'a self, name: &'a str) -> Subject<'a> {
        match self.kind {
            ObjectKind::Module => Subject::Module(name),
            _ => Subject::Service(&self.namespace, name),
        }
    }
}

impl State {
    /// True unless the object is held and is another's.
    pub(crate) fn may_alter(&self, key: &Key, rights: &Rights) -> bool {
        self.holds.get(key).is_none_or(|hold| {
            hold.owner == rights.caller_id()
                || rights.may(Verb::Initialize, key.subject(&hold.held().name))
        })
    }

    /// Whether a request's list asks for anything. One that was read may be sent back.
    fn sets_pending_list(&self, key: &Key, list: Option<&Initializers>, is_new: bool) -> bool {
        list.is_some_and(|list| {
            is_new || self.holds.get(key).is_some_and(|hold| hold.list().pending != list.pending)
        })
    }

    pub(crate) fn may_admit_instance(
        &self,
        row: &Instance,
        stored: Option<&Instance>,
        rights: &Rights,
    ) -> bool {
        let namespace = namespace_or_default(&row.namespace);
        let held = self.holds.instance(namespace, &row.id);
        if held.is_none() && row.initializers.is_none() {
            return true;
        }
        let key = Key::instance(namespace, &row.id);
        let only_reports_or_renews = |held: &Instance| {
            let mut sent = row.clone();
            sent.failure = held.failure.clone();
            sent.warning = held.warning.clone();
            sent.checks = held.checks.clone();
            sent.initializers = None;
            has_same_content(held, &self.with_defaults(sent))
        };
        (!self.sets_pending_list(&key, row.initializers.as_ref(), is_new(row, stored))
            || rights.may(Verb::Initialize, key.subject(&row.service_name)))
            && (self.may_alter(&key, rights) || held.is_some_and(only_reports_or_renews))
    }

    pub(crate) fn may_admit_module(&self, request: &PutModuleRequest, rights: &Rights) -> bool {
        let key = Key::module(&request.name);
        let sets_pending_list = self.sets_pending_list(
            &key,
            request.initializers.as_ref(),
            !self.modules.has(&request.name),
        );
        (!sets_pending_list || rights.may(Verb::Initialize, key.subject(&request.name)))
            && self.may_alter(&key, rights)
    }

    /// "Not found" goes only to one who could have found that out anyway.
    pub(crate) fn may_complete(&self, request: &CompleteRequest, rights: &Rights) -> bool {
        let key = Key::named_in(request);
        match self.name_of(&key).or((key.kind == ObjectKind::Module).then(|| key.id.clone())) {
            Some(name) => rights.may(Verb::Initialize, key.subject(&name)),
            None => {
                rights.may_some_service(Verb::Initialize, &key.namespace)
                    && rights.may_every_service(Verb::Read, &key.namespace)
            }
        }
    }
}
