//! A Compose project for each module that has containers, and the commands that follow its changes.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use muster_platform::{Disk, System};
use muster_proto::Quoted;
use muster_proto::module::{Declaration, Item};
use tokio::process::Command;
use tokio::runtime::Handle;

use super::answers::Answers;
use super::compose_command::{Dialect, DialectProbe, Invocation};
use super::findings::Findings;
use super::inputs::Inputs;
use super::module::Module;
use super::volumes::Handover;
use super::{compose_file, foreign, sources, tool, volumes};
use crate::config::HostConfig;
use crate::data_dir;
use crate::docker::{self, Docker, Phase};
use crate::modules::Deployment;

const FILE: &str = "compose.yaml";
/// Stands from before the file changes until the command has succeeded, so that a crash skips no run.
const PENDING: &str = "pending";
/// Holds the [`Deployment`] for which the command has last succeeded.
const STARTED: &str = "started.json";
/// Images may have to be pulled.
const COMMAND_LIMIT: Duration = Duration::from_secs(15 * 60);

/// Holds a directory for each module. Its path has no link, as in the labels that Compose writes.
pub(crate) fn root_in(data_dir: &Path) -> PathBuf {
    data_dir.canonicalize().unwrap_or_else(|_| data_dir.into()).join("compose")
}

pub(super) struct Projects<'a> {
    root: PathBuf,
    config: &'a HostConfig,
    answers: &'a Answers,
    /// After one failure, a pass asks Docker no more, since each call may take its whole limit.
    docker_failure: OnceCell<String>,
}

impl<'a> Projects<'a> {
    pub(super) fn new(data_dir: &Path, inputs: &'a Inputs) -> Self {
        let Inputs { config, answers, .. } = inputs;
        Self { root: root_in(data_dir), config, answers, docker_failure: OnceCell::new() }
    }

    /// Writes the module's file, and has its containers started if they may differ from that.
    pub(super) fn keep(
        &self,
        module: &Module,
        probe: &mut DialectProbe,
        findings: &mut Findings,
    ) -> Option<()> {
        module.containers().next()?;
        let name = module.name();
        let dir = self.root.join(name);
        let is_startable = sources::check(module, self.config, self.answers, findings)?;
        let is_changed = self.write_file(module, probe, findings)?;
        is_startable.then_some(())?;

        let mut present = self.containers_of(name, findings);
        let last = self.started(name).unwrap_or_default();
        let mut created: Vec<_> =
            last.containers.iter().filter(|own| own.was_created).map(|own| &own.id).collect();
        let lacks_one = present
            .as_ref()
            .is_some_and(|all| created.iter().any(|id| all.iter().all(|own| own.id != **id)));
        let is_due = is_changed || lacks_one || dir.join(PENDING).exists();
        let Some(line) = &self.config.on_change else {
            findings.hold_up(name, "the agent has no modules.on_change to start it with");
            return None;
        };
        if is_due {
            self.start(module, line, findings)?;
            present = self.containers_of(name, findings);
            created.clear();
        }
        findings.applies.then_some(())?;
        let present = present.unwrap_or_default();
        Handover { module, answers: self.answers, earlier: None }.make(&present, findings);

        let mut deployment = module.deployment();
        deployment.authorities = sources::authorities(module);
        for member in &mut deployment.containers {
            member.was_created =
                created.contains(&&member.id) || present.iter().any(|own| own.id == member.id);
        }
        if deployment != last {
            let write =
                || data_dir::write(&System, &dir, STARTED, &serde_json::to_string(&deployment)?);
            findings.check(format_args!("write {:?}", dir.join(STARTED)), write())?;
        }
        Some(())
    }

    /// Returns whether the file has changed.
    fn write_file(
        &self,
        module: &Module,
        probe: &mut DialectProbe,
        findings: &mut Findings,
    ) -> Option<bool> {
        let name = module.name();
        let dir = self.root.join(name);
        let on_change = self.config.on_change.as_deref();
        let old = data_dir::read(&System, &dir.join(FILE)).ok().flatten();
        if let Some(line) = on_change.filter(|_| old.is_none()) {
            // A module that has no file can be unassigned without its command.
            findings
                .check(format_args!("start module {name:?}"), foreign::check(name, &dir, line))?;
        }
        let render = |dialect| compose_file::render(module, self.answers, dialect);
        let is_needed = findings.applies || old.is_some();
        let text = match is_needed.then(|| probe.ask(on_change)).flatten() {
            Some(dialect) => render(dialect),
            // A Compose that fails to answer once must not cause new containers.
            None => Some(render(Dialect::Current))
                .filter(|text| old.as_ref() == Some(text))
                .unwrap_or_else(|| render(Dialect::Version1)),
        };
        if old.as_ref() == Some(&text) {
            return Some(false);
        }
        let write = || {
            fs::create_dir_all(&dir)?;
            data_dir::write(&System, &dir, PENDING, "")?;
            data_dir::write(&System, &dir, FILE, &text)
        };
        findings.change(format_args!("write {:?}", dir.join(FILE)), write).then_some(true)
    }

