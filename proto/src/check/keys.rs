use std::time::Duration;

use super::{Check, Problems};
use crate::limits::{
    CHECK_ID_BYTES, CHECKS, ID_BYTES, KEY_BYTES, LONGEST_LOCK_DELAY, NAME_BYTES,
    OPERATIONS_PER_TRANSACTION, TTL, VALUE_BYTES,
};
use crate::v1::{KeyOperation, KeyVerb, Reason, Session, TransactRequest};
use crate::{Quoted, format_duration};

impl Check for TransactRequest {
    fn check(&self, problems: &mut Problems) {
        match &self.operations[..] {
            [operation] => check_operation("", operation, problems),
            all if all.len() > OPERATIONS_PER_TRANSACTION => {
                let count = all.len();
                let cause = format!("are {count}, and the limit is {OPERATIONS_PER_TRANSACTION}");
                problems.add(Reason::TooLarge, "Operations", cause);
            }
            all => {
                for (position, operation) in all.iter().enumerate() {
                    check_operation(&format!("Operations[{position}]."), operation, problems);
                }
            }
        }
    }
}

/// `place` stands before the name of each field.
pub fn check_operation(place: &str, operation: &KeyOperation, problems: &mut Problems) {
    let KeyOperation { key, value, flags, index, session, .. } = operation;
    let verb = operation.verb();
    if verb == KeyVerb::Unspecified {
        return problems.invalid(format_args!("{place}Verb"), "is missing or unknown");
    }
    let field = format_args!("{place}Key");
    if key.len() > KEY_BYTES {
        problems.plain_text(field, key, KEY_BYTES);
    } else if key.contains('\0') {
        problems.invalid(field, format_args!("{} holds a NUL", Quoted(key)));
    } else if !verb.takes_prefix() {
        problems.required(field, key);
    }
    if value.len() > VALUE_BYTES {
        let cause = format_args!("has {} bytes, and the limit is {VALUE_BYTES}", value.len());
        problems.add(Reason::TooLarge, format_args!("{place}Value"), cause);
    }
    if verb.takes_session() {
        problems.required(format_args!("{place}Session"), session);
        problems.plain_text(format_args!("{place}Session"), session, NAME_BYTES);
    }
    for (name, is_given, is_taken) in [
        ("Value", !value.is_empty(), verb.takes_value()),
        ("Flags", *flags != 0, verb.takes_value()),
        ("Index", *index != 0, verb.takes_index()),
        ("Session", !session.is_empty(), verb.takes_session()),
    ] {
        if is_given && !is_taken {
            let cause = format_args!("does not go with the verb {}", verb.name());
            problems.invalid(format_args!("{place}{name}"), cause);
        }
    }
}

impl Check for Session {
    fn check(&self, problems: &mut Problems) {
        // Go's locks name their sessions after keys, which may be longer than other names.
        problems.lines("Name", &self.name, KEY_BYTES);
        problems.plain_text("Node", &self.node, ID_BYTES);
        let given_ms = if self.consul.is_some() { self.ttl_ms / 2 } else { self.ttl_ms };
        if self.ttl_ms > 0 && !TTL.contains(&Duration::from_millis(given_ms)) {
            let [least, most] = [*TTL.start(), *TTL.end()].map(format_duration);
            problems.invalid("TTL", format_args!("must be {least} to {most}"));
        }
        if Duration::from_millis(self.lock_delay_ms) > LONGEST_LOCK_DELAY {
            let most = format_duration(LONGEST_LOCK_DELAY);
            problems.invalid("LockDelay", format_args!("must be at most {most}"));
        }
        let of_services = self.consul.iter().flat_map(|consul| &consul.service_checks);
        if self.checks.len().max(of_services.clone().count()) > CHECKS {
            problems.invalid("Checks", format_args!("the limit is {CHECKS}"));
        }
        for id in self.checks.iter().chain(of_services) {
            problems.plain_text("Checks", id, CHECK_ID_BYTES);
        }
        if let Some(consul) = &self.consul {
            problems.plain_text("TTL", &consul.ttl, NAME_BYTES);
        }
        if !self.checks.is_empty() && !self.has_node() {
            problems.invalid("Checks", "a session without a node has none");
        }
        let is_set = |text: &String| !text.is_empty();
        if [&self.id, &self.node_id, &self.waits_for].into_iter().any(is_set)
            || self.create_index.max(self.modify_index) > 0
        {
            problems
                .invalid("Session", "its ids, its indexes and waits_for are the cluster's to set");
        }
    }
}

impl Session {
    #[doc(hidden)]
    pub fn has_node(&self) -> bool {
        !self.node.is_empty() && self.consul.as_ref().is_none_or(|own| !own.is_on_server)
    }
}
