//! The writes that change identities and pools.

use muster_proto::check::Check;
use muster_proto::limits::AWAITED_NUMBERS;

use crate::log::AwaitNumbers;
use crate::operation::prelude::*;
use crate::{Subject, Verb};

impl Operation for EnsureIdentityRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        let audit = if self.force { Audit::Subject(&self.name) } else { Audit::Skip };
        Properties {
            owner: Owner::LocalIfNumbered,
            audit,
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        // Forcing may give out a number that a lost cluster had issued.
        let may_force = !self.force || rights.may(Verb::Write, Subject::Operator);
        rights.require(may_force && rights.may(Verb::Write, Subject::Identity(&self.name)))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        Check::check(self, problems);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.check_has_number(&self)?;
        Ok(state.identities.ensure(self, step)?)
    }
}

impl Operation for RetireIdentityRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Primary,
            audit: Audit::Subject(&self.name),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Write, Subject::Identity(&self.name)))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("Name", &self.name);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.check_identity_is_unused(&self.name)?;
        state.identities.retire(&self.name, step)?;
        Ok(step.written())
    }
}

impl Operation for ImportIdentitiesRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        let audit = if self.dry_run { Audit::Skip } else { Audit::Subject("") };
        Properties { owner: Owner::Primary, audit, cost: Cost::ByRequest, renews: Renews::Nothing }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Write, Subject::Operator))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        Check::check(self, problems);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.identities.import(self, step))
    }
}

impl Operation for PutPoolRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Primary,
            audit: Audit::Subject(&self.name),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Write, Subject::Operator))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        Check::check(self, problems);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.identities.put_pool(self, step)?)
    }
}

impl Operation for ResumePoolRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Primary,
            audit: Audit::Subject(&self.name),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Write, Subject::Operator))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("Name", &self.name);
        if self.next == 0 {
            problems.invalid("Next", "is required; `muster identity import --dry-run` proposes it");
        }
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.identities.resume_pool(&self, step)?)
    }
}

impl Operation for DeletePoolRequest {
    const SINCE: Version = VERSION_0_2;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Primary,
            audit: Audit::Subject(&self.name),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Write, Subject::Operator))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("Name", &self.name);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.identities.delete_pool(&self.name, step)?;
        Ok(step.written())
    }
}

impl Operation for AwaitNumbers {
    const SINCE: Version = VERSION_0_2;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Primary,
            audit: Audit::Skip,
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.manages())
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        if self.uids.len() > AWAITED_NUMBERS {
            problems.invalid("uids", format!("the limit is {AWAITED_NUMBERS}"));
        }
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.identities.await_numbers(&self.uids, step);
        Ok(step.written())
    }
}
