//! Whether a module stays within what this host allows.

use std::collections::BTreeSet;

use muster_proto::Quoted;
use muster_proto::module::path::{self, is_within};
use muster_proto::module::{Declaration, Declared, Item, Volume, is_id, is_module_name};

use super::allowances;
use super::findings::Findings;
use super::module::Module;
use crate::config::HostConfig;

/// Each check may hold a socket.
const MAX_SERVICES: usize = 512;

/// Returns the names of the modules that are refused.
pub(super) fn refuse(
    declaration: &Declaration,
    config: &HostConfig,
    findings: &mut Findings,
) -> BTreeSet<String> {
    let mut refused = BTreeSet::new();
    let mut load = 0;
    for module in Module::all(declaration) {
        let name = module.name();
        let of_resources = module.resources.iter().flat_map(|own| faults(own, declaration, config));
        let mut causes: Vec<String> = of_resources.collect();
        causes.extend(allowances::faults(&module, config));
        causes.extend(unreadable_files(&module, config));
        if !is_module_name(name) {
            causes = vec!["has an impossible name".into()];
        }
        let services = module.containers().flat_map(|own| &own.extras.services);
        let own_load: usize = services.map(|service| service.check.len().max(1)).sum();
        if load + own_load > MAX_SERVICES {
            causes.push(format!(
                "would give the host's modules more than {MAX_SERVICES} services or checks"
            ));
        } else if causes.is_empty() {
            load += own_load;
        }
        for cause in causes {
            let problem = format!("module {} is refused: it {cause}", Quoted(name));
            findings.about(name, |findings| findings.problem(problem));
            refused.insert(name.to_owned());
        }
    }
    refused
}

/// A container sees what these files hold, so they are bound as a read-only mount is.
fn unreadable_files(module: &Module, config: &HostConfig) -> Vec<String> {
    let named = module.containers().flat_map(|own| own.extras.files()).map(|(_, path)| path);
    let files = named.chain(module.declared.secrets.values().map(|secret| &secret.file));
    let roots = &config.roots;
    let barred =
        files.filter(|path| !is_allowed(path, roots) && !is_allowed(path, &config.read_only_paths));
    barred.map(|path| outside_roots("read", path, roots)).collect()
}

fn outside_roots(verb: &str, place: &str, roots: &[String]) -> String {
    format!(
        "would {verb} {}, which lies outside the agent's modules.roots, {roots:?}",
        Quoted(place)
    )
}

pub(super) fn is_allowed(place: &str, roots: &[String]) -> bool {
    path::check(place).is_ok()
        && path::clean(place) == place
        && roots.iter().any(|root| is_within(place, root))
}

fn faults(
    Declared { item, .. }: &Declared,
    declaration: &Declaration,
    config: &HostConfig,
) -> Vec<String> {
    let roots = &config.roots;
    let outside = |verb: &str, place: &str| {
        (!is_allowed(place, roots)).then(|| outside_roots(verb, place, roots))
    };
    match item {
        Item::Access(folder) => outside("change", &folder.path)
            .filter(|_| folder.taken == Some(true))
            .into_iter()
            .collect(),
        Item::Directory(directory) => {
            let shown = Quoted(&directory.path);
            let conflicts = |other: &Declared| match &other.item {
                Item::Directory(its) => its.path == directory.path && its.owner != directory.owner,
                _ => false,
            };
            let is_root = roots.iter().any(|root| is_within(root, &directory.path));
            let fault = outside("change", &directory.path)
                .or_else(|| {
                    is_root.then(|| format!("would make {shown} its own, and a root with it"))
                })
                .or_else(|| {
                    let other = declaration.resources.iter().find(|other| conflicts(other))?;
                    Some(format!(
                        "would give {shown} another owner than module {} does",
                        Quoted(&other.module)
                    ))
                });
            fault.into_iter().collect()
        }
        // The id stands in a command line.
        Item::Container(container) if !is_id(&container.id) => vec!["has an impossible id".into()],
        Item::Container(container) => {
            let fault = |text: &String| {
                let Some(volume) = Volume::parse(text) else { return outside("mount", text) };
                if is_id(volume.source) {
                    return None;
                }
                let fault = outside("mount", volume.source)?;
                let is_readable = is_allowed(volume.source, &config.read_only_paths);
                match (is_readable, volume.is_read_only()) {
                    (true, true) => None,
                    (true, false) => Some(format!(
                        "may only read {} on this host; end the volume with :ro",
                        Quoted(volume.source)
                    )),
                    (false, true) => Some(format!("{fault}; modules.read_only_paths can allow it")),
                    (false, false) => Some(fault),
                }
            };
            container.volumes.iter().filter_map(fault).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn refusal(mut resource: Value) -> Option<String> {
        resource["id"] = "x".into();
        resource.as_object_mut().unwrap().entry("module").or_insert("m".into());
        let neighbour = json!({"module": "n", "type": "directory", "id": "d", "path": "/srv/n"});
        let (declaration, mut findings) = (
            serde_json::from_value(json!({"resources": [resource, neighbour]})).unwrap(),
            Findings::new(false),
        );
        let config = HostConfig {
            roots: vec!["/srv".into()],
            read_only_paths: vec!["/etc/ssl".into()],
            ..HostConfig::default()
        };
        let is_admitted = refuse(&declaration, &config, &mut findings).is_empty();
        let problem = findings.report(1).problems.into_iter().next();
        assert_eq!(is_admitted, problem.is_none());
        problem
    }

    #[test]
    fn only_what_stays_inside_the_roots_is_admitted() {
        let mount = |volume: &str| json!({"type": "container", "image": "i", "volumes": [volume]});
        let directory = |path: &str| json!({"type": "directory", "path": path, "owner": "7"});
        let access =
            |taken: bool| json!({"type": "access", "path": "/etc", "mode": "read", "taken": taken});
        for sound in [mount("/srv:/s"), mount("cache:/s"), directory("/srv/m"), access(false)] {
            assert_eq!(refusal(sound), None);
        }
        assert_eq!(refusal(mount("/etc/ssl/certs:/s:ro")), None);
        assert!(refusal(mount("/etc/ssl:/s")).unwrap().ends_with("with :ro"));
        assert!(refusal(mount("/etc/ssl/..:/s:ro")).unwrap().ends_with("can allow it"));
        let outside =
            ["/srv2:/s", "/srv/../etc:/s", "../srv:/s", "~/x:/s", "/:/s", "/etc"].map(mount);
        for resource in outside.into_iter().chain([directory("/etc/m"), access(true)]) {
            assert!(refusal(resource).unwrap().ends_with("modules.roots, [\"/srv\"]"));
        }
        assert!(refusal(directory("/srv")).unwrap().ends_with("and a root with it"));
        assert!(refusal(directory("/srv/n")).unwrap().contains("another owner"));
        assert!(
            refusal(json!({"module": "../m", "type": "directory", "path": "/srv/m"}))
                .unwrap()
                .contains("impossible name")
        );
    }
}
