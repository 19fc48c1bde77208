//! Which region performs each write.

use muster_proto::Error;
use muster_proto::v1::{
    DeleteTokenRequest, EnsureIdentityRequest, Identity, PutTokenRequest, Reason,
};

use crate::State;
use crate::log::write::Request;
use crate::log::{Write, outcome};

#[derive(Debug, PartialEq)]
pub enum Owner<'a> {
    /// The one that is asked.
    Local,
    /// The same, but a secondary may answer that the primary must give a number first.
    LocalIfNumbered,
    Primary,
    /// The one that has this token as a local one, or else the primary.
    OfToken(&'a str),
}

impl Request {
    fn owner(&self) -> Owner<'_> {
        use Request::*;
        match self {
            RegisterInstances(_) | DeleteInstance(_) | RegisterNode(_) | Heartbeat(_)
            | DrainNode(_) | DeleteNode(_) | Restore(_) | DeleteModule(_) | AssignModule(_)
            | UnassignModule(_) | AnswerFolder(_) | PutInitializer(_) | DeleteInitializer(_)
            | Complete(_) | ExemptNode(_) => Owner::Local,
            EnsureIdentity(_) | PutModule(_) => Owner::LocalIfNumbered,
            PutNamespace(_) | DeleteNamespace(_) | RetireIdentity(_) | PutPool(_)
            | ResumePool(_) | ImportIdentities(_) | Bootstrap(_) | PutPolicy(_)
            | DeletePolicy(_) | PutRole(_) | DeleteRole(_) => Owner::Primary,
            PutToken(token) if token.accessor_id.is_empty() => {
                if token.global {
                    Owner::Primary
                } else {
                    Owner::Local
                }
            }
            PutToken(PutTokenRequest { accessor_id, .. })
            | DeleteToken(DeleteTokenRequest { accessor_id }) => Owner::OfToken(accessor_id),
        }
    }
}

impl Write {
    pub fn owner(&self) -> Owner<'_> {
        self.request.as_ref().map_or(Owner::Local, Request::owner)
    }
}

impl State {
    /// A secondary's servers send such writes on. This stops one whose flags say otherwise.
    pub(crate) fn check_owns(&self, request: &Request) -> Result<(), Error> {
        let Some(secondary) = &self.secondary else { return Ok(()) };
        match request.owner() {
            Owner::Local | Owner::LocalIfNumbered => Ok(()),
            Owner::OfToken(accessor) if self.has_local_token(accessor) => Ok(()),
            _ => Err(Reason::NotApplied.because(format!(
                "only the primary region, {:?}, makes this write",
                secondary.primary_region()
            ))),
        }
    }

    /// In a secondary, what the primary must do before `request` can be answered here.
    ///
    /// It insists on a number that is known here, so that a primary which has lost the name gives it
    /// no second one.
    pub(crate) fn needs_number(&self, request: &EnsureIdentityRequest) -> Option<outcome::Result> {
        self.secondary.as_ref()?;
        let needed = match self.identities.get(&request.name) {
            None => request.clone(),
            Some(known)
                if !known.retired || crate::identity::check_agrees(known, request).is_err() =>
            {
                return None;
            }
            Some(Identity { pool, uid, .. }) => {
                EnsureIdentityRequest { pool: pool.clone(), uid: Some(*uid), ..request.clone() }
            }
        };
        Some(outcome::Result::NeedsNumber(needed))
    }

    /// Fails while the primary might answer `claim` with a number that is in use here.
    pub fn check_may_claim(&self, claim: &EnsureIdentityRequest) -> Result<(), Error> {
        if claim.uid.is_some() || !self.secondary().is_some_and(|own| own.may_know_free_numbers()) {
            return Ok(());
        }
        Err(Reason::NotApplied.because("this region may have numbers that its primary lacks, so it asks for no new one; see `muster status`"))
    }

    /// Fails if a namespace that the primary has deleted stays here.
    pub fn check_namespace_left(&self, name: &str) -> Result<(), Error> {
        let differs = |own: &super::Secondary| {
            own.differences.contains_key(&(crate::log::SharedKind::Namespace, name.into()))
        };
        if !self.secondary().is_some_and(differs) {
            return Ok(());
        }
        Err(Reason::Conflict.because(format!("the primary region has deleted namespace {name:?}, which stays here until its instances are gone")))
    }

    /// Fails if this region could not take an identity that the primary has answered with.
    pub fn check_mirrors(&self, theirs: &Identity) -> Result<(), Error> {
        let Some(ours) = self.identities.rival_of(theirs) else { return Ok(()) };
        Err(Reason::Conflict.because(format!(
            "the primary region gives {:?} the number {}, while {:?} has {} here; see `muster status`",
            theirs.name, theirs.uid, ours.name, ours.uid
        )))
    }
}
