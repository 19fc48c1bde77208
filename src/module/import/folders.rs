//! Turns the host paths that a stack mounts into a module's directories and accesses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use muster_proto::module::path::is_within;
use muster_proto::module::{DIRECTORY_ROOT, Volume, is_id};
use serde_json::{Value, json};

use super::Import;
use super::service::Container;

/// What lies here is the system's, and nobody's data.
const SYSTEM: [&str; 9] =
    ["/etc", "/run", "/var/run", "/dev", "/sys", "/proc", "/usr", "/lib", "/var/lib/docker"];

/// How all containers together use one path.
#[derive(Default)]
struct Use {
    is_written: bool,
    /// Applications keep their own data beside the Compose file, or mount it at `/config`.
    is_private: bool,
    /// The first container that mounts it.
    container: String,
}

impl Import {
    /// Returns the accesses and the directories, and has the containers' volumes name them.
    pub(super) fn place_folders(
        &mut self,
        containers: &mut [Container],
    ) -> (Vec<Value>, Vec<Value>) {
        let has_identity = containers.iter().any(Container::has_identity);
        let mut uses = BTreeMap::<String, Use>::new();
        // The module's identity could not own what a container without it writes.
        let mut foreign = BTreeSet::new();
        for container in containers.iter() {
            for volume in container.volumes.iter().filter_map(|text| Volume::parse(text)) {
                let Some(path) = volume.host_path() else { continue };
                let first = || Use { container: container.id.clone(), ..Use::default() };
                let found = uses.entry(path.into()).or_insert_with(first);
                found.is_written |= !volume.is_read_only();
                found.is_private |= volume.target == "/config" || is_within(path, &self.directory);
                foreign
                    .extend((has_identity && !container.has_identity()).then(|| path.to_owned()));
            }
        }
        let (mut accesses, mut directories) = (Vec::new(), Vec::new());
        let mut placeholders = BTreeMap::new();
        for (path, found) in &uses {
            let place = Path::new(path);
            if path == "/" || SYSTEM.iter().any(|system| is_within(path, system)) {
                let key = if found.is_written { "roots" } else { "read_only_paths" };
                self.note(
                    path,
                    format_args!("is the system's, and needs the agent's modules.{key}"),
                );
            } else if found.is_written && foreign.iter().any(|own| is_within(own, path)) {
                self.note(path, "stays a plain path, since a container without identity mounts it");
            } else if place.is_file() {
                // A file is neither a directory nor a shared folder, and stays a plain path.
            } else if found.is_private && found.is_written {
                let id = self.new_id(path, &found.container);
                // A directory that Compose has not made yet can go where muster keeps them.
                let is_new = is_within(path, &self.directory) && !place.exists();
                let mut directory = json!({"id": id, "type": "directory"});
                if is_new {
                    self.note(
                        path,
                        format_args!(
                            "does not exist, so directory {id:?} starts empty in {DIRECTORY_ROOT}"
                        ),
                    );
                } else {
                    directory["path"] = path.clone().into();
                }
                directories.push(directory);
                placeholders.insert(path, format!("${{dir:{id}}}"));
            } else {
                let id = self.new_id(path, &found.container);
                let mode = if found.is_written { "read-write" } else { "read" };
                accesses.push(json!({"id": id, "path": path, "mode": mode}));
                placeholders.insert(path, format!("${{access:{id}}}"));
            }
        }
        for text in containers.iter_mut().flat_map(|container| &mut container.volumes) {
            let source = Volume::parse(text).map(|own| own.source.to_owned()).unwrap_or_default();
            if let Some(placeholder) = placeholders.get(&source) {
                text.replace_range(..source.len(), placeholder);
            }
        }
        (accesses, directories)
    }

    /// An id that no other resource has, after the last part of `path`.
    pub(super) fn new_id(&mut self, path: &str, container: &str) -> String {
        let name = super::slug(path.rsplit('/').next().unwrap_or_default());
        let numbered = (2..).map(|number| format!("folder-{number}"));
        let mut ids = [name.clone(), format!("{container}-{name}")].into_iter().chain(numbered);
        ids.find(|id| is_id(id) && self.ids.insert(id.clone())).unwrap_or_default()
    }
}
