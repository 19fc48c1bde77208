//! Named volumes for containers that do not start as root.
//!
//! Docker fills a new volume from the image, and gives it the owner that the image has at that path. The
//! agent therefore has the container made, hands its volumes over, and only then has it started.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;

use muster_proto::Quoted;
use muster_proto::module::path::clean;
use muster_proto::module::{Account, Container, Declaration, RunsAs, Volume};

use super::answers::Answers;
use super::directories::{hand_over, is_empty, made_for, mark};
use super::findings::Findings;
use super::module::Module;
use super::tree;
use crate::docker::{self, LocalVolume};

/// The paths in `container` of the named volumes that it is to write as its account.
fn written_targets(container: &Container<RunsAs>) -> impl Iterator<Item = (String, Account)> {
    container.volumes.iter().filter_map(|text| {
        let Some(RunsAs::Run { uid, gid }) = container.identity else { return None };
        let volume = Volume::parse(text)?;
        let is_written = volume.host_path().is_none() && !volume.is_read_only();
        is_written.then(|| (clean(volume.target), Account { uid, gid }))
    })
}

/// The ids of the module's containers that have such a volume.
pub(super) fn writers<'a>(module: &Module<'a>) -> Vec<&'a str> {
    let writers = module.containers().filter(|own| written_targets(own).next().is_some());
    writers.map(|own| &*own.id).collect()
}

pub(super) struct Handover<'a> {
    pub(super) module: &'a Module<'a>,
    pub(super) answers: &'a Answers,
    /// The volumes that Docker had before Compose was run, if it has just been run.
    pub(super) earlier: Option<&'a BTreeSet<String>>,
}

impl Handover<'_> {
    pub(super) fn make(&self, present: &[docker::Container], findings: &mut Findings) {
        for container in self.module.containers() {
            let found = present.iter().filter(|own| own.id == container.id);
            for volume in found.flat_map(|own| &own.volumes) {
                let mut targets = written_targets(container);
                if let Some((_, account)) = targets.find(|(target, _)| *target == volume.target) {
                    self.make_one(volume, account, findings);
                }
            }
        }
    }

    fn make_one(
        &self,
        volume: &LocalVolume,
        account: Account,
        findings: &mut Findings,
    ) -> Option<()> {
        let module = self.module.name();
        let named = format!("the volume {} for {account}", Quoted(&volume.name));
        let look = || {
            let path = std::fs::canonicalize(&volume.path)?.display().to_string();
            let directory = tree::find(&path)?.directory()?.ok_or(io::ErrorKind::NotFound)?;
            io::Result::Ok((directory.metadata()?, directory, path))
        };
        // The daemon may be on another machine.
        let unseen = |error| findings.warn(format_args!("cannot look at {named}: {error}"));
        let (facts, directory, path) = look().map_err(unseen).ok()?;
        if facts.uid() == account.uid {
            return Some(());
        }
        let is_new =
            self.earlier.is_some_and(|all| !all.contains(&volume.name)) || is_empty(&directory);
        if !is_new && self.module.declared.run_as.is_some() {
            return Some(());
        }
        let is_own = is_new || made_for(&directory) == Some((module.into(), facts.uid()));
        if !is_own && !self.answers.is_taken(&path) {
            findings.ask(&path, module);
            findings.warn(format_args!(
                "module {module:?} cannot write until `muster folder take` names {}: {named} belongs \
                 to {}:{}, and would change hands with all that it holds",
                Quoted(&path),
                facts.uid(),
                facts.gid()
            ));
            return None;
        }
        let owner = (account.uid, Some(account.gid));
        let change = || {
            // A handover that breaks off is taken up again by the mark.
            mark(&directory, module)?;
            hand_over(&directory, &path, owner, &Declaration::default(), self.answers)?;
            mark(&directory, module)
        };
        findings.change(format_args!("hand over {named}"), change).then_some(())
    }
}
