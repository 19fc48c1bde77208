//! What the code for each kind of table shares: the file, and the problems found so far.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use toml::Spanned;

use super::toml_file::{TomlFile, read_text};

/// Checks the tables of one file.
pub(super) struct Reader<'a> {
    pub(super) file: &'a TomlFile,
    pub(super) problems: &'a mut Vec<String>,
    /// Where each thing that must be unique was first seen, in any file.
    pub(super) defined: &'a mut BTreeMap<Unique, String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unique {
    Instance { namespace: String, id: String },
    Check(String),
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

    /// A relative path starts at the directory of the file that names it.
    pub(super) fn contents(&mut self, key: &str, path: &Spanned<PathBuf>) -> Option<String> {
        let base = self.file.path.parent().unwrap_or(Path::new("")).to_owned();
        self.validate(key, path, |path| read_text(&base.join(path)))
    }

    /// The absolute path of the file's directory.
    pub(super) fn directory(&self) -> PathBuf {
        let file = std::path::absolute(&self.file.path).unwrap_or_default();
        file.parent().unwrap_or(Path::new("/")).to_owned()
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
