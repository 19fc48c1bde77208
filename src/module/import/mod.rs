//! `muster module import`: from a Compose file to a manifest.
//!
//! Whatever does not carry over as it is gets a note, so that nothing is lost in silence.

mod folders;
mod service;
mod variables;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;
use muster_client::Reason;
use muster_proto::check::Problems;
use muster_proto::module::path::clean;
use muster_proto::module::{
    DIRECTORY_ROOT, Manifest, Volume, check_networks, is_id, is_module_name,
};
use muster_proto::{Quoted, decode_text, spelling_hint};
use serde_json::{Map, Value, json};

use crate::document::{self, to_yaml};
use crate::input::read_bytes;
use crate::output::{cell, remark};
use crate::remote::Remote;
use service::{Container, items};
use variables::{Expanded, Variables};

const ENV_FILE_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A Compose file, or - for standard input. Variables come from the .env beside it
    #[arg(value_name = "COMPOSE_FILE")]
    file: PathBuf,
    /// The module's name [default: the Compose project's]
    #[arg(long)]
    name: Option<String>,
    /// Import only this service, so that it gets an identity of its own; repeatable
    #[arg(long = "service", value_name = "NAME")]
    services: Vec<String>,
}

struct Import {
    /// The Compose file's, from which its relative paths start.
    directory: String,
    variables: Variables,
    /// Those of the resources and accesses so far.
    ids: BTreeSet<String>,
    /// The variables whose values from `.env` are now in the manifest.
    inlined: BTreeSet<String>,
    notes: Vec<String>,
}

pub(super) fn run(Args { file, name, services }: Args, remote: &Remote) -> Result<()> {
    let invalid = |cause: String| Reason::Invalid.because(format!("{}: {cause}", file.display()));
    let compose = serde_json::from_str(&document::read(&file)?);
    let mut compose: Value =
        compose.map_err(|error| invalid(format!("is not valid JSON: {error}")))?;
    let mut import = Import::beside(&file)?;
    let chosen =
        choose(compose.get_mut("services").map(Value::take), &services).map_err(invalid)?;
    let project = import.project_name(&compose);
    let name = name.unwrap_or_else(|| match &services[..] {
        [only] => slug(only),
        _ => slug(&project),
    });
    if !is_module_name(&name) {
        let cause = format!("{} cannot name a module; give one with --name", Quoted(&name));
        return Err(invalid(cause).into());
    }
    let draft = import.manifest(&name, chosen, compose);

    let mut problems = Problems::default();
    let manifest = Manifest::read(&draft.to_string(), "", &mut problems);
    let problems = problems.into_listed();
    if name != project {
        import.note_new_volumes(&manifest, &project);
    }
    if !import.inlined.is_empty() {
        let names = Vec::from_iter(import.inlined.clone()).join(", ");
        import.note(".env", format_args!("the manifest has the values of {names} in clear"));
    }
    for note in &import.notes {
        remark(&format!("note: {}", cell(note)));
    }
    for (field, cause) in &problems {
        remark(&format!("to mend before it is applied: {field}: {cause}"));
    }
    if problems.is_empty() {
        let text = to_yaml(&manifest)?;
        remote.show(&json!(manifest), || text)
    } else {
        let text = to_yaml(&draft)?;
        remote.show(&draft, || text)
    }
}

/// All services, unless some are `wanted`.
fn choose(services: Option<Value>, wanted: &[String]) -> Result<Map<String, Value>, String> {
    let Some(Value::Object(mut all)) = services.filter(|all| *all != json!({})) else {
        return Err("has no `services`, so it is no Compose file".into());
    };
    if let Some(absent) = wanted.iter().find(|name| !all.contains_key(*name)) {
        let hint = spelling_hint(absent, all.keys().map(String::as_str));
        return Err(format!("has no service {}{hint}", Quoted(absent)));
    }
    all.retain(|name, _| wanted.is_empty() || wanted.contains(name));
    Ok(all)
}

