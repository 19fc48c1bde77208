//! What the operator has said about paths on this host.

use std::collections::BTreeMap;
use std::path::Path;

use muster_client::Folder;
use muster_proto::module::path::is_within;
use muster_proto::v1::FolderState;

/// By path, whether it is taken. A path that is only asked about is absent.
#[derive(Clone, Default)]
pub(super) struct Answers(BTreeMap<String, bool>);

impl Answers {
    pub(super) fn new(folders: Vec<Folder>) -> Self {
        let answer = |folder: Folder| match folder.state() {
            FolderState::Asked => None,
            state => Some((folder.path, state == FolderState::Taken)),
        };
        Self(folders.into_iter().filter_map(answer).collect())
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    /// Only the very path counts. A yes to the rights on a folder is no yes to a new owner inside it.
    pub(super) fn is_taken(&self, path: &str) -> bool {
        self.0.get(path) == Some(&true)
    }

    /// The nearest folder with an answer that `path` is or lies in, if that answer is no.
    pub(super) fn declined_around(&self, path: &str) -> Option<&str> {
        let (folder, is_taken) = Path::new(path)
            .ancestors()
            .find_map(|folder| self.0.get_key_value(folder.to_str()?))?;
        (!is_taken).then_some(folder)
    }

    /// The taken folders that `path` is or lies in, from the innermost and as far as a declined one.
    pub(super) fn taken_ancestors(&self, path: &str) -> impl Iterator<Item = &str> {
        let folders = Path::new(path).ancestors();
        let answers = folders.filter_map(|folder| self.0.get_key_value(folder.to_str()?));
        answers.take_while(|(_, is_taken)| **is_taken).map(|(folder, _)| folder.as_str())
    }

    /// The declined folders that lie below `path`.
    pub(super) fn declined_below<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a str> {
        let declined = self.0.iter().filter(|(_, is_taken)| !**is_taken);
        let declined = declined.map(|(folder, _)| folder.as_str());
        declined.filter(move |folder| *folder != path && is_within(folder, path))
    }
}

#[cfg(test)]
impl<const N: usize> From<[(&str, bool); N]> for Answers {
    fn from(answers: [(&str, bool); N]) -> Self {
        Self(answers.map(|(path, is_taken)| (path.to_owned(), is_taken)).into())
    }
}
