//! Identities: a name, and the number that is both its uid and its gid.
//!
//! A number and its owner are stored by one command, and nothing ever removes either. Files on
//! some disk may still belong to a retired number, so it stays spent.

mod import;
mod merge;
mod pool;
mod queries;
mod writes;

use std::sync::Arc;

use imbl::OrdMap;
use muster_proto::check::is_account_name;
use muster_proto::v1::{EnsureIdentityRequest, EnsureIdentityResponse, Identity, Pool, Reason};
use muster_proto::{DEFAULT_POOL, Error, Quoted, message};

pub use queries::{ExportIdentities, GetIdentity, ListIdentities, ListPools};

use crate::log::SharedKind;
use crate::state::FIRST_INDEX;
use crate::step::Step;
use crate::{Change, Topic};

#[derive(Clone)]
pub(crate) struct Identities {
    pub(crate) pools: OrdMap<String, Pool>,
    pub(crate) by_uid: OrdMap<u32, Arc<Identity>>,
    pub(crate) uid_by_name: OrdMap<Arc<str>, u32>,
    uid_by_account: OrdMap<Arc<str>, u32>,
    /// Of the last change to an identity or a pool.
    pub(crate) index: u64,
    /// Set for good by a restore from another cluster, which may have had any range after its backup.
    pub(crate) fences_new_ranges: bool,
}

impl Default for Identities {
    fn default() -> Self {
        let pools = OrdMap::unit(DEFAULT_POOL.into(), pool::default_pool());
        let (by_uid, uid_by_name, uid_by_account) = Default::default();
        Self {
            pools,
            by_uid,
            uid_by_name,
            uid_by_account,
            index: FIRST_INDEX,
            fences_new_ranges: false,
        }
    }
}

impl Identities {
    pub(crate) fn get(&self, name: &str) -> Option<&Identity> {
        self.by_uid.get(self.uid_by_name.get(name)?).map(|identity| &**identity)
    }

    pub(crate) fn insert(&mut self, identity: impl Into<Arc<Identity>>) {
        let identity = identity.into();
        self.uid_by_name.insert(identity.name.as_str().into(), identity.uid);
        self.uid_by_account.insert(identity.account.as_str().into(), identity.uid);
        self.by_uid.insert(identity.uid, identity);
    }

    pub(crate) fn store(&mut self, identity: &Identity, step: &mut Step) {
        let identity = Arc::new(identity.clone());
        step.announce(Change::identity(identity.clone()));
        self.insert(identity);
    }

    pub(crate) fn ensure(
        &mut self,
        request: EnsureIdentityRequest,
        step: &mut Step,
    ) -> Result<EnsureIdentityResponse, Error> {
        let existing = self.get(&request.name).cloned();
        let created = existing.is_none();
        let identity = match existing {
            Some(identity) => {
                check_agrees(&identity, &request)?;
                self.set_retired(identity, false, step)
            }
            None => {
                let identity = self.draft(request)?;
                self.issue(identity, step)
            }
        };
        Ok(EnsureIdentityResponse { identity: Some(identity), created })
    }

    /// Fails where [`Self::ensure`] would fail for a claim that has only a name.
    pub(crate) fn check_can_ensure(&self, claim: EnsureIdentityRequest) -> Result<(), Error> {
        if self.get(&claim.name).is_some() { Ok(()) } else { self.draft(claim).map(drop) }
    }

    pub(crate) fn retire(&mut self, name: &str, step: &mut Step) -> Result<(), Error> {
        let identity =
            self.get(name).ok_or_else(|| Reason::NotFound.because("identity not found"))?;
        self.set_retired(identity.clone(), true, step);
        Ok(())
    }

    /// The identity that a new name would get. Spends nothing.
    fn draft(&self, request: EnsureIdentityRequest) -> Result<Identity, Error> {
        let EnsureIdentityRequest { name, pool, uid, force } = request;
        let pool_name = if pool.is_empty() { DEFAULT_POOL } else { &pool };
        let pool = self.pools.get(pool_name).ok_or_else(|| {
            let name = Quoted(pool_name);
            Reason::Invalid.because(format!("Pool: {name} does not exist; see `muster pool list`"))
        })?;
        let account = format!("{}{name}", pool.prefix);
        if !is_account_name(&account) {
            return Err(Reason::Invalid.because(format!(
                "Name: its account, {}, must be at most 31 lower-case letters, digits and dashes, a letter first",
                Quoted(&account)
            )));
        }
        if let Some(holder) =
            self.uid_by_account.get(&*account).and_then(|uid| self.by_uid.get(uid))
        {
            return Err(Reason::Conflict.because(format!(
                "the account {account:?} belongs to identity {:?} of pool {:?}; choose another name",
                holder.name, holder.pool
            )));
        }
        let uid = match uid {
            Some(uid) => self.check_adoptable(pool, uid, force)?,
            None => pool::next_number(pool)?,
        };
        Ok(message!(Identity { name, pool: pool.name.clone(), uid, account }))
    }

    fn check_adoptable(&self, pool: &Pool, uid: u32, force: bool) -> Result<u32, Error> {
        if !pool::holds(pool, uid) {
            let name = &pool.name;
            let ranges = pool.ranges_text();
            return Err(
                Reason::Invalid.because(format!("UID: {uid} is not in pool {name:?} ({ranges})"))
            );
        }
        match self.by_uid.get(&uid) {
            None if uid >= pool.floor || force => Ok(uid),
            None => Err(Reason::Conflict.because(format!(
                "UID: {uid} is below {}, where pool {:?} was resumed, and may belong to a name \
                 that the backup lacks; if you know that it does not, use Force",
                pool.floor, pool.name
            ))),
            Some(holder) => Err(Reason::Conflict.because(format!(
                "UID: {uid} belongs to identity {:?}, and is never given to another",
                holder.name
            ))),
        }
    }

    fn issue(&mut self, mut identity: Identity, step: &mut Step) -> Identity {
        identity.create_index = self.note_change(&identity.name, step);
        identity.modify_index = identity.create_index;
        self.store(&identity, step);
        if let Some(pool) = self.pools.get_mut(&identity.pool) {
            step.share(SharedKind::Pool, &pool.name);
            pool.issued = pool.issued.saturating_add(1);
            pool.awaited_uids.retain(|&uid| uid != identity.uid);
            pool.next = pool.next.and_then(|next| pool::first_unissued(pool, next, &self.by_uid));
        }
        identity
    }

    fn set_retired(&mut self, mut identity: Identity, retired: bool, step: &mut Step) -> Identity {
        if identity.retired != retired {
            identity.retired = retired;
            identity.modify_index = self.note_change(&identity.name, step);
            self.store(&identity, step);
        }
        identity
    }

    pub(crate) fn note_change(&mut self, name: &str, step: &mut Step) -> u64 {
        step.share(SharedKind::Identity, name);
        step.change(Topic::Identity(name.into()));
        self.index = step.change(Topic::Identities);
        self.index
    }
}

/// A request that names a pool or a number gets exactly that, or a refusal.
pub(crate) fn check_agrees(
    identity: &Identity,
    request: &EnsureIdentityRequest,
) -> Result<(), Error> {
    let Identity { name, pool, uid, .. } = identity;
    if request.uid.is_none_or(|asked| asked == *uid)
        && (request.pool.is_empty() || request.pool == *pool)
    {
        return Ok(());
    }
    let message =
        format!("identity {name:?} has number {uid} of pool {pool:?}, which never changes");
    Err(Reason::Conflict.because(message))
}
