//! A page of the instances that hold some text. It looks through them as they are stored, and
//! decodes only the page.

use muster_proto::Error;
use muster_proto::v1::Instance;

use super::queries::{shown, spaces};
use super::space::decode;
use crate::{Query, Rights, State, Topic};

#[derive(Clone)]
pub struct Search {
    pub text: String,
    pub offset: usize,
    pub limit: usize,
}

impl Search {
    /// ASCII letters match in any case.
    pub fn finds_in(&self, bytes: impl AsRef<[u8]>) -> bool {
        let bytes = bytes.as_ref();
        let text = self.text.as_bytes();
        let Some(first) = text.first() else { return true };
        let mut starts =
            memchr::memchr2_iter(first.to_ascii_lowercase(), first.to_ascii_uppercase(), bytes);
        starts.any(|at| {
            bytes[at..].get(..text.len()).is_some_and(|part| part.eq_ignore_ascii_case(text))
        })
    }

    /// How many were `found`, and those on the page.
    pub fn page<T>(&self, mut found: impl Iterator<Item = T>) -> (usize, Vec<T>) {
        let before = found.by_ref().take(self.offset).count();
        let page: Vec<_> = found.by_ref().take(self.limit).collect();
        (before + page.len() + found.count(), page)
    }
}

impl Query for Search {
    type Answer = (usize, Vec<Instance>);

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may_read_in_some_namespace())
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Services
    }

    fn index(&self, state: &State) -> u64 {
        state.services.index
    }

    fn answer(&self, state: &State, rights: &Rights) -> Self::Answer {
        let all = spaces(state, "*").into_iter().flat_map(|(namespace, space)| {
            space.rows.iter().map(move |(key, row)| (namespace, key, row))
        });
        let found = all.filter(|(namespace, (name, id), row)| {
            let parts = [name.as_bytes(), id.as_bytes(), namespace.as_bytes(), row];
            parts.into_iter().any(|part| self.finds_in(part))
                && rights.may_read_service(namespace, name)
        });
        let (total, page) = self.page(found);
        (
            total,
            page.into_iter()
                .filter_map(|(namespace, key, row)| shown(decode(namespace, key, row), state, true))
                .collect(),
        )
    }

    fn cost(&self, state: &State) -> usize {
        state.services.counts().1
    }
}
