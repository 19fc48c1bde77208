//! The writes that change modules, their assignments and the answers about folders.

use muster_proto::check::check_initializer_list;
use muster_proto::module::{Manifest, Settings, path, to_text};

use crate::admission::Key;
use crate::operation::prelude::*;
use crate::{Subject, Verb};

fn may_assign(rights: &Rights, module: &str) -> bool {
    rights.may(Verb::Write, Subject::Module(module)) && rights.may(Verb::Write, Subject::Nodes)
}

impl Operation for PutModuleRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::LocalIfNumbered,
            audit: Audit::Subject(&self.name),
            cost: Cost::ByState,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        let may_write = rights.may(Verb::Write, Subject::Module(&self.name));
        rights.require(may_write && state.may_admit_module(self, rights))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("Name", &self.name);
        Manifest::read(&self.manifest, &self.name, problems);
        check_initializer_list("initializers", self.initializers.as_ref(), problems);
    }

    fn generate(&mut self, generator: &Generator) -> Generated {
        // The log holds the manifest in one spelling, so that no replay depends on the strict reader.
        if !generator.origin.is_denied {
            let manifest = Manifest::read(&self.manifest, &self.name, &mut Problems::default());
            self.manifest = to_text(&manifest);
        }
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        state.put_module(self, &context, step)
    }
}

impl Operation for DeleteModuleRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Subject(&self.name),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        let may_delete = rights.may(Verb::Delete, Subject::Module(&self.name));
        rights.require(may_delete && state.may_alter(&Key::module(&self.name), rights))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("Name", &self.name);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.delete_module(&self.name, step)?;
        Ok(step.written())
    }
}

impl Operation for AssignModuleRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Subject(&self.module),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(may_assign(rights, &self.module))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("NodeID", &self.node_id);
        problems.required("Module", &self.module);
        Settings::read(self.settings(), problems);
    }

    fn generate(&mut self, generator: &Generator) -> Generated {
        if !generator.origin.is_denied
            && let Some(settings) = &mut self.settings
        {
            *settings = to_text(&Settings::read(settings, &mut Problems::default()));
        }
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        Ok(state.assign_module(self, step)?)
    }
}

impl Operation for UnassignModuleRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Subject(&self.module),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(may_assign(rights, &self.module))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("NodeID", &self.node_id);
        problems.required("Module", &self.module);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.hosts.unassign(self, step)?;
        Ok(step.written())
    }
}

impl Operation for AnswerFolderRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Subject(&self.path),
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Write, Subject::Operator))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        problems.required("NodeID", &self.node_id);
        if let Err(cause) = path::check(&self.path) {
            problems.invalid("Path", cause);
        }
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, _: Context, step: &mut Step) -> Applied<Self> {
        state.answer_folder(self, step)?;
        Ok(step.written())
    }
}
