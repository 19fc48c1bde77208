//! What one pass found, and the one gate that every change to the host goes through.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io;

use muster_client::HostReport;
use muster_proto::limits::{ASKED_FOLDERS, REPORT_LINES};
use muster_proto::{message, one_line};
use tokio::sync::watch;

use crate::modules::Outcome;

/// Three full lists and the asked folders must fit in a node.
const LINE_BYTES: usize = 400;

pub(super) struct Findings {
    pub(super) applies: bool,
    problems: BTreeSet<String>,
    warnings: BTreeSet<String>,
    /// The changes that were not made, for want of `--apply`.
    changes: Vec<String>,
    /// By path, the module that waits for the operator to take it.
    asked_folders: BTreeMap<String, String>,
    /// By module, the first thing that holds it up.
    obstacles: BTreeMap<String, String>,
    /// The module that is being worked on.
    module: Option<String>,
    /// Holds the outcome of the last pass, in which each change that begins is noted.
    progress: watch::Sender<Option<Outcome>>,
}

/// A file's name and a tool's output may hold anything.
fn line(text: impl Display) -> String {
    one_line(text, LINE_BYTES)
}

impl Findings {
    pub(super) fn new(applies: bool) -> Self {
        Self {
            applies,
            problems: BTreeSet::new(),
            warnings: BTreeSet::new(),
            changes: Vec::new(),
            asked_folders: BTreeMap::new(),
            obstacles: BTreeMap::new(),
            module: None,
            progress: watch::Sender::default(),
        }
    }

    pub(super) fn with_progress(self, progress: watch::Sender<Option<Outcome>>) -> Self {
        Self { progress, ..self }
    }

    /// A problem, a wait or a change that is not made during `work` holds up `module`.
    pub(super) fn about<T>(&mut self, module: &str, work: impl FnOnce(&mut Self) -> T) -> T {
        self.module = Some(module.into());
        let result = work(self);
        self.module = None;
        result
    }

    pub(super) fn hold_up(&mut self, module: &str, cause: impl Display) {
        self.obstacles.entry(module.into()).or_insert_with(|| line(cause));
    }

    fn hold_up_present_module(&mut self, cause: impl Display) {
        if let Some(module) = self.module.clone() {
            self.hold_up(&module, cause);
        }
    }

    pub(super) fn obstacle_of(&self, module: &str) -> Option<String> {
        self.obstacles.get(module).cloned()
    }

    pub(super) fn problem(&mut self, text: impl Display) {
        self.hold_up_present_module(&text);
        self.problems.insert(line(text));
    }

    /// The module needs something of the operator. That is no failure of the host.
    pub(super) fn wait(&mut self, text: impl Display) {
        self.hold_up_present_module(&text);
        self.warn(text);
    }

    pub(super) fn problem_with(&self, words: &str) -> Option<String> {
        self.problems.iter().find(|problem| problem.contains(words)).cloned()
    }

    pub(super) fn warn(&mut self, text: impl Display) {
        self.warnings.insert(line(text));
    }

    /// Has `muster folder list` show the path. One beyond the limit shows once others are answered.
    pub(super) fn ask(&mut self, path: &str, module: &str) {
        if self.asked_folders.len() < ASKED_FOLDERS {
            self.asked_folders.insert(path.into(), module.into());
        }
    }

    /// Makes a change, or only notes it. `what` completes "cannot …". False if it failed.
    pub(super) fn change(
        &mut self,
        what: impl Display,
        make: impl FnOnce() -> io::Result<()>,
    ) -> bool {
        if !self.applies {
            self.hold_up_present_module("the agent runs without --apply");
            self.changes.push(line(what));
            return true;
        }
        // A change may take minutes, in which an obstacle that is gone must not be reported.
        if let Some(name) = &self.module {
            self.progress.send_modify(|outcome| {
                let modules = outcome.iter_mut().flat_map(|own| &mut own.modules);
                for module in modules.filter(|own| own.declared.module == *name) {
                    module.work = Some(line(&what));
                }
            });
        }
        let made = self.check(&what, make());
        made.inspect(|()| tracing::info!("done: {}", line(&what))).is_some()
    }

    /// Notes a failure to do `what`.
    pub(super) fn check<T>(&mut self, what: impl Display, result: io::Result<T>) -> Option<T> {
        result.map_err(|error| self.problem(format_args!("cannot {what}: {error}"))).ok()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.problems.is_empty() && self.warnings.is_empty() && self.changes.is_empty()
    }

    pub(super) fn log_news(&self, last: &Self) {
        for line in self.problems.difference(&last.problems) {
            tracing::error!("{line}");
        }
        for line in self.warnings.difference(&last.warnings) {
            tracing::warn!("{line}");
        }
        let known: BTreeSet<_> = last.changes.iter().collect();
        let new = self.changes.iter().filter(|line| !known.contains(line));
        for line in new {
            tracing::info!("with --apply, would {line}");
        }
    }

    pub(super) fn report(&self, declaration_index: u64) -> HostReport {
        let problems = brief(&self.problems);
        let warnings = brief(&self.warnings);
        let changes = brief(&self.changes);
        let asked_folders = self.asked_folders.clone();
        message!(HostReport { declaration_index, problems, warnings, changes, asked_folders })
    }
}

fn brief<'a>(lines: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut lines: Vec<String> = lines.into_iter().cloned().collect();
    if lines.len() > REPORT_LINES {
        let unlisted = lines.split_off(REPORT_LINES - 1).len();
        lines.push(format!("and {unlisted} more, which the agent has logged"));
    }
    lines
}
