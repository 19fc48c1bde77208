//! Where a module's folders lie under one node's settings, and the rules that depend on that.

use super::path::{clean, is_within};
use super::placeholders::{Quoting, placeholders, variables};
use super::{
    Command, Container, DIRECTORY_ROOT, Manifest, Mode, OwnDirectory, Resource, Settings,
    SharedFolder, Volume,
};
use crate::Quoted;
use crate::check::Problems;
use crate::limits::REPORT_LINES;

/// Holds the accesses that have no path, so that they can be compared. No real path starts so.
const NOWHERE: &str = "/\0";

/// Its paths are clean. Its folders have no users yet.
pub struct Layout<'a> {
    pub manifest: &'a Manifest,
    pub settings: &'a Settings,
    pub directories: Vec<OwnDirectory>,
    pub accesses: Vec<SharedFolder>,
}

impl<'a> Layout<'a> {
    pub fn new(manifest: &'a Manifest, settings: &'a Settings) -> Self {
        let directories = manifest.resources.iter().filter_map(|resource| {
            let Resource::Directory { id, place } = resource else { return None };
            let placed = settings.places.get(id).unwrap_or(place);
            let unplaced = || format!("{DIRECTORY_ROOT}/{}/{id}", manifest.module);
            let path =
                placed.path.as_deref().or(place.path.as_deref()).map_or_else(unplaced, clean);
            Some(OwnDirectory {
                id: id.clone(),
                path,
                owner: placed.owner.clone().or(place.owner.clone()),
            })
        });
        let accesses = manifest.accesses.iter().map(|access| {
            let placed = settings.accesses.get(&access.id).and_then(|place| place.path.as_deref());
            let path = placed
                .or(access.path.as_deref())
                .map_or_else(|| format!("{NOWHERE}/{}", access.id), clean);
            SharedFolder {
                id: access.id.clone(),
                path,
                mode: access.mode,
                users: None,
                taken: None,
            }
        });
        Self {
            manifest,
            settings,
            directories: directories.collect(),
            accesses: accesses.collect(),
        }
    }

    pub(super) fn path_of(&self, kind: &str, id: &str) -> Option<&str> {
        match kind {
            "dir" => self.directories.iter().find(|found| found.id == id).map(|found| &*found.path),
            _ => self.accesses.iter().find(|found| found.id == id).map(|found| &*found.path),
        }
    }

    /// `text` with a path for each placeholder.
    pub fn resolve(&self, text: &str) -> String {
        self.resolve_with(text, |_, path| path.to_owned())
    }

    /// As [`Self::resolve`]. In a line, a path with a space stays one word.
    pub fn resolve_command(&self, command: &Command) -> Command {
        let Command::Line(line) = command else { return command.map(|word| self.resolve(word)) };
        let mut quoting = Quoting::default();
        Command::Line(self.resolve_with(line, |before, path| {
            quoting = quoting.after(before);
            quoting.escape(path)
        }))
    }

    /// `spell` is given the text since the last placeholder, and the path.
    fn resolve_with(&self, text: &str, mut spell: impl FnMut(&str, &str) -> String) -> String {
        let mut resolved = String::new();
        let mut copied = 0;
        for (span, kind, id) in placeholders(text) {
            if let Some(path) = self.path_of(kind, id) {
                let before = &text[copied..span.start];
                resolved.extend([before, &spell(before, path)]);
                copied = span.end;
            }
        }
        resolved + &text[copied..]
    }

    /// As [`Self::resolve`], and with a clean source.
    pub fn resolve_volume(&self, volume: &str) -> String {
        let volume = self.resolve(volume);
        match Volume::parse(&volume).and_then(|parts| parts.host_path()) {
            Some(source) => clean(source) + &volume[source.len()..],
            None => volume,
        }
    }

    /// The host's paths that it mounts, each with its position among the volumes.
    pub fn mounts<I>(&self, container: &Container<I>) -> impl Iterator<Item = (usize, String)> {
        container.volumes.iter().enumerate().filter_map(|(at, volume)| {
            Some((at, clean(Volume::parse(&self.resolve(volume))?.host_path()?)))
        })
    }

    /// The innermost directory that is `path` or holds it.
    pub fn directory_of(&self, path: &str) -> Option<&OwnDirectory> {
        let holders = self.directories.iter().filter(|directory| is_within(path, &directory.path));
        holders.max_by_key(|directory| directory.path.len())
    }

    /// Notes what is at odds with a module's identity. In a module without one it is returned,
    /// as warnings.
    pub fn validate(&self, problems: &mut Problems) -> Vec<String> {
        let mut findings = self.named_owners();
        findings.extend(self.mounts_without_identity());
        let mut warnings = self.overridden_variables();
        for (field, cause) in findings {
            if self.manifest.declares_identity() {
                problems.invalid(field, cause)
            } else {
                warnings.push(format!("{field}: {cause}"))
            }
        }
        warnings
    }