    fn start(&self, module: &Module, line: &str, findings: &mut Findings) -> Option<()> {
        let name = module.name();
        let dir = self.root.join(name);
        let writers =
            Some(volumes::writers(module)).filter(|_| findings.applies).unwrap_or_default();
        let list = async |docker: Docker| docker.volume_names().await;
        let earlier = (!writers.is_empty()).then(|| self.ask_docker(list).ok()).flatten();
        let hand_over = |findings: &mut Findings| {
            if let Some(earlier) = &earlier {
                let present = self.containers_of(name, findings).unwrap_or_default();
                let handover = Handover { module, answers: self.answers, earlier: Some(earlier) };
                handover.make(&present, findings);
            }
        };
        if let Some(Invocation { with_flags, .. }) = earlier.as_ref().and(Invocation::in_line(line))
        {
            // Compose 1 would wait for the health of a container that it does not start, so each is made
            // by itself. `on_change` meets any failure again, and reports it.
            let create =
                |id| self.run(&format!("{with_flags} up --no-start --no-deps '{id}'"), name);
            let _ = writers.iter().try_for_each(create);
            hand_over(findings);
        }
        let start = || {
            data_dir::write(&System, &dir, PENDING, "")?;
            self.run(line, name).map_err(|error| {
                let cause = sources::without_secrets(error, module);
                io::Error::other(format!("{} failed: {cause}", Quoted(line)))
            })?;
            fs::remove_file(dir.join(PENDING))
        };
        let is_done = findings.change(format_args!("run on_change for module {name:?}"), start);
        hand_over(findings);
        is_done.then_some(())
    }

    /// Stops the module's containers, and has `on_change` run once it may start again.
    pub(super) fn stop(&self, name: &str, findings: &mut Findings) {
        let dir = self.root.join(name);
        if !dir.join(FILE).exists() {
            return;
        }
        let what = format!("stop module {name:?}");
        let is_active =
            |own: &docker::Container| !matches!(own.phase, Phase::Created | Phase::Exited { .. });
        let listed = match findings.applies {
            true => self.ask_docker(async |docker| docker.containers(Some(name)).await),
            false => Ok(Vec::new()),
        };
        let Some(mut active) = findings.check(&what, listed) else { return };
        active.retain(is_active);
        if active.is_empty() && dir.join(PENDING).exists() {
            return;
        }
        let stop_all = async |docker: Docker| {
            futures::future::try_join_all(active.iter().map(|own| docker.stop(own))).await.map(drop)
        };
        findings.change(&what, || {
            data_dir::write(&System, &dir, PENDING, "")?;
            self.ask_docker(stop_all)
        });
    }

    pub(super) fn started(&self, module: &str) -> Option<Deployment> {
        let text = data_dir::read(&System, &self.root.join(module).join(STARTED)).ok()??;
        serde_json::from_str(&text).ok()
    }

    /// `None` if Docker does not tell, which the module's status then says.
    fn containers_of(&self, module: &str, findings: &Findings) -> Option<Vec<docker::Container>> {
        let list = async |docker: Docker| docker.containers(Some(module)).await;
        findings.applies.then(|| self.ask_docker(list).ok()).flatten()
    }

    fn ask_docker<T>(&self, call: impl AsyncFnOnce(Docker) -> io::Result<T>) -> io::Result<T> {
        if let Some(cause) = self.docker_failure.get() {
            return Err(io::Error::other(cause.clone()));
        }
        let socket = self.config.docker_socket.as_deref();
        let answer =
            Handle::current().block_on(async { call(Docker::new(socket, &self.root)?).await });
        answer.inspect_err(|error| {
            self.docker_failure.get_or_init(|| error.to_string());
        })
    }

    /// The modules that have a Compose file here, and no container in `declaration`.
    pub(super) fn all_but(&self, declaration: &Declaration) -> Vec<String> {
        let is_wanted = |name: &String| {
            declaration
                .resources
                .iter()
                .any(|own| own.module == *name && matches!(own.item, Item::Container(_)))
        };
        let names = fs::read_dir(&self.root)
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        names.filter(|name| !is_wanted(name) && self.root.join(name).join(FILE).exists()).collect()
    }

    /// A file stays until its command has succeeded.
    pub(super) fn remove_all_but(&self, declaration: &Declaration, findings: &mut Findings) {
        for name in self.all_but(declaration) {
            let dir = self.root.join(&name);
            findings.change(format_args!("remove the Compose file of module {name:?}"), || {
                // If the module returns before this is through, it must be started again.
                data_dir::write(&System, &dir, PENDING, "")?;
                self.config.on_remove.as_ref().map_or(Ok(()), |line| self.run(line, &name))?;
                System.remove_file(&dir.join(STARTED))?;
                [FILE, PENDING].iter().try_for_each(|file| fs::remove_file(dir.join(file)))?;
                // What the operator has put beside the file stays.
                fs::remove_dir(&dir).or(Ok(()))
            });
        }
    }

    fn run(&self, line: &str, module: &str) -> io::Result<()> {
        let dir = self.root.join(module);
        foreign::check(module, &dir, line)?;
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(dir).env("MUSTER_MODULE", module);
        tool::run(&mut command, &[0], COMMAND_LIMIT).map(drop)
    }
}
