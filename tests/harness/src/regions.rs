//! Two regions, with a link between them that can be cut or slowed.

use crate::{Builder, Cluster, Link, Network};

/// The most servers that either has.
const POSITIONS: usize = 5;

pub struct Regions {
    /// Named `east`.
    pub primary: Cluster,
    /// Named `west`.
    pub secondary: Cluster,
    between: Network,
}

impl Regions {
    /// Not yet started. The secondary reads its token from `replication.token` in its directory.
    pub fn plan(primary: Builder, secondary: Builder) -> Self {
        let [primary, secondary] =
            [(primary, "east"), (secondary, "west")].map(|(builder, name)| {
                builder.flag("--region", name).flag("--primary-region", "east").plan()
            });
        let mut regions = Self { primary, secondary, between: Network::default() };
        let addresses = [("east", &mut regions.primary), ("west", &mut regions.secondary)].map(
            |(name, cluster)| {
                let relayed = cluster.servers.iter().map(|server| {
                    let address = cluster.ports.take();
                    regions.between.relay(&address, &server.rpc, 0);
                    format!("{name}={address}")
                });
                relayed.collect::<Vec<_>>().join(",")
            },
        );
        regions.set_replication_token("");
        let token_file = regions.secondary.dir().join("replication.token");
        for server in regions.primary.servers.iter_mut().chain(&mut regions.secondary.servers) {
            server.set_flag("--region-addr", Some(&addresses.join(",")));
            server.set_flag("--replication-token-file", token_file.to_str());
        }
        regions
    }

    pub async fn start(primary: Builder, secondary: Builder) -> Self {
        let mut regions = Self::plan(primary, secondary);
        regions.primary.start_all().await;
        regions.secondary.start_all().await;
        regions
    }

    pub fn set_replication_token(&self, secret: &str) {
        std::fs::write(self.secondary.dir().join("replication.token"), secret).unwrap();
    }

    /// For every connection between the two, whichever has made it.
    pub fn set_link(&self, link: Link) {
        (0..POSITIONS).for_each(|from| self.between.set(from, 0, link));
    }

    pub fn cut(&self) {
        self.set_link(Link { cut: true, ..Link::default() });
    }

    pub fn heal(&self) {
        self.between.heal();
    }
}
