//! The writes that change modules, their assignments and the answers about folders.

use std::borrow::Cow;

use muster_proto::check::{Check, check_initializer_list};
use muster_proto::module::{Manifest, Settings, path, to_text};
use muster_proto::versions::{Feature, VERSION_0_2};
use muster_proto::{Quoted, namespace_or_default};

use crate::admission::Key;
use crate::log::write::Request;
use crate::operation::prelude::*;
use crate::{Subject, Verb};

fn may_assign(rights: &Rights, module: &str) -> bool {
    rights.may(Verb::Write, Subject::Module(module)) && rights.may(Verb::Write, Subject::Nodes)
}

/// A node registers a module's services with its own rights, so the author must have them too.
///
/// A manifest that serde cannot read yet is judged when it is applied, in its logged spelling.
fn may_register_services(rights: &Rights, manifest: &str) -> bool {
    let may_register_all = |manifest: Manifest| {
        manifest.containers().flat_map(|own| &own.extras.services).all(|service| {
            let namespace = namespace_or_default(&service.namespace);
            rights.may(Verb::Write, Subject::Service(namespace, &service.name))
        })
    };
    rights.manages() || serde_json::from_str(manifest).map_or(true, may_register_all)
}

/// A server of release 0.1.0 would drop the newer keys of a manifest or of settings.
pub(crate) fn requirement_of_document(request: &Request) -> Option<&'static Feature> {
    static NEW_KEY: Feature =
        Feature { version: VERSION_0_2, name: Cow::Borrowed("a key or an option of its document") };
    let problems = &mut Problems::default();
    let is_new = match request {
        Request::PutModule(put) => {
            Manifest::read(&put.manifest, &put.name, problems).needs_compose_contract()
        }
        Request::AssignModule(assign) => {
            Settings::read(assign.settings(), problems).needs_version_0_2()
        }
        _ => false,
    };
    is_new.then_some(&NEW_KEY)
}

impl Operation for PutModuleRequest {
    const SINCE: Version = FIRST_VERSION;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::LocalIfNumbered,
            audit: if self.dry_run { Audit::Skip } else { Audit::Subject(&self.name) },
            cost: Cost::ByState,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        let may_write = rights.may(Verb::Write, Subject::Module(&self.name));
        rights.require(may_write && state.may_admit_module(self, rights))?;
        rights.require(may_register_services(rights, &self.manifest))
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
            // The module is compared with each of the node's others.
            cost: Cost::ByState,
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

impl Operation for RestartModuleRequest {
    const SINCE: Version = VERSION_0_2;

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
        state.restart_module(self, step)?;
        Ok(step.written())
    }
}

impl Operation for ReportModulesRequest {
    const SINCE: Version = VERSION_0_2;

    fn properties(&self) -> Properties<'_> {
        Properties {
            owner: Owner::Local,
            audit: Audit::Skip,
            cost: Cost::ByRequest,
            renews: Renews::Nothing,
        }
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.manages() || rights.is_node(&self.node_id))
    }

    fn check(&self, _: &State, problems: &mut Problems) {
        Check::check(self, problems);
    }

    fn generate(&mut self, _: &Generator) -> Generated {
        Generated::NOTHING
    }

    fn apply(self, state: &mut State, context: Context, step: &mut Step) -> Applied<Self> {
        state.nodes.find(&self.node_id)?;
        if !context.caller.is_node(&self.node_id) {
            let message = format!("a report of node {} needs its secret", Quoted(&self.node_id));
            return Err(Reason::Denied.because(message).into());
        }
        state.report_modules(self, step);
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
