//! The tree of one host's files.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use rand::rngs::SmallRng;

use super::contents::{Contents, Fate};
use super::directory::{Change, Directory, NodeId};
use super::store::Store;
use crate::timeline::Timeline;

const ROOT: NodeId = 0;

pub(super) enum Node {
    File(Contents),
    Directory(Directory),
    Store(Store),
}

/// Stops a process at one of its operations on the disk.
#[derive(Debug, Clone)]
pub(crate) struct Trap {
    /// The count begins at the first operation whose kind or path contains this.
    pub(crate) trigger: &'static str,
    pub(crate) operations_left: u32,
    pub(crate) cuts_power: bool,
}

pub(crate) struct FileSystem {
    /// None is ever freed, since an open file or a name on the disk may still refer to it.
    pub(super) nodes: Vec<Node>,
    pub(super) trap: Option<Trap>,
    /// Whether an operation has failed for want of room.
    pub(super) has_refused: bool,
}

impl Default for FileSystem {
    fn default() -> Self {
        let nodes = vec![Node::Directory(Directory::default())];
        Self { nodes, trap: None, has_refused: false }
    }
}

impl FileSystem {
    pub(super) fn find(&self, path: &Path) -> io::Result<NodeId> {
        let mut ancestors = Vec::new();
        let mut current = ROOT;
        for component in path.components() {
            match (component, &self.nodes[current]) {
                (Component::ParentDir, _) => current = ancestors.pop().unwrap_or(ROOT),
                (Component::Normal(name), Node::Directory(directory)) => {
                    ancestors.push(current);
                    current = *directory.entries().get(name).ok_or(ErrorKind::NotFound)?;
                }
                (Component::Normal(_), _) => return Err(ErrorKind::NotADirectory.into()),
                _ => {}
            }
        }
        Ok(current)
    }

    pub(super) fn directory(&mut self, path: &Path) -> io::Result<&mut Directory> {
        let id = self.find(path)?;
        match &mut self.nodes[id] {
            Node::Directory(directory) => Ok(directory),
            _ => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub(super) fn file(&mut self, id: NodeId) -> io::Result<&mut Contents> {
        match &mut self.nodes[id] {
            Node::File(contents) => Ok(contents),
            _ => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub(super) fn add_unnamed(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub(super) fn add(&mut self, path: &Path, node: Node) -> io::Result<NodeId> {
        let (parent, name) = split(path)?;
        let id = self.add_unnamed(node);
        self.directory(parent)?.change(Change { removed: None, added: Some((name, id)) });
        Ok(id)
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        let (parent, name) = split(path)?;
        self.directory(parent)?.change(Change { removed: Some(name), added: None });
        Ok(())
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let id = self.find(from)?;
        let (parent, old_name) = split(from)?;
        let (new_parent, new_name) = split(to)?;
        assert_eq!(parent, new_parent, "a rename between directories is not simulated");
        let change = Change { removed: Some(old_name), added: Some((new_name, id)) };
        self.directory(parent)?.change(change);
        Ok(())
    }

    pub(super) fn sync(&mut self, id: NodeId) {
        match &mut self.nodes[id] {
            Node::File(contents) => contents.sync(),
            Node::Directory(directory) => directory.sync(),
            Node::Store(store) => store.sync(),
        }
    }

    /// Every file and store at or below `path`.
    pub(super) fn files_in(&self, path: &Path) -> Vec<(PathBuf, NodeId)> {
        let Ok(id) = self.find(path) else { return Vec::new() };
        let Node::Directory(directory) = &self.nodes[id] else {
            return vec![(path.to_owned(), id)];
        };
        directory.entries().keys().flat_map(|name| self.files_in(&path.join(name))).collect()
    }

    pub(crate) fn cut_power(&mut self, random: &mut SmallRng, timeline: &Timeline) {
        for node in &mut self.nodes {
            let effect = match node {
                Node::File(contents) => match contents.cut_power(random) {
                    Some(Fate::Lost) => "lost a file's unsynced writes",
                    Some(Fate::Torn) => "tore a file's unsynced writes",
                    Some(Fate::Reordered) => "reordered a file's unsynced writes",
                    Some(Fate::Kept) | None => continue,
                },
                Node::Directory(directory) => match directory.cut_power(random) {
                    true => "undid a change to a directory",
                    false => continue,
                },
                Node::Store(store) => match store.cut_power(random) {
                    true => "destroyed synced entries in sled",
                    false => continue,
                },
            };
            timeline.count(format_args!("Power cut: {effect}"));
        }
    }
}

fn split(path: &Path) -> io::Result<(&Path, OsString)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok((parent, name.to_owned()))
}
