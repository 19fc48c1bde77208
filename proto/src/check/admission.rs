use std::collections::BTreeSet;
use std::fmt::Display;

use super::{Check, Problems};
use crate::limits::{INITIALIZERS, LINKS, MODULE_NAME_BYTES, NAME_BYTES};
use crate::v1::*;
use crate::{DEFAULT_NAMESPACE, Quoted};

const LONGEST_TIMEOUT_MS: u64 = 30 * 24 * 3600 * 1000;

impl Check for PutInitializerRequest {
    fn check(&self, problems: &mut Problems) {
        let Some(initializer) = &self.initializer else { return problems.required("Name", "") };
        problems.label("Name", &initializer.name, MODULE_NAME_BYTES);
        if !(1..=LINKS).contains(&initializer.rules.len()) {
            problems.invalid("Rules", format_args!("must hold 1 to {LINKS} rules"));
        }
        for (at, rule) in initializer.rules.iter().enumerate().take(LINKS) {
            check_rule(at, rule, problems);
        }
        if initializer.timeout_ms > LONGEST_TIMEOUT_MS {
            problems.invalid("Timeout", "must be at most 720h");
        }
        match OnTimeout::try_from(initializer.on_timeout) {
            Ok(OnTimeout::Ignore) if initializer.timeout_ms == 0 => {
                problems.invalid("OnTimeout", "ignore needs a Timeout")
            }
            Ok(_) => {}
            Err(_) => problems.invalid("OnTimeout", "is unknown to this release"),
        }
    }
}

fn check_rule(at: usize, rule: &InitializerRule, problems: &mut Problems) {
    if rule.kinds.len() > LINKS || rule.kinds().count() < rule.kinds.len() {
        problems.invalid(format_args!("Rules[{at}].Kinds"), "must each be service or module");
    }
    for (key, patterns) in [("Namespaces", &rule.namespaces), ("Names", &rule.names)] {
        let is_sound = |pattern: &&String| {
            (1..=NAME_BYTES).contains(&pattern.len())
                && pattern.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-*".contains(&byte))
        };
        if patterns.len() > LINKS {
            problems
                .invalid(format_args!("Rules[{at}].{key}"), format_args!("are more than {LINKS}"));
        } else if let Some(pattern) = patterns.iter().find(|pattern| !is_sound(pattern)) {
            let cause = format_args!(
                "{} must be 1 to {NAME_BYTES} letters, digits, dashes and *",
                Quoted(pattern)
            );
            problems.invalid(format_args!("Rules[{at}].{key}"), cause);
        }
    }
    let is_elsewhere = |pattern: &String| pattern != "*" && pattern != DEFAULT_NAMESPACE;
    if rule.kinds().eq([ObjectKind::Module])
        && !rule.namespaces.is_empty()
        && rule.namespaces.iter().all(is_elsewhere)
    {
        problems.invalid(
            format_args!("Rules[{at}].Namespaces"),
            "would match no module, which has no namespace; leave them out",
        );
    }
}

/// Checks the list of initializers that a caller brings for an object.
pub fn check_initializer_list(
    field: impl Display,
    list: Option<&Initializers>,
    problems: &mut Problems,
) {
    let Some(Initializers { pending, .. }) = list else { return };
    if pending.len() > INITIALIZERS || BTreeSet::from_iter(pending).len() < pending.len() {
        problems.invalid(
            field,
            format_args!("must name at most {INITIALIZERS} initializers, each once"),
        );
    }
}
