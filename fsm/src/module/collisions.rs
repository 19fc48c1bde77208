//! What two modules on one node cannot both have: a port of the host, or a container's name.

use muster_proto::Quoted;
use muster_proto::check::Problems;
use muster_proto::module::{Layout, Manifest, Port};
use muster_proto::v1::{Node, Reason};

use crate::State;

/// A module that is kept stopped holds no port.
fn ports_in_use<'a>(layout: &Layout<'a>) -> Vec<(&'a str, Port)> {
    if layout.settings.stopped { Vec::new() } else { layout.ports() }
}

/// Whether Compose gives a container of `other` the name of container `id` of `module`. It joins the
/// two parts of a name with a dash.
fn shares_name(module: &str, id: &str, other: &Manifest) -> bool {
    let name = format!("{module}-{id}");
    let its_id = name.strip_prefix(&other.module).and_then(|rest| rest.strip_prefix('-'));
    its_id.is_some_and(|id| other.container(id).is_some())
}

impl State {
    /// Notes each collision that `new` would bring to `node`. One that exists already is left alone,
    /// so that it holds up no other change.
    pub(super) fn check_collisions(&self, node: &Node, new: &Layout, problems: &mut Problems) {
        let Some(host) = self.hosts.by_node.get(&node.id) else { return };
        let layout_of = |module: &str| {
            let assignment = host.modules.get(module)?;
            Some(Layout::new(self.revision_on(node, module, assignment)?.1, &assignment.settings))
        };
        let module = &new.manifest.module;
        let old = layout_of(module);
        let old_ports = old.as_ref().map(ports_in_use).unwrap_or_default();
        let mut ports = ports_in_use(new);
        ports.retain(|(_, port)| old_ports.iter().all(|(_, old)| old != port));
        let mut ids: Vec<&str> = new.manifest.containers().map(|own| &*own.id).collect();
        ids.retain(|id| old.as_ref().is_none_or(|old| old.manifest.container(id).is_none()));
        if ports.is_empty() && ids.is_empty() {
            return;
        }
        let may_collide = |name: &&String| {
            let is_alike = name.starts_with(module) || module.starts_with(*name);
            *name != module && (is_alike || !ports.is_empty())
        };
        for other in host.modules.keys().filter(may_collide).filter_map(|name| layout_of(name)) {
            let name = Quoted(&other.manifest.module);
            let mut refuse = |id: &str, key: &str, cause: String| {
                problems.add(
                    Reason::Conflict,
                    format_args!("resource {}, {key}", Quoted(id)),
                    cause,
                )
            };
            for id in ids.iter().filter(|id| shares_name(module, id, other.manifest)) {
                let cause = format!(
                    "module {name} on that node also has a container that Compose names \
                     {module}-{id}; choose another id"
                );
                refuse(id, "id", cause);
            }
            let theirs = ports_in_use(&other);
            for (id, port) in &ports {
                if let Some(number) = theirs.iter().find_map(|(_, its)| port.collision_with(its)) {
                    let cause = format!(
                        "module {name} on that node also publishes {number}; choose another port \
                         in the settings, as containers.{id}.ports"
                    );
                    refuse(id, "ports", cause);
                }
            }
        }
    }
}
