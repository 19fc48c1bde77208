//! The network on which the modules of one host find each other by name.
//!
//! The agent attaches containers itself. Compose would add each container's bare id as a name, so that
//! the `db` of one module could answer for the `db` of another. The network is internal, so it changes no
//! route, and Docker asks a module's own network for a name first.

use std::collections::BTreeMap;

use muster_proto::module::{Container, Declaration, Item, RunsAs};

use crate::docker::{self, Docker};

const NETWORK: &str = "muster-modules";

/// By module and id, the names of each declared container. One without names stays off the network.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Aliases(BTreeMap<(String, String), Vec<String>>);

/// A container that keeps to networks of its own, and publishes nothing, is meant to be private.
fn takes_part(container: &Container<RunsAs>) -> bool {
    let networks = &container.extras.networks;
    container.extras.network_mode.is_none()
        && (networks.is_empty() || networks.contains_key("default") || !container.ports.is_empty())
}

impl Aliases {
    pub(crate) fn of(declaration: &Declaration) -> Self {
        let mut aliases = BTreeMap::<_, Vec<String>>::new();
        for resources in declaration.resources.chunk_by(|a, b| a.module == b.module) {
            let module = &resources[0].module;
            let containers = resources.iter().filter_map(|own| match &own.item {
                Item::Container(container) => Some(&**container),
                _ => None,
            });
            let containers: Vec<_> = containers.collect();
            aliases.extend(containers.iter().map(|own| ((module.clone(), own.id.clone()), vec![])));
            let mut reachable: Vec<_> = containers
                .iter()
                .filter_map(|own| {
                    let owner = own.extras.network_owner().unwrap_or(&own.id);
                    let owner = containers.iter().find(|other| other.id == owner)?;
                    takes_part(owner).then_some((own, &owner.id))
                })
                .collect();
            // The module's own name goes to the container that others most likely mean.
            reachable
                .sort_by_key(|(own, _)| (own.extras.services.is_empty(), own.ports.is_empty()));
            for (at, (own, owner)) in reachable.into_iter().enumerate() {
                let names = aliases.entry((module.clone(), owner.clone())).or_default();
                names.push(format!("{}.{module}", own.id));
                names.extend((at == 0).then(|| module.clone()));
            }
        }
        Self(aliases)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns, by module, why one of its containers lacks its names.
    pub(super) async fn attach(
        &self,
        docker: &Docker,
        containers: &[docker::Container],
    ) -> BTreeMap<String, String> {
        let mut failures = BTreeMap::new();
        for container in containers {
            let key = (container.module.clone(), container.id.clone());
            let Some(wanted) = self.0.get(&key) else { continue };
            if let Err(error) = attach_one(docker, container, wanted).await {
                let cause = format!("container {:?} cannot join {NETWORK}: {error}", container.id);
                failures.insert(container.module.clone(), cause);
            }
        }
        failures
    }
}

async fn attach_one(
    docker: &Docker,
    container: &docker::Container,
    wanted: &[String],
) -> std::io::Result<()> {
    if let Some(present) = container.networks.get(NETWORK) {
        // Docker adds names of its own.
        let is_ours = |name: &&String| name.rsplit('.').next() == Some(&container.module);
        let has_no_other = present.iter().filter(is_ours).all(|name| wanted.contains(name));
        if has_no_other && !wanted.is_empty() && wanted.iter().all(|name| present.contains(name)) {
            return Ok(());
        }
        docker.detach(container, NETWORK).await?;
    }
    if wanted.is_empty() { Ok(()) } else { docker.attach(container, NETWORK, wanted).await }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_private_container_has_no_name_and_a_guest_has_its_names_on_its_host() {
        let containers = [
            json!({"id": "db", "networks": {"back": {}}}),
            json!({"id": "vpn", "ports": ["80:80"]}),
            json!({"id": "app", "network_mode": "service:vpn", "services": [{"name": "s"}]}),
            json!({"id": "cron"}),
            json!({"id": "probe", "network_mode": "host"}),
        ];
        let declared = |mut own: serde_json::Value| {
            own["module"] = "m".into();
            own["type"] = "container".into();
            own["image"] = "i".into();
            own
        };
        let declaration = json!({"resources": containers.map(declared)});
        let Aliases(all) = Aliases::of(&serde_json::from_value(declaration).unwrap());
        let shown: Vec<_> =
            all.iter().map(|((_, id), own)| format!("{id}={}", own.join(","))).collect();
        assert_eq!(shown, ["app=", "cron=cron.m", "db=", "probe=", "vpn=app.m,m,vpn.m"]);
    }
}
