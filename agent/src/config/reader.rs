//! What the code for each kind of table shares: the file, and the problems found so far.

use std::collections::BTreeMap;
use std::fmt::Display;

use toml::Spanned;

use super::toml_file::TomlFile;
use crate::http_client::HttpClients;

/// Checks the tables of one file.
pub(super) struct Reader<'a> {
    pub(super) file: &'a TomlFile,
    pub(super) problems: &'a mut Vec<String>,
    /// Where each thing that must be unique was first seen, in any file.
    pub(super) defined: &'a mut BTreeMap<Unique, String>,
    pub(super) http_clients: &'a mut HttpClients,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unique {
    Instance { namespace: String, id: String },
    Consul(String),
    Modules,
    Docker,
}

impl Reader<'_> {
    pub(super) fn refuse(&mut self, offset: usize, cause: impl Display) {
        self.problems.push(self.file.at(offset, cause));
    }

    /// Returns where `thing` was defined before, if it was.
    pub(super) fn define(&mut self, thing: Unique, offset: usize) -> Option<String> {
        self.defined.insert(thing, self.file.place(offset))
    }

    /// Notes a failure of `validate` at the line of `value`.
    pub(super) fn validate<V, T>(
        &mut self,
        key: &str,
        value: &Spanned<V>,
        validate: impl FnOnce(&V) -> Result<T, String>,
    ) -> Option<T> {
        validate(value.get_ref())
            .map_err(|cause| self.refuse(value.span().start, format_args!("{key}: {cause}")))
            .ok()
    }
}
