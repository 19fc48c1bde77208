//! Pools of numbers. They grow, and never shrink or overlap. Only an unused pool can be deleted.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;
use muster_proto::limits::{AWAITED_NUMBERS, POOLS, RANGES_PER_POOL};
use muster_proto::v1::{
    Identity, Pool, PutPoolRequest, PutPoolResponse, Range, Reason, ResumePoolRequest,
};
use muster_proto::{DEFAULT_POOL, Error, Quoted, message};

use super::Identities;
use crate::Topic;
use crate::log::SharedKind;
use crate::state::FIRST_INDEX;
use crate::step::Step;

const DEFAULT_PREFIX: &str = "mesh-";

pub(super) fn default_pool() -> Pool {
    message!(Pool {
        name: DEFAULT_POOL.into(),
        prefix: DEFAULT_PREFIX.into(),
        ranges: vec![Range::new(50_000, 59_999)],
        next: Some(50_000),
        create_index: FIRST_INDEX,
        modify_index: FIRST_INDEX,
    })
}

pub(super) fn holds(pool: &Pool, uid: u32) -> bool {
    pool.ranges.iter().any(|range| range.contains(uid))
}

/// Whether it has issued no number, neither here nor in a cluster that was lost.
pub(super) fn is_unused(pool: &Pool) -> bool {
    pool.issued == 0 && !pool.fenced && pool.floor == 0 && pool.awaited_uids.is_empty()
}

/// The number that the pool's next new name gets.
pub(super) fn next_number(pool: &Pool) -> Result<u32, Error> {
    let Pool { name, issued, .. } = pool;
    if pool.fenced {
        return Err(Reason::PoolFenced.because(format!(
            "pool {name:?} is fenced, since numbers may have been issued after the backup; \
             run `muster identity import`, then `muster pool resume`"
        )));
    }
    if let Some(uid) = pool.awaited_uids.first() {
        return Err(Reason::PoolFenced.because(format!(
            "pool {name:?} chooses no number, since a secondary region has numbers that this one lacks, \
             such as {uid}; run `muster identity export passwd --include-retired --region REGION | \
             muster identity import --force -`"
        )));
    }
    pool.next.ok_or_else(|| {
        let floor =
            if pool.floor > 0 { format!(", resumed at {}", pool.floor) } else { String::new() };
        Reason::PoolExhausted.because(format!(
            "pool {name:?} has no numbers left ({}, {issued} issued{floor}); add a range with \
             `muster pool extend`",
            pool.ranges_text()
        ))
    })
}

/// The lowest number of the pool, from `start` on, that was never issued.
pub(super) fn first_unissued(
    pool: &Pool,
    start: u32,
    issued: &OrdMap<u32, Arc<Identity>>,
) -> Option<u32> {
    let mut numbers = pool.ranges.iter().flat_map(|range| range.low.max(start)..=range.high);
    numbers.find(|number| !issued.contains_key(number))
}

/// What `Pool::next` should be, worked out from the start.
pub(super) fn next_of(pool: &Pool, issued: &OrdMap<u32, Arc<Identity>>) -> Option<u32> {
    first_unissued(pool, pool.floor, issued).filter(|_| !pool.fenced)
}

/// Whether `ranges`, which ascend, hold every number of `wanted`.
pub(super) fn covers(ranges: &[Range], wanted: &Range) -> bool {
    let first_missing = ranges.iter().fold(u64::from(wanted.low), |next, range| {
        let holds_next = (range.low.into()..=range.high.into()).contains(&next);
        if holds_next { u64::from(range.high) + 1 } else { next }
    });
    first_missing > wanted.high.into()
}

impl Identities {
    pub(crate) fn put_pool(
        &mut self,
        request: PutPoolRequest,
        step: &mut Step,
    ) -> Result<PutPoolResponse, Error> {
        let old = self.pools.get(&request.name);
        let mut pool = match old {
            Some(old) => revised(old, request)?,
            None => self.new_pool(request)?,
        };
        self.check_fits(&pool)?;
        let known = old.map_or(&[][..], |old| &old.ranges);
        pool.fenced |=
            self.fences_new_ranges && !pool.ranges.iter().all(|range| covers(known, range));
        Ok(self.store_pool(pool, step))
    }

    pub(crate) fn resume_pool(
        &mut self,
        request: &ResumePoolRequest,
        step: &mut Step,
    ) -> Result<PutPoolResponse, Error> {
        let ResumePoolRequest { name, next } = request;
        let mut pool = self.pools.get(name).cloned().ok_or_else(|| no_such_pool(name))?;
        if !holds(&pool, *next) && !holds(&pool, next.saturating_sub(1)) {
            let message = format!("Next: {next} is not in pool {name:?} ({})", pool.ranges_text());
            return Err(Reason::Invalid.because(message));
        }
        // A slip here would give up numbers for good.
        if !pool.fenced && pool.floor == 0 && pool.awaited_uids.is_empty() {
            return Err(Reason::Conflict
                .because(format!("pool {name:?} is not fenced, and needs no resuming")));
        }
        if *next < pool.floor {
            let message =
                format!("Next: pool {name:?} was resumed at {}, and never goes back", pool.floor);
            return Err(Reason::Conflict.because(message));
        }
        // Lifting a fence is a step of every recovery, and must not end the wait. A further resume is
        // the way out if the secondary is gone for good. One that lives reports its numbers again.
        if !pool.fenced {
            pool.awaited_uids.clear();
        }
        pool.fenced = false;
        pool.floor = *next;
        Ok(self.store_pool(pool, step))
    }

