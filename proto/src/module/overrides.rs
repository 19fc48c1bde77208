//! A container as one node has it: with that node's paths, variables and ports.

use super::path::clean;
use super::{Container, Extras, Layout, Port, Service, Telling};
use crate::Quoted;
use crate::check::Problems;
use crate::limits::DOCUMENT_ITEMS;

impl<'a> Layout<'a> {
    fn ports_of(&self, container: &'a Container<Telling>) -> &'a [String] {
        let overrides = self.settings.containers.get(&container.id);
        overrides.and_then(|own| own.ports.as_ref()).unwrap_or(&container.ports)
    }

    /// Each with its container's id. The bound keeps the comparison of all pairs short.
    pub fn ports(&self) -> Vec<(&'a str, Port)> {
        let all = self.manifest.containers().flat_map(|container| {
            let ports = self.ports_of(container).iter();
            ports.filter_map(|text| Some((&*container.id, Port::parse(text)?)))
        });
        all.take(DOCUMENT_ITEMS).collect()
    }

    /// Notes each port of the host that two of the module's containers publish.
    pub fn check_own_ports(&self, problems: &mut Problems) {
        let ports = self.ports();
        for (at, (id, port)) in ports.iter().enumerate() {
            let mut earlier = ports[..at].iter().filter(|(other, _)| other != id);
            let collision = earlier.find_map(|(id, its)| Some((id, port.collision_with(its)?)));
            if let Some((other, number)) = collision {
                problems.invalid(
                    format_args!("resource {}, ports", Quoted(id)),
                    format_args!("container {} also publishes {number}", Quoted(other)),
                );
            }
        }
    }

    /// Leaves `command` as the manifest has it.
    pub fn place<I>(&self, container: &'a Container<Telling>, identity: Option<I>) -> Container<I> {
        let overrides = self.settings.containers.get(&container.id);
        let env = container.env.iter().chain(overrides.into_iter().flat_map(|own| &own.env));
        Container {
            id: container.id.clone(),
            image: container.image.clone(),
            command: container.command.clone(),
            env: env.map(|(name, value)| (name.clone(), self.resolve(value))).collect(),
            ports: self.ports_of(container).to_vec(),
            volumes: container.volumes.iter().map(|volume| self.resolve_volume(volume)).collect(),
            identity,
            extras: self.place_extras(container),
        }
    }

    fn place_extras(&self, container: &'a Container<Telling>) -> Extras {
        let mut extras = container.extras.clone();
        extras.entrypoint = extras.entrypoint.map(|command| self.resolve_command(&command));
        for file in &mut extras.env_file {
            file.path = clean(&self.resolve(&file.path));
        }
        let owner = container.extras.network_owner().and_then(|id| self.manifest.container(id));
        let publisher = owner.unwrap_or(container);
        let parsed = |texts: &[String]| texts.iter().filter_map(|text| Port::parse(text)).collect();
        let moves = Moves { from: parsed(&publisher.ports), to: parsed(self.ports_of(publisher)) };
        for service in &mut extras.services {
            moves.apply_to(service);
            for file in service.check.iter_mut().filter_map(|check| check.ca_file.as_mut()) {
                *file = clean(&self.resolve(file));
            }
        }
        extras
    }
}

/// A container's ports in its manifest, and on one node.
struct Moves {
    from: Vec<Port>,
    to: Vec<Port>,
}

impl Moves {
    /// A service and its checks follow a published port to where the node has it.
    fn apply_to(&self, service: &mut Service) {
        service.port = self.follow(service.port);
        for check in &mut service.check {
            if let Some(address) = &mut check.tcp {
                *address = self.follow_in(address, None);
            }
            if let Some(target) = &mut check.grpc {
                let (address, service) = target.split_at(target.find('/').unwrap_or(target.len()));
                *target = format!("{}{service}", self.follow_in(address, None));
            }
            if let Some(url) = &mut check.http
                && let Some((scheme, rest)) = url.split_once("://")
            {
                let (address, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
                let implied = if scheme == "https" { 443 } else { 80 };
                *url = format!("{scheme}://{}{path}", self.follow_in(address, Some(implied)));
            }
        }
    }

    fn follow(&self, port: u16) -> u16 {
        // A port that is published twice stays if it can.
        let kept = |own: &Port| self.to.iter().any(|new| own.moved_to(port, new) == Some(port));
        let Some(old) = self.from.iter().find(|own| own.moved_to(port, own).is_some()) else {
            return port;
        };
        let moved = self.to.iter().find_map(|new| old.moved_to(port, new));
        moved.filter(|_| !kept(old)).unwrap_or(port)
    }

    /// `address` is `HOST:PORT`, or only the host if a port is `implied`.
    fn follow_in(&self, address: &str, implied: Option<u16>) -> String {
        let given =
            address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        match given.or(implied.map(|port| (address, port))) {
            Some((host, port)) if self.follow(port) != port => {
                format!("{host}:{}", self.follow(port))
            }
            _ => address.to_owned(),
        }
    }
}