    fn named_owners(&self) -> Vec<(String, String)> {
        let owned = self.directories.iter().filter(|directory| directory.owner.is_some());
        let finding = |OwnDirectory { id, .. }: &OwnDirectory| {
            let is_placed = self.settings.places.get(id).is_some_and(|place| place.owner.is_some());
            let holder = if is_placed { "places" } else { "resource" };
            let cause = "names an owner; leave it out, and give identity to the container that mounts the directory";
            (format!("{holder} {}, owner", Quoted(id)), cause.into())
        };
        owned.map(finding).collect()
    }

    fn mounts_without_identity(&self) -> impl Iterator<Item = (String, String)> {
        let lacking = self.manifest.containers().filter(|container| container.identity.is_none());
        lacking.flat_map(move |container| {
            self.mounts(container).filter_map(move |(at, path)| {
                let is_written = |access: &&SharedFolder| {
                    access.mode == Mode::ReadWrite && is_within(&path, &access.path)
                };
                let (kind, id) = match self.directory_of(&path) {
                    Some(directory) => ("directory", &directory.id),
                    None => ("read-write access", &self.accesses.iter().find(is_written)?.id),
                };
                let cause = format!(
                    "mounts the {kind} {} without identity, so its files would not be the module's",
                    Quoted(id)
                );
                Some((format!("resource {}, volumes[{at}]", Quoted(&container.id)), cause))
            })
        })
    }

    fn overridden_variables(&self) -> Vec<String> {
        let overridden = self.manifest.containers().flat_map(|container| {
            let told = container.identity.as_ref().and_then(|telling| telling.variables());
            let names = told.into_iter().flat_map(<[&str; 2]>::from);
            names.filter(|name| container.env.contains_key(*name)).map(|name| {
                format!(
                    "resource {}, env.{name}: gives way to the identity's number",
                    Quoted(&container.id)
                )
            })
        });
        overridden.collect()
    }

    /// A warning for each variable that Compose would expand, and that reaches a container as text.
    pub fn unexpanded_variables(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for container in self.manifest.containers() {
            let overrides = self.settings.containers.get(&container.id);
            let mut env = container.env.clone();
            env.extend(overrides.into_iter().flat_map(|own| own.env.clone()));
            let values =
                env.iter().map(|(name, text)| (format!("env.{name}"), text.clone(), false));
            let words: Vec<&str> = container.commands().map(|(_, text)| &**text).collect();
            let has_shell = words.join(" ").contains("sh -");
            let commands =
                container.commands().map(|(key, text)| (key.into(), text.clone(), has_shell));
            let others = container.extras.passed_on.iter().map(|(key, value)| {
                (key.clone(), value.to_string(), key == "healthcheck" && value["test"][0] != "CMD")
            });
            for (key, text, has_shell) in values.chain(commands).chain(others) {
                // A shell in the container expands the container's own variables.
                let may_be_set =
                    |name| env.contains_key(name) || !container.extras.env_file.is_empty();
                if let Some(name) = variables(&text).find(|name| !(has_shell && may_be_set(*name)))
                {
                    warnings.push(format!(
                        "resource {}, {key}: ${{{name}}} is not expanded; write its value, or \
                         keep that on the host with env_file",
                        Quoted(&container.id)
                    ));
                }
            }
        }
        warnings.truncate(REPORT_LINES);
        warnings
    }

    /// The ids of the accesses that neither the manifest nor the settings give a path.
    pub fn unplaced(&self) -> impl Iterator<Item = &str> {
        self.accesses
            .iter()
            .filter(|access| access.path.starts_with(NOWHERE))
            .map(|access| &*access.id)
    }

    /// The settings that place what the manifest lacks, each with what it would have to be.
    pub fn unused_settings(&self) -> impl Iterator<Item = (String, &str)> {
        let kinds = [
            ("places", "dir", "directory", &self.settings.places),
            ("accesses", "access", "access", &self.settings.accesses),
        ];
        let places = kinds.into_iter().flat_map(move |(key, kind, noun, placed)| {
            let unknown = placed.keys().filter(move |id| self.path_of(kind, id).is_none());
            unknown.map(move |id| (format!("{key} {}", Quoted(id)), noun))
        });
        let is_unknown = |id: &&String| self.manifest.container(id).is_none();
        let containers = self.settings.containers.keys().filter(is_unknown);
        let containers = containers.map(|id| (format!("containers {}", Quoted(id)), "container"));
        let lacks_identity = self.settings.run_as.is_some() && !self.manifest.declares_identity();
        places.chain(containers).chain(lacks_identity.then(|| ("run_as".into(), "identity")))
    }
}
