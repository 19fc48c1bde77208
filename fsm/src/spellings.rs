//! Finding a name in any case, through an index of only those names that have a capital.

use std::sync::Arc;

use imbl::OrdSet;

type Pair = (Arc<str>, Arc<str>);

/// The entry that `name` needs in the index: its lower-case form, and itself.
pub(crate) fn capitalized(name: &str) -> Option<Pair> {
    let has_capitals = name.bytes().any(|byte| byte.is_ascii_uppercase());
    has_capitals.then(|| (name.to_ascii_lowercase().into(), name.into()))
}

/// The indexed spellings of `lower_case`, and then `lower_case` itself, whether or not it is in use.
pub(crate) fn spellings<'a>(
    index: &'a OrdSet<Pair>,
    lower_case: &'a str,
) -> impl Iterator<Item = &'a str> {
    let from_there = index.range((Arc::from(lower_case), Arc::default())..);
    let others = from_there.take_while(move |pair| *pair.0 == *lower_case).map(|pair| &*pair.1);
    others.chain([lower_case])
}
