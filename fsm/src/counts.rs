//! How much a state holds, for metrics and for the summary of a backup.

use std::sync::Arc;

use muster_proto::v1::{Node, Pool};

use crate::State;

impl State {
    /// The number of rows in each table.
    pub fn row_counts(&self) -> Vec<(&'static str, usize)> {
        let (services, instances) = self.services.counts();
        let [tokens, roles, policies] = self.access.counts();
        vec![
            ("Namespaces", self.namespaces.by_name.len()),
            ("Nodes", self.nodes.count()),
            ("Services", services),
            ("Instances", instances),
            ("Pools", self.identities.pools.len()),
            ("Identities", self.identities.by_uid.len()),
            ("Modules", self.modules.count()),
            ("Initializers", self.initializers.in_order().count()),
            ("Held", self.holds.count()),
            ("Keys", self.keys.count()),
            ("Sessions", self.sessions.count()),
            ("Locks", self.keys.count_held()),
            ("Tokens", tokens),
            ("Roles", roles),
            ("Policies", policies),
        ]
    }

    /// The size of all keys and values.
    pub fn key_bytes(&self) -> usize {
        self.keys.bytes()
    }

    /// The index of the last change that may have altered what some caller may do.
    pub fn rights_index(&self) -> u64 {
        self.access.rights_index
    }

    pub fn has_node_named(&self, name: &str) -> bool {
        self.nodes.named(name).is_some()
    }

    /// Every node, in order of id. This copies none of them.
    pub fn all_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.by_id.values().map(|stored| &stored.node)
    }

    /// The datacenters that have a node.
    pub fn datacenters(&self) -> impl Iterator<Item = &str> {
        self.nodes.datacenters.keys().map(|name| &**name)
    }

    /// Those that nobody has drained.
    pub fn nodes_down(&self) -> usize {
        self.nodes.by_id.values().filter(|stored| stored.is_down() && !stored.node.drained).count()
    }

    /// Each pool, with how many numbers it can still choose.
    pub fn numbers_left(&self) -> impl Iterator<Item = (&Pool, u32)> {
        self.identities.pools.values().map(|pool| {
            let ahead = pool.next.into_iter().flat_map(|next| {
                pool.ranges.iter().map(move |range| range.low.max(next)..=range.high)
            });
            let free = ahead.filter(|numbers| !numbers.is_empty()).map(|numbers| {
                let adopted = self.identities.by_uid.range(numbers.clone()).count() as u32;
                (numbers.end() - numbers.start() + 1).saturating_sub(adopted)
            });
            (pool, free.sum())
        })
    }
}
