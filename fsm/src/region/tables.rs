//! For each kind that regions share: its keys, its records, and how a secondary stores them.

use std::borrow::Borrow;
use std::ops::Bound::{Excluded, Unbounded};

use imbl::OrdMap;
use muster_proto::v1::{Identity, Namespace};
use muster_proto::versions::VERSION_0_2;
use muster_proto::{FIRST_VERSION, Version};

use crate::log::SharedKind;
use crate::log::record::Content;
use crate::step::Step;
use crate::{State, Topic};

const MISSING: &str = "is missing in the primary";

impl SharedKind {
    const ALL: [Self; 6] =
        [Self::Namespace, Self::Policy, Self::Role, Self::Token, Self::Pool, Self::Identity];

    /// The version that both regions need.
    pub(super) fn min_version(self) -> Version {
        match self {
            Self::Namespace
            | Self::Policy
            | Self::Role
            | Self::Token
            | Self::Pool
            | Self::Identity => FIRST_VERSION,
        }
    }

    pub fn shared_at(version: &Version) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |kind| kind.min_version() <= *version)
    }

    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Policy => "policy",
            Self::Role => "role",
            Self::Token => "token",
            Self::Pool => "pool",
            Self::Identity => "identity",
        }
    }
}

pub(crate) fn keys_after<'a, K, V>(
    table: &'a OrdMap<K, V>,
    after: &str,
) -> Box<dyn Iterator<Item = &'a str> + 'a>
where
    K: Ord + Borrow<str> + for<'k> From<&'k str>,
{
    Box::new(
        table.range::<_, K>((Excluded(K::from(after)), Unbounded)).map(|(key, _)| key.borrow()),
    )
}

impl State {
    /// In order.
    pub(super) fn shared_keys(
        &self,
        kind: SharedKind,
        after: &str,
    ) -> Box<dyn Iterator<Item = &str> + '_> {
        match kind {
            SharedKind::Namespace => keys_after(&self.namespaces.by_name, after),
            SharedKind::Pool => keys_after(&self.identities.pools, after),
            SharedKind::Identity => keys_after(&self.identities.uid_by_name, after),
            SharedKind::Policy | SharedKind::Role | SharedKind::Token => {
                self.access.shared_keys(kind, after)
            }
        }
    }

    pub(super) fn shared_record(&self, kind: SharedKind, key: &str) -> Option<Content> {
        match kind {
            SharedKind::Namespace => {
                Some(Content::Namespace(Namespace::clone(self.namespaces.by_name.get(key)?)))
            }
            SharedKind::Pool => self.identities.pools.get(key).cloned().map(Content::Pool),
            SharedKind::Identity => self.identities.get(key).cloned().map(Content::Identity),
            SharedKind::Policy | SharedKind::Role | SharedKind::Token => {
                self.access.shared_record(kind, key)
            }
        }
    }

    /// Makes this region's record the primary's, or says why the two must differ.
    pub(super) fn mirror(
        &mut self,
        kind: SharedKind,
        key: &str,
        in_primary: Option<Content>,
        step: &mut Step,
    ) -> Result<(), String> {
        if self.shared_record(kind, key) == in_primary {
            return Ok(());
        }
        match (kind, in_primary) {
            (_, Some(Content::Namespace(namespace))) => {
                self.namespaces.insert(namespace);
                self.namespaces.index = step.change(Topic::Namespaces);
            }
            (SharedKind::Namespace, _) => self.delete_namespace(key, step).map_err(
                |_| "was deleted in the primary, and stays until its instances here are gone",
            )?,
            (_, Some(Content::Pool(pool))) => {
                self.identities.pools.insert(pool.name.clone(), pool);
                self.identities.index = step.change(Topic::Identities);
            }
            (_, Some(Content::Identity(identity))) => self.mirror_identity(&identity, step)?,
            (SharedKind::Pool, _) if self.version >= VERSION_0_2 => {
                self.identities.delete_pool(key, step).map_err(|_| MISSING)?
            }
            (SharedKind::Pool, _) => return Err(MISSING.into()),
            (SharedKind::Identity, _) => {
                return Err(format!(
                    "has {} here, and {MISSING}",
                    self.identities.get(key).map_or(0, |own| own.uid)
                ));
            }
            (_, Some(Content::Token(token)))
                if self.nodes.with_secret(&token.secret_hash).is_some() =>
            {
                return Err("has the secret of a node here".into());
            }
            (_, record) => self.access.mirror(kind, key, record, step)?,
        }
        Ok(())
    }

    fn mirror_identity(&mut self, theirs: &Identity, step: &mut Step) -> Result<(), String> {
        if let Some(ours) = self.identities.conflicting_with(theirs) {
            return Err(format!(
                "has {} in the primary, while {:?} has {} here",
                theirs.uid, ours.name, ours.uid
            ));
        }
        self.identities.note_change(&theirs.name, step);
        self.identities.store(theirs, step);
        Ok(())
    }
}
