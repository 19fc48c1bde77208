//! What a restore does to identities and pools: it adds, and never takes away.

use muster_proto::Error;
use muster_proto::check::Problems;
use muster_proto::v1::{Identity, Pool, Range, Reason};

use super::{Identities, pool};

impl Identities {
    /// These and the backup's together, all changed at `index`; or every conflict between them.
    ///
    /// A cluster that `deletes_pools` may have given the range of an unused pool to another since its
    /// backup. That pool stays deleted.
    pub(crate) fn merged_with(
        &self,
        backup: &Self,
        is_foreign: bool,
        deletes_pools: bool,
        index: u64,
    ) -> Result<Self, Error> {
        let mut merged = self.clone();
        let mut problems = Problems::default();
        for theirs in backup.pools.values() {
            let pool = match self.pools.get(&theirs.name) {
                Some(ours) => merge_pools(ours, theirs, &mut problems),
                None => theirs.clone(),
            };
            let may_be_deleted = deletes_pools && !is_foreign && pool::is_unused(theirs);
            if !may_be_deleted || self.check_fits(&pool).is_ok() {
                merged.pools.insert(pool.name.clone(), pool);
            }
        }
        for pool in merged.pools.values() {
            if let Err(error) = merged.check_fits(pool) {
                problems.add(Reason::Conflict, format_args!("pool {:?}", pool.name), error);
            }
        }
        for theirs in backup.by_uid.values() {
            match self.holder_of_any_part(theirs) {
                None => merged.insert(Identity::clone(theirs)),
                Some(ours) if key(ours) == key(theirs) => {}
                Some(ours) => problems.add(
                    Reason::Conflict,
                    format_args!("identity {:?}", theirs.name),
                    format_args!(
                        "the backup has {}, and the cluster has {}",
                        describe(theirs),
                        describe(ours)
                    ),
                ),
            }
        }
        problems.into_result()?;
        merged.fences_new_ranges |= is_foreign;
        merged.generated(is_foreign, index);
        Ok(merged)
    }

    /// The one that has its name, its number or its account, and is not the same.
    pub(crate) fn conflicting_with(&self, identity: &Identity) -> Option<&Identity> {
        self.holder_of_any_part(identity).filter(|holder| key(holder) != key(identity))
    }

    fn holder_of_any_part(&self, identity: &Identity) -> Option<&Identity> {
        let uid =
            self.uid_by_name.get(&*identity.name).or(self.uid_by_account.get(&*identity.account));
        self.by_uid.get(uid.unwrap_or(&identity.uid)).map(|holder| &**holder)
    }

    fn generated(&mut self, fence: bool, index: u64) {
        self.index = index;
        for identity in self.by_uid.clone().values() {
            let mut identity = Identity::clone(identity);
            identity.modify_index = index;
            self.by_uid.insert(identity.uid, identity.into());
        }
        for (name, mut pool) in self.pools.clone() {
            let issued_in = |range: &Range| {
                self.by_uid.range(range.low..).take_while(|(uid, _)| **uid <= range.high).count()
            };
            pool.issued = pool.ranges.iter().map(issued_in).sum::<usize>() as u32;
            pool.fenced |= fence;
            pool.awaited_uids.retain(|uid| !self.by_uid.contains_key(uid));
            pool.next = pool::next_of(&pool, &self.by_uid);
            pool.modify_index = index;
            self.pools.insert(name, pool);
        }
    }
}

fn key(identity: &Identity) -> (&str, u32, &str, &str) {
    (&identity.name, identity.uid, &identity.account, &identity.pool)
}

fn describe(Identity { account, uid, pool, .. }: &Identity) -> String {
    format!("{account:?} as {uid} of pool {pool:?}")
}

fn merge_pools(ours: &Pool, theirs: &Pool, problems: &mut Problems) -> Pool {
    let mut pool = ours.clone();
    pool.floor = ours.floor.max(theirs.floor);
    if ours.prefix != theirs.prefix && ours.issued > 0 && theirs.issued > 0 {
        let cause = format_args!(
            "its prefix is {:?} in the backup and {:?} in the cluster",
            theirs.prefix, ours.prefix
        );
        problems.add(Reason::Conflict, format_args!("pool {:?}", pool.name), cause);
    } else if ours.issued == 0
        && (theirs.issued > 0 || ours.modify_index == crate::state::FIRST_INDEX)
    {
        pool.prefix.clone_from(&theirs.prefix);
    }
    let mut all = ours.ranges.clone();
    all.extend(theirs.ranges.iter().filter(|range| !pool::covers(&ours.ranges, range)));
    all.sort_by_key(|range| range.low);
    all.dedup_by(|later, kept| {
        let is_joined = kept.overlaps(later);
        if is_joined {
            kept.high = kept.high.max(later.high);
        }
        is_joined
    });
    pool.ranges = all;
    pool
}
