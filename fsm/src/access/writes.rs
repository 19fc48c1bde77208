//! The writes that change tokens, roles and policies.

use muster_proto::check::Check;
use muster_proto::limits::POLICY_BYTES;

use super::changes::not_found;
use super::compile;
use super::rights::disabled;
use crate::log::GeneratedFields;
use crate::operation::prelude::*;

fn require_management(rights: &Rights) -> Result<(), Error> {
    if !rights.is_checked() {
        return Err(disabled());
    }
    rights.require(rights.manages())
}

impl State {
    /// This is part of the access rule, so that a secret given for an accessor stays out of the log.
    fn check_token_exists(&self, accessor: &str) -> Result<(), Error> {
        if accessor.is_empty() || self.access.tokens.contains_key(accessor) {
            return Ok(());
        }
        Err(not_found("token"))
    }
}

impl Operation for BootstrapRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Primary,
            audit: Audit::Subject(""),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        if !rights.is_checked() {
            return Err(disabled());
        }
        let index = state.access.bootstrap_index;
        if index == 0 || index == rights.bootstrap_reset_index {
            return Ok(());
        }
        Err(Reason::Invalid.because(format!("ACL bootstrap already done (reset index: {index})")))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        Check::check(self, problems);
    }

    fn generate(&mut self, generator: &Generator) -> Generated {
        let (fields, secret) = generator.id_and_secret(&mut self.secret);
        Generated { fields: Some(fields), secret }
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.bootstrap(context.generated, context.unix_ms, step)?)
    }
}

impl Operation for PutTokenRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        let owner = match &*self.accessor_id {
            "" if self.global => Owner::Primary,
            "" => Owner::Local,
            accessor => Owner::OfToken(accessor),
        };
        Properties {
            owner,
            audit: Audit::SubjectWithId { name: &self.name, id: &self.accessor_id },
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        require_management(rights)?;
        state.check_token_exists(&self.accessor_id)
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        Check::check(self, problems);
    }

    fn generate(&mut self, generator: &Generator) -> Generated {
        let (fields, secret) = generator.id_and_secret(&mut self.secret);
        let is_new = self.accessor_id.is_empty();
        Generated { fields: Some(fields), secret: if is_new { secret } else { String::new() } }
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.put_token(self, context.generated, context.unix_ms, step)?)
    }
}

impl Operation for DeleteTokenRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::OfToken(&self.accessor_id),
            audit: Audit::Subject(&self.accessor_id),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        require_management(rights)?;
        state.check_token_exists(&self.accessor_id)
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("AccessorID", &self.accessor_id);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.access.delete_token(&self.accessor_id, step)?;
        Ok(step.written())
    }
}

impl Operation for PutPolicyRequest {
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
        require_management(rights)
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        Check::check(self, problems);
        if self.rules.len() <= POLICY_BYTES {
            for (line, cause) in compile(&self.rules).err().unwrap_or_default() {
                problems.invalid(format_args!("Rules, line {line}"), cause);
            }
        }
    }

    fn generate(&mut self, generator: &Generator) -> Generated {
        if generator.origin.is_denied || self.rules.len() > POLICY_BYTES {
            return Generated::NOTHING;
        }
        let rules = compile(&self.rules).unwrap_or_default();
        Generated::fields(GeneratedFields { rules, ..Default::default() })
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.access.put_policy(self, context.generated, step)?)
    }
}

impl Operation for DeletePolicyRequest {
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
        require_management(rights)
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("Name", &self.name);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.access.delete_policy(&self.name, step)?;
        Ok(step.written())
    }
}

impl Operation for PutRoleRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Primary,
            audit: Audit::SubjectWithId { name: &self.name, id: &self.id },
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        require_management(rights)
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        Check::check(self, problems);
    }

    fn generate(&mut self, generator: &Generator) -> Generated {
        Generated::fields(GeneratedFields { id: generator.uuid(), ..Default::default() })
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.access.put_role(self, context.generated, step)?)
    }
}

impl Operation for DeleteRoleRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Primary,
            audit: Audit::Subject(&self.id),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        require_management(rights)
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("ID", &self.id);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.access.delete_role(&self.id, step)?;
        Ok(step.written())
    }
}
