//! Rendezvous hashing that picks the same instances as Nomad's `choose`.

use md5::{Digest, Md5};
use muster_proto::v1::{Instance, Reason};
use muster_proto::{Error, Quoted};

pub(super) struct Choice {
    count: usize,
    key: String,
}

impl Choice {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let parts = text.split_once('|').filter(|(_, key)| !key.is_empty());
        let choice =
            parts.and_then(|(n, key)| Some(Self { count: n.parse().ok()?, key: key.into() }));
        choice.ok_or_else(|| {
            Reason::Invalid
                .because(format!("choose: {} is not COUNT|KEY, such as 2|web1", Quoted(text)))
        })
    }

    pub(super) fn apply(&self, instances: &mut Vec<Instance>) {
        instances.sort_by_cached_key(|instance| self.rank(instance));
        instances.truncate(self.count);
    }

    fn rank(&self, instance: &Instance) -> [u8; 16] {
        let Instance { alloc_id, id, namespace, address, service_name, tags, port, .. } = instance;
        let mut hash = Md5::new_with_prefix(u64::from(*port).to_be_bytes());
        for text in [alloc_id, id, namespace, address, service_name].into_iter().chain(tags) {
            hash.update(text);
        }
        hash.chain_update(&self.key).finalize().into()
    }
}
