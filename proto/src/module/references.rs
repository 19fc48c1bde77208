//! Checks that the parts of a manifest fit together.

use std::collections::BTreeSet;

use super::placeholders::placeholders;
use super::{Container, Layout, Manifest, Service, Settings, Telling, Volume, path};
use crate::Quoted;
use crate::check::{Check, Problems};
use crate::limits::{DOCUMENT_ITEMS, SERVICES_PER_MODULE};
use crate::v1::RegisterInstancesRequest;

impl Manifest {
    pub(super) fn check_references(&self, problems: &mut Problems) {
        let settings = Settings::default();
        let layout = Layout::new(self, &settings);
        let mut count = 0;
        for container in self.containers() {
            check_targets(container, problems);
            count += container.volumes.len() + container.extras.secrets.len();
            for (key, text) in texts_with_placeholders(container) {
                let starts_a_volume = key.starts_with("volumes") && text.starts_with("${");
                let field = format!("resource {}, {key}", Quoted(&container.id));
                let found = layout.check_placeholders(&field, text, problems);
                count += found.saturating_sub(starts_a_volume.into());
            }
            self.check_neighbours(container, problems);
        }
        for (name, secret) in &self.secrets {
            let field = format!("secrets.{}.file", Quoted(name));
            count += layout.check_placeholders(&field, &secret.file, problems);
        }
        if count > DOCUMENT_ITEMS {
            problems.invalid(
                "resources",
                format_args!("have more than {DOCUMENT_ITEMS} volumes and placeholders"),
            );
        }
        self.check_order(problems);
        self.check_services(problems);
        layout.check_own_ports(problems);
        layout.validate(problems);
    }

    /// Checks what a container says of the module's other containers and of its secrets.
    fn check_neighbours(&self, container: &Container<Telling>, problems: &mut Problems) {
        let extras = &container.extras;
        let mut refuse = |key: &str, cause: String| {
            problems.invalid(format_args!("resource {}, {key}", Quoted(&container.id)), cause)
        };
        for (key, id) in awaited_by(container).filter(|(_, id)| self.container(id).is_none()) {
            refuse(key, format!("the module has no container {}", Quoted(id)));
        }
        for secret in extras.secrets.iter().filter(|own| !self.secrets.contains_key(&own.source)) {
            let name = Quoted(&secret.source);
            refuse("secrets", format!("the manifest's secrets give no file for {name}"));
        }
        if extras.network_mode.is_some() && !extras.networks.is_empty() {
            refuse("networks", "cannot go with network_mode".into());
        }
        if let Some(owner) = extras.network_owner().filter(|_| !container.ports.is_empty()) {
            refuse("ports", format!("belong on {}, whose network this shares", Quoted(owner)));
        }
    }

    fn check_order(&self, problems: &mut Problems) {
        let mut waiting: BTreeSet<&str> = self.containers().map(|own| &*own.id).collect();
        while let Some(ready) = self.containers().find(|own| {
            waiting.contains(&*own.id) && awaited_by(own).all(|(_, id)| !waiting.contains(id))
        }) {
            waiting.remove(&*ready.id);
        }
        if let Some(id) = waiting.first() {
            let field = format_args!("resource {}, depends_on", Quoted(id));
            problems.invalid(field, "leads in a circle, so the container would never start");
        }
    }

    fn check_services(&self, problems: &mut Problems) {
        let mut seen = BTreeSet::new();
        for container in self.containers() {
            for (at, service) in container.extras.services.iter().enumerate() {
                let field = format!("resource {}, services[{at}]", Quoted(&container.id));
                let row = service.instance(&self.module);
                let unnamed =
                    row.id.is_empty().then_some((row.service_name, row.address, row.port));
                if !seen.insert((row.namespace, row.id, unnamed)) {
                    problems.invalid(&field, "repeats an earlier one; give it another port or id");
                }
                check_service(service, &field, problems);
            }
        }
        if seen.len() > SERVICES_PER_MODULE {
            let cause = format_args!("have more than {SERVICES_PER_MODULE} services");
            problems.invalid("resources", cause);
        }
    }
}

impl Layout<'_> {
    /// Returns how many `text` has.
    fn check_placeholders(&self, field: &str, text: &str, problems: &mut Problems) -> usize {
        for (_, kind, id) in placeholders(text) {
            if self.path_of(kind, id).is_none() {
                let noun = if kind == "dir" { "directory" } else { kind };
                problems.invalid(field, format_args!("the module has no {noun} {}", Quoted(id)));
            }
        }
        placeholders(text).count()
    }
}

/// The containers that must start before this one, each with the key that says so.
fn awaited_by(container: &Container<Telling>) -> impl Iterator<Item = (&'static str, &str)> {
    let dependencies = container.extras.depends_on.keys().map(|id| ("depends_on", id.as_str()));
    dependencies.chain(container.extras.network_owner().map(|id| ("network_mode", id)))
}

fn texts_with_placeholders(
    container: &Container<Telling>,
) -> impl Iterator<Item = (String, &String)> {
    let volumes = container.volumes.iter().enumerate();
    let volumes = volumes.map(|(at, text)| (format!("volumes[{at}]"), text));
    let env = container.env.iter().map(|(key, text)| (format!("env.{}", Quoted(key)), text));
    let others = container.commands().chain(container.extras.files());
    volumes.chain(env).chain(others.map(|(key, text)| (key.to_owned(), text)))
}

fn check_targets(container: &Container<Telling>, problems: &mut Problems) {
    let volumes = container.volumes.iter().enumerate().filter_map(|(at, text)| {
        Some((format!("volumes[{at}]"), Volume::parse(text)?.target.to_owned()))
    });
    let secrets = container.extras.secrets.iter().enumerate();
    let secrets = secrets.map(|(at, own)| (format!("secrets[{at}]"), own.path_in_container()));
    let mut targets = BTreeSet::new();
    for (key, target) in volumes.chain(secrets) {
        if !targets.insert(path::clean(&target)) {
            let field = format_args!("resource {}, {key}", Quoted(&container.id));
            problems.invalid(field, "has the target of an earlier volume");
        }
    }
}

fn check_service(service: &Service, field: &str, problems: &mut Problems) {
    let mut row = service.instance("");
    if row.id.is_empty() {
        row.id = "made-by-the-agent".into();
    }
    let mut of_row = Problems::default();
    RegisterInstancesRequest { instances: vec![row], if_index: None }.check(&mut of_row);
    for (name, cause) in of_row.into_listed() {
        let key = name.trim_start_matches("Services[0]").replace("ServiceName", "name");
        problems.invalid(format_args!("{field}{}", key.to_lowercase()), cause);
    }
    for (at, check) in service.check.iter().enumerate() {
        if let Some(cause) = check.mismatch() {
            problems.invalid(format_args!("{field}.check[{at}]"), cause);
        }
    }
}