    pub(crate) fn delete_pool(&mut self, name: &str, step: &mut Step) -> Result<(), Error> {
        let pool =
            self.pools.get(name).ok_or_else(|| Reason::NotFound.because("pool not found"))?;
        // A secondary's count is the primary's, which may have lost an identity.
        let has_identity = |range: &Range| {
            let within =
                self.by_uid.range(range.low..).take_while(|(uid, _)| range.contains(**uid));
            within.map(|(_, identity)| &identity.pool).any(|own| own == name)
        };
        let cause = if name == DEFAULT_POOL {
            "gives modules their numbers"
        } else if pool.issued > 0 || pool.ranges.iter().any(has_identity) {
            "has issued numbers, which files may still have"
        } else if !is_unused(pool) {
            "may have issued numbers after the backup that was restored"
        } else {
            step.share(SharedKind::Pool, name);
            self.index = step.change(Topic::Identities);
            self.pools.remove(name);
            return Ok(());
        };
        Err(Reason::Conflict.because(format!("pool {name:?} {cause}, so it stays")))
    }

    /// Stops each pool from choosing numbers until it has those of `uids` that it holds.
    pub(crate) fn await_numbers(&mut self, uids: &[u32], step: &mut Step) {
        for mut pool in self.pools.clone().values().cloned() {
            let unknown =
                uids.iter().filter(|&&uid| holds(&pool, uid) && !self.by_uid.contains_key(&uid));
            let awaited: BTreeSet<u32> = unknown.chain(&pool.awaited_uids).copied().collect();
            pool.awaited_uids = awaited.into_iter().take(AWAITED_NUMBERS).collect();
            self.store_pool(pool, step);
        }
    }

    pub(crate) fn fenced_pools(&self) -> Vec<String> {
        self.pools.values().filter(|pool| pool.fenced).map(|pool| pool.name.clone()).collect()
    }

    fn store_pool(&mut self, mut pool: Pool, step: &mut Step) -> PutPoolResponse {
        let old = self.pools.get(&pool.name);
        if old != Some(&pool) {
            step.share(SharedKind::Pool, &pool.name);
            self.index = step.change(Topic::Identities);
            pool.modify_index = self.index;
            pool.create_index = old.map_or(self.index, |old| old.create_index);
            pool.next = next_of(&pool, &self.by_uid);
            self.pools.insert(pool.name.clone(), pool.clone());
        }
        PutPoolResponse { pool: Some(pool) }
    }

    fn new_pool(&self, request: PutPoolRequest) -> Result<Pool, Error> {
        let PutPoolRequest { name, mut ranges, prefix, extend } = request;
        if extend {
            return Err(no_such_pool(&name));
        }
        if self.pools.len() >= POOLS {
            return Err(
                Reason::Conflict.because(format!("there are {POOLS} pools; extend one of them"))
            );
        }
        ranges.sort_by_key(|range| range.low);
        Ok(message!(Pool { name, ranges, prefix: prefix.unwrap_or_else(|| DEFAULT_PREFIX.into()) }))
    }

    pub(super) fn check_fits(&self, pool: &Pool) -> Result<(), Error> {
        if pool.ranges.len() > RANGES_PER_POOL {
            let message =
                format!("Ranges: a pool has at most {RANGES_PER_POOL}; widen one instead");
            return Err(Reason::Invalid.because(message));
        }
        let overlap = |range: &Range, of: &Pool, taken: &Range| {
            Reason::Conflict
                .because(format!("Ranges: {range} overlaps {taken} of pool {:?}", of.name))
        };
        if let Some([a, b]) = pool.ranges.array_windows().find(|[a, b]| a.overlaps(b)) {
            return Err(overlap(b, pool, a));
        }
        for other in self.pools.values().filter(|other| other.name != pool.name) {
            for range in &pool.ranges {
                if let Some(taken) = other.ranges.iter().find(|taken| taken.overlaps(range)) {
                    return Err(overlap(range, other, taken));
                }
            }
        }
        Ok(())
    }
}

fn no_such_pool(name: &str) -> Error {
    Reason::NotFound
        .because(format!("pool {} does not exist; make it with `muster pool create`", Quoted(name)))
}

fn revised(old: &Pool, request: PutPoolRequest) -> Result<Pool, Error> {
    let mut pool = old.clone();
    if request.extend {
        pool.ranges.extend(request.ranges.into_iter().filter(|range| !old.ranges.contains(range)));
    } else {
        pool.ranges = request.ranges;
    }
    pool.ranges.sort_by_key(|range| range.low);
    pool.prefix = request.prefix.unwrap_or(pool.prefix);

    let name = &old.name;
    if let Some(lost) = old.ranges.iter().find(|range| !covers(&pool.ranges, range)) {
        let message =
            format!("Ranges: pool {name:?} holds {lost}, and never shrinks; include that range");
        return Err(Reason::Conflict.because(message));
    }
    if pool.prefix != old.prefix && old.issued > 0 {
        let message =
            format!("Prefix: pool {name:?} has issued accounts that start with {:?}", old.prefix);
        return Err(Reason::Conflict.because(message));
    }
    Ok(pool)
}