/// Lower-case letters and digits, with a dash for anything between them.
fn slug(text: &str) -> String {
    let words =
        text.split(|mark: char| !mark.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

impl Import {
    fn beside(file: &Path) -> Result<Self> {
        let parent =
            file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        // The agent follows no link.
        let parent = parent.canonicalize()?;
        let env_file = parent.join(".env");
        let bytes =
            if env_file.is_file() { read_bytes(&env_file, ENV_FILE_BYTES)? } else { Vec::new() };
        let text = decode_text(&bytes).ok_or_else(|| {
            Reason::Invalid
                .because(format!("{} is not UTF-8 text; save it as UTF-8", env_file.display()))
        })?;
        let directory = parent.display().to_string();
        let variables = Variables::read(&text, &directory);
        let mut import = Self {
            directory,
            variables,
            ids: BTreeSet::new(),
            inlined: BTreeSet::new(),
            notes: Vec::new(),
        };
        for end in ["yml", "yaml"] {
            let extension = file.with_extension(format!("override.{end}"));
            if extension.is_file() {
                import.note(
                    extension.display(),
                    "is not read; merge it in with `docker compose config`",
                );
            }
        }
        Ok(import)
    }

    fn project_name(&self, compose: &Value) -> String {
        let of_directory = self.directory.rsplit('/').next().unwrap_or_default();
        let own = compose["name"].as_str().map(|name| self.variables.expand(name).text);
        let given = self.variables.expand("${COMPOSE_PROJECT_NAME:-}").text;
        let names = [given, own.unwrap_or_default(), of_directory.into()];
        let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or_default();
        // Compose drops every other character.
        let is_kept = |mark: &char| mark.is_ascii_alphanumeric() || "-_".contains(*mark);
        name.to_ascii_lowercase().chars().filter(is_kept).collect()
    }

    /// Compose starts the name of a volume with that of its project.
    fn note_new_volumes(&mut self, manifest: &Manifest, project: &str) {
        let volumes = manifest.containers().flat_map(|own| &own.volumes);
        for volume in volumes.filter_map(|text| Volume::parse(text)).filter(|own| is_id(own.source))
        {
            let name = volume.source;
            let cause = format!(
                "starts empty as {}_{name}; its data is in {project}_{name}",
                manifest.module
            );
            self.note(format_args!("volumes.{name}"), cause);
        }
    }

    fn manifest(&mut self, name: &str, services: Map<String, Value>, compose: Value) -> Value {
        self.ids.extend(services.keys().cloned());
        let mut containers: Vec<Container> = services
            .into_iter()
            .filter_map(|(id, service)| {
                self.container(&id, service.as_object().cloned().unwrap_or_default())
            })
            .collect();
        self.drop_outside_dependencies(&mut containers);
        let (accesses, mut resources) = self.place_folders(&mut containers);
        resources.extend(self.keep_secrets_on_host(name, &mut containers));
        let mut manifest = self.top_level(compose, &containers);
        resources.extend(containers.into_iter().map(
            |Container { id, mut keys, volumes, .. }| {
                keys.extend([("id".into(), id.into()), ("type".into(), "container".into())]);
                keys.insert("volumes".into(), volumes.into());
                Value::Object(keys)
            },
        ));
        manifest["module"] = name.into();
        manifest["accesses"] = accesses.into();
        manifest["resources"] = resources.into();
        manifest
    }

    fn drop_outside_dependencies(&mut self, containers: &mut [Container]) {
        let ids: BTreeSet<String> = containers.iter().map(|own| own.id.clone()).collect();
        for container in containers {
            let mut is_inside = |id: &str| {
                if !ids.contains(id) {
                    let cause = format!("depends_on: {} is not in this module", Quoted(id));
                    self.note_left_out(&format!("service {}", Quoted(&container.id)), &cause);
                }
                ids.contains(id)
            };
            match container.keys.get_mut("depends_on") {
                Some(Value::Array(all)) => {
                    all.retain(|id| is_inside(id.as_str().unwrap_or_default()))
                }
                Some(Value::Object(all)) => all.retain(|id, _| is_inside(id)),
                _ => {}
            }
        }
    }

    /// Gives each container with withheld variables a file for them. Returns the directory of those.
    fn keep_secrets_on_host(
        &mut self,
        module: &str,
        containers: &mut [Container],
    ) -> Option<Value> {
        containers.iter().find(|own| !own.withheld.is_empty())?;
        let directory = self.new_id("secrets", module);
        for Container { id, keys, withheld, .. } in
            containers.iter_mut().filter(|own| !own.withheld.is_empty())
        {
            let mut files = items(keys.remove("env_file"));
            files.push(format!("${{dir:{directory}}}/{id}.env").into());
            keys.insert("env_file".into(), files.into());
            let path = format!("{DIRECTORY_ROOT}/{module}/{directory}/{id}.env");
            let cause =
                format!("keeps its secrets on the host; set {} in {path}", withheld.join(", "));
            self.note(format_args!("service {}", Quoted(id)), cause);
        }
        Some(json!({"id": directory, "type": "directory"}))
    }

    /// The secrets and the networks that `containers` use.
    fn top_level(&mut self, mut compose: Value, containers: &[Container]) -> Value {
        let project = self.project_name(&compose);
        let is_used = |key: &str, name: &str| {
            containers.iter().filter_map(|own| own.keys.get(key)).any(|uses| match uses {
                Value::Object(by_name) => by_name.contains_key(name),
                other => items(Some(other.clone()))
                    .iter()
                    .any(|own| *own == name || own["source"] == name),
            })
        };
        let mut kept = json!({"secrets": {}, "networks": {}});
        for (key, value) in compose.as_object_mut().into_iter().flatten() {
            if ["services", "version", "name"].contains(&&**key) || key.starts_with("x-") {
                continue;
            }
            self.expand(key, value);
            let (Value::Object(entries), "volumes" | "secrets" | "networks") =
                (value.take(), &**key)
            else {
                self.note_left_out("the file", &format!("{key}: has no place in a manifest"));
                continue;
            };
            for (name, mut entry) in entries {
                let at = format!("{key}.{name}");
                // `docker compose config` spells out the names that Compose gives anyway.
                if entry["name"] == format!("{project}_{name}") && entry["external"].is_null() {
                    entry.as_object_mut().map(|keys| keys.remove("name"));
                }
                match &**key {
                    "volumes" if entry.is_null() || entry == json!({}) => {}
                    "volumes" => {
                        self.note(at, "loses its options, and is a plain volume of the module")
                    }
                    _ if !is_used(key, &name) && name != "default" => {}
                    "networks" if entry.is_null() || entry == json!({}) => {}
                    "secrets" if entry["file"].is_string() => {
                        self.make_absolute(&mut entry["file"]);
                        kept[key][name] = json!({"file": entry["file"]});
                    }
                    "secrets" => self.note(at, "is left out, since only a file can be a secret"),
                    _ => {
                        let check = |keys: &Value| {
                            check_networks(&[(name.clone(), keys.clone())].into_iter().collect())
                        };
                        kept[key][&name] =
                            self.what_is_sound("the file", entry, check).unwrap_or(json!({}));
                    }
                }
            }
        }
        kept
    }

    fn expand(&mut self, at: &str, value: &mut Value) {
        match value {
            Value::String(text) => {
                let expanded = self.variables.expand(text);
                self.note_unexpanded(at, &expanded);
                *text = expanded.text;
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.expand(at, item)),
            Value::Object(keys) => keys.values_mut().for_each(|item| self.expand(at, item)),
            _ => {}
        }
    }

    fn make_absolute(&self, path: &mut Value) {
        if let Some(text) = path.as_str().filter(|text| !text.starts_with(['~', '$'])) {
            *path = clean(&Path::new(&self.directory).join(text).to_string_lossy()).into();
        }
    }

    fn note(&mut self, at: impl Display, cause: impl Display) {
        let note = format!("{at}: {cause}");
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// `problem` starts with its key. The list of all keys that it may end with would bury the others.
    fn note_left_out(&mut self, at: &str, problem: &str) {
        let problem = problem.split("; expected one of").next().unwrap_or(problem);
        self.note(format_args!("{at}, left out"), problem);
    }

    fn note_unexpanded(&mut self, at: &str, expanded: &Expanded) {
        self.inlined.extend(expanded.inlined.iter().filter(|name| *name != "PWD").cloned());
        for name in &expanded.secret {
            self.note(at, format_args!("${{{name}}} looks secret, so it stays as text"));
        }
        for name in &expanded.unset {
            self.note(at, format_args!("${{{name}}} is not set in .env, so it stays as text"));
        }
    }
}
