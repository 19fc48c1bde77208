//! The initializers, and which of them match a new object.

use std::fmt::Display;
use std::sync::Arc;

use muster_proto::check::Problems;
use muster_proto::limits::INITIALIZERS;
use muster_proto::v1::{self, Initializer, InitializerRule, ObjectKind, Reason};
use muster_proto::{Error, Quoted};

use crate::Topic;
use crate::glob::by_glob;
use crate::state::FIRST_INDEX;
use crate::step::Step;

#[derive(Clone)]
pub(crate) struct Initializers {
    /// By `order`, then by name.
    ordered: Arc<Vec<Entry>>,
    pub(crate) index: u64,
}

#[derive(Clone)]
struct Entry {
    /// What all of its rules require of an object's outline. These lie side by side in memory, so
    /// most writes are told that nothing matches without a pointer being followed.
    outline: Outline,
    initializer: Arc<Initializer>,
}

/// The kind, the start of the namespace, and the start and the end of the name.
type Outline = [Edge; 4];

fn outline(kind: Option<ObjectKind>, namespace: &str, name: &str) -> Outline {
    [
        Edge::of(kind.map_or("*", ObjectKind::name).bytes()),
        Edge::of(namespace.bytes()),
        Edge::of(name.bytes()),
        Edge::of(name.bytes().rev()),
    ]
}

/// Up to eight bytes, in any case, as far as a `*`.
#[derive(Clone, Copy)]
struct Edge {
    bytes: u64,
    known: u64,
}

impl Edge {
    fn of(text: impl Iterator<Item = u8>) -> Self {
        let literal = text.take_while(|&byte| byte != b'*').take(8).enumerate();
        literal.fold(Self { bytes: 0, known: 0 }, |edge, (at, byte)| Self {
            bytes: edge.bytes | u64::from(byte.to_ascii_lowercase()) << (8 * at),
            known: edge.known | 0xff << (8 * at),
        })
    }

    /// The bits on which both agree.
    fn shared_with(self, other: Self) -> Self {
        Self { known: self.known & other.known & !(self.bytes ^ other.bytes), ..self }
    }

    fn allows(self, text: Self) -> bool {
        (self.bytes ^ text.bytes) & self.known == 0
    }
}

fn shared_outline(rules: &[InitializerRule]) -> Outline {
    // An empty list is a `*`, and a short one repeats.
    fn nth(patterns: &[String], at: usize) -> &str {
        patterns.get(at).or(patterns.first()).map_or("*", String::as_str)
    }
    let each = rules.iter().flat_map(|rule| {
        let longest = rule.kinds.len().max(rule.namespaces.len()).max(rule.names.len());
        (0..longest.max(1)).map(|at| {
            outline(
                rule.kinds().nth(at).or(rule.kinds().next()),
                nth(&rule.namespaces, at),
                nth(&rule.names, at),
            )
        })
    });
    each.reduce(|a, b| std::array::from_fn(|at| a[at].shared_with(b[at])))
        .unwrap_or(outline(None, "*", "*"))
}

fn matches(
    rule: &InitializerRule,
    kind: ObjectKind,
    namespace: &str,
    lower_case_name: &str,
) -> bool {
    (rule.kinds.is_empty() || rule.kinds().any(|own| own == kind))
        && (rule.namespaces.is_empty()
            || rule.namespaces.iter().any(|pattern| by_glob(pattern, namespace).is_some()))
        && (rule.names.is_empty()
            || rule
                .names
                .iter()
                .any(|pattern| by_glob(&pattern.to_ascii_lowercase(), lower_case_name).is_some()))
}

impl Default for Initializers {
    fn default() -> Self {
        Self { ordered: Arc::default(), index: FIRST_INDEX }
    }
}

impl Initializers {
    pub(crate) fn in_order(&self) -> impl Iterator<Item = &Initializer> {
        self.ordered.iter().map(|entry| &*entry.initializer)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Initializer> {
        self.in_order().find(|initializer| initializer.name == name)
    }

    pub(super) fn find(&self, name: &str) -> Result<&Initializer, Error> {
        self.get(name).ok_or_else(|| Reason::NotFound.because("initializer not found"))
    }

    /// The pending list of a new object. Its name matches in any case, as it does in DNS.
    pub(super) fn matching(&self, kind: ObjectKind, namespace: &str, name: &str) -> Vec<String> {
        let seen = outline(Some(kind), namespace, name);
        let likely = self
            .ordered
            .iter()
            .filter(|entry| entry.outline.iter().zip(seen).all(|(own, seen)| own.allows(seen)));
        let matching = likely.filter(|entry| {
            entry
                .initializer
                .rules
                .iter()
                .any(|rule| matches(rule, kind, namespace, &name.to_ascii_lowercase()))
        });
        matching.map(|entry| entry.initializer.name.clone()).collect()
    }

    /// Nobody would release an object that waits for an unknown one.
    pub(crate) fn check_list(
        &self,
        field: impl Display,
        list: Option<&v1::Initializers>,
        problems: &mut Problems,
    ) {
        if let Some(name) =
            list.iter().flat_map(|list| &list.pending).find(|name| self.get(name).is_none())
        {
            problems.invalid(field, format_args!("there is no initializer {}", Quoted(name)));
        }
    }

    pub(crate) fn insert(&mut self, initializer: Initializer) {
        self.remove(&initializer.name);
        let at = self
            .in_order()
            .take_while(|own| (own.order, &own.name) < (initializer.order, &initializer.name))
            .count();
        Arc::make_mut(&mut self.ordered).insert(
            at,
            Entry { outline: shared_outline(&initializer.rules), initializer: initializer.into() },
        );
    }

    pub(super) fn remove(&mut self, name: &str) {
        Arc::make_mut(&mut self.ordered).retain(|entry| entry.initializer.name != name);
    }

    pub(crate) fn put(
        &mut self,
        mut initializer: Initializer,
        step: &mut Step,
    ) -> Result<(), Error> {
        let old = self.get(&initializer.name);
        if old.is_none() && self.ordered.len() >= INITIALIZERS {
            return Err(Reason::Conflict
                .because(format!("there are {INITIALIZERS} initializers; delete one first")));
        }
        (initializer.create_index, initializer.modify_index) =
            old.map_or((0, 0), |old| (old.create_index, old.modify_index));
        if old != Some(&initializer) {
            initializer.modify_index = step.change(Topic::Admission);
            initializer.create_index = old.map_or(initializer.modify_index, |old| old.create_index);
            self.index = initializer.modify_index;
            self.insert(initializer);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::message;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn the_shortcut_turns_away_nothing_that_a_rule_matches(
            lists in vec((vec("[aAc*]{1,2}", 0..3), vec("(long-name)?[aAc*]{1,3}", 0..3), vec(0..2, 0..3)), 1..3),
            namespace in "[aAc]{1,2}",
            name in "(long-name)?[aAc]{1,3}",
        ) {
            let rules: Vec<_> = lists.into_iter().map(|(namespaces, names, kinds)| message!(InitializerRule { kinds, namespaces, names })).collect();
            let is_match = rules.iter().any(|rule| matches(rule, ObjectKind::Service, &namespace, &name.to_lowercase()));
            let mut all = Initializers::default();
            all.insert(message!(Initializer { rules }));
            prop_assert_eq!(all.matching(ObjectKind::Service, &namespace, &name).len(), usize::from(is_match));
        }
    }
}
