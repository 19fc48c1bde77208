//! What a secondary leaves to its primary.

use muster_proto::Error;
use muster_proto::v1::{EnsureIdentityRequest, Identity, Reason};

use crate::State;
use crate::operation::{Owner, Rejection};

impl State {
    /// Refuses a write that only the primary performs. A secondary's servers send such writes on,
    /// so this stops only a server whose flags contradict the cluster's role.
    pub(crate) fn check_owns(&self, owner: Owner) -> Result<(), Error> {
        let Some(secondary) = &self.secondary else { return Ok(()) };
        match owner {
            Owner::Local | Owner::LocalIfNumbered => Ok(()),
            Owner::OfToken(accessor) if self.has_local_token(accessor) => Ok(()),
            _ => Err(Reason::NotApplied.because(format!(
                "only the primary region, {:?}, makes this write",
                secondary.primary_region()
            ))),
        }
    }

    /// In a secondary, fails with what the primary must do before `request` can be answered here.
    ///
    /// That claim insists on a number that is known here, so that a primary which has lost the name
    /// gives it no second number.
    pub(crate) fn check_has_number(
        &self,
        request: &EnsureIdentityRequest,
    ) -> Result<(), Rejection> {
        if self.secondary.is_none() {
            return Ok(());
        }
        let Some(known) = self.identities.get(&request.name) else {
            return Err(Rejection::NeedsNumber(request.clone()));
        };
        if !known.retired || crate::identity::check_agrees(known, request).is_err() {
            return Ok(());
        }
        Err(Rejection::NeedsNumber(EnsureIdentityRequest {
            pool: known.pool.clone(),
            uid: Some(known.uid),
            ..request.clone()
        }))
    }

    /// Fails while the primary might answer `claim` with a number that is in use here.
    pub fn check_may_claim(&self, claim: &EnsureIdentityRequest) -> Result<(), Error> {
        if claim.uid.is_some() || !self.secondary().is_some_and(|own| own.may_know_free_numbers()) {
            return Ok(());
        }
        Err(Reason::NotApplied.because(
            "this region may have numbers that its primary lacks, \
                 so it asks for no new one; see `muster status`",
        ))
    }

    /// Fails if a namespace that the primary has deleted stays here.
    pub fn check_namespace_left(&self, name: &str) -> Result<(), Error> {
        let differs = |own: &super::Secondary| {
            own.differences.contains_key(&(crate::log::SharedKind::Namespace, name.into()))
        };
        if !self.secondary().is_some_and(differs) {
            return Ok(());
        }
        Err(Reason::Conflict.because(format!(
            "the primary region has deleted namespace {name:?}, which \
                 stays here until its instances are gone"
        )))
    }

    /// Fails if this region could not take an identity that the primary has answered with.
    pub fn check_mirrors(&self, theirs: &Identity) -> Result<(), Error> {
        let Some(ours) = self.identities.conflicting_with(theirs) else { return Ok(()) };
        Err(Reason::Conflict.because(format!(
            "the primary region gives {:?} the number {}, while {:?} has {} here; see `muster status`",
            theirs.name, theirs.uid, ours.name, ours.uid
        )))
    }
}
