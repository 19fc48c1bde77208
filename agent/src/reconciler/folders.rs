//! Shared folders that the operator has let muster keep.
//!
//! Folders that lie in one another are kept in one walk, from the outermost that is taken. The walk
//! then meets every name of a file that two of them share by a hard link.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use muster_proto::Quoted;
use muster_proto::module::Declaration;
use muster_proto::module::path::is_within;

use super::bounds::is_allowed;
use super::findings::Findings;
use super::grants::{Adjustment, Inherited, survey};
use super::inputs::Inputs;
use super::ledger::Ledger;
use super::plan::Plan;
use super::tree::{self, Entry, Found};

/// Default entries miss a file that is moved in, or made with a narrow mode.
const WALK_INTERVAL: Duration = Duration::from_secs(3600);

pub(super) struct Folders {
    data_dir: PathBuf,
    /// By outermost folder.
    walked: BTreeMap<String, Walked>,
}

struct Walked {
    plan: Plan,
    at: Instant,
    left_alone: usize,
}

/// The folders that one walk keeps.
struct Tree {
    top: String,
    /// The outermost folders in it that have or are to have entries. `top` itself may have none.
    kept: Vec<String>,
    /// Declined folders that lie beside those.
    avoided: Vec<String>,
}

impl Tree {
    fn all(known: &BTreeSet<String>, inputs: &Inputs) -> Vec<Self> {
        let is_inner =
            |path: &&String| known.iter().any(|own| own != *path && is_within(path, own));
        let outermost: Vec<&String> = known.iter().filter(|path| !is_inner(path)).collect();
        // A walk must not settle a folder whose disk is not mounted, or the ledger would forget it.
        let is_there = |path: &str| matches!(tree::find(path), Ok(Found::Directory(_)));
        let absent: Vec<_> = outermost.iter().filter(|path| !is_there(path)).collect();
        let can_start = |top: &&str| {
            is_allowed(top, &inputs.config.roots) && !absent.iter().any(|own| is_within(own, top))
        };
        let tops: BTreeSet<&str> = outermost
            .iter()
            .map(|path| {
                inputs.answers.taken_ancestors(path).filter(can_start).last().unwrap_or(path)
            })
            .collect();
        let tree = |top: &&str| {
            let kept = outermost.iter().filter(|path| is_within(path, top));
            let kept: Vec<String> = kept.map(ToString::to_string).collect();
            let is_beside =
                |path: &&str| !kept.iter().any(|own| is_within(path, own) || is_within(own, path));
            let avoided = inputs.answers.declined_below(top).filter(is_beside).map(Into::into);
            Self { top: top.to_string(), avoided: avoided.collect(), kept }
        };
        let is_covered = |top: &&&str| tops.iter().any(|own| own != *top && is_within(top, own));
        tops.iter().filter(|top| !is_covered(top)).map(tree).collect()
    }

    /// As [`tree::walk`], but `visit` is given only what has a name in a kept folder.
    fn walk(
        &self,
        top: &File,
        mut visit: impl FnMut(Entry, &Inherited) -> io::Result<Inherited>,
    ) -> io::Result<usize> {
        tree::walk(top, &self.top, &Inherited::new(), |entry, outer| {
            if self.avoided.iter().any(|path| entry.path == Path::new(path)) {
                return Ok(None);
            }
            let is_kept =
                entry.paths().any(|path| self.kept.iter().any(|own| path.starts_with(own)));
            if is_kept { visit(entry, outer).map(Some) } else { Ok(Some(Inherited::new())) }
        })
    }
}

impl Folders {
    pub(super) fn new(data_dir: PathBuf) -> Self {
        Self { data_dir, walked: BTreeMap::new() }
    }

    pub(super) fn keep(
        &mut self,
        declaration: &Declaration,
        inputs: &Inputs,
        refused: &BTreeSet<String>,
        findings: &mut Findings,
    ) {
        let Some(mut ledger) =
            findings.check("read which entries are muster's", Ledger::read(&self.data_dir))
        else {
            return;
        };
        let plan = Plan::new(declaration, inputs, refused, &ledger, findings);
        let roots = &inputs.config.roots;
        let (known, barred): (BTreeSet<_>, _) = plan
            .folders
            .keys()
            .chain(ledger.folders.keys())
            .cloned()
            .partition(|path| is_allowed(path, roots));
        for path in barred {
            findings.warn(format_args!(
                "muster's entries stay in {}, which is outside modules.roots now",
                Quoted(&path)
            ));
        }
        let mut walked = std::mem::take(&mut self.walked);
        for tree in Tree::all(&known, inputs) {
            let top = &tree.top;
            if let Some(walked) =
                self.keep_tree(&tree, plan.within(top), walked.remove(top), &mut ledger, findings)
            {
                if let count @ 1.. = walked.left_alone {
                    findings.warn(format_args!(
                        "in {}, what lies too deep or has hard links outside is left as it is (entries: {count})",
                        Quoted(top)
                    ));
                }
                self.walked.insert(top.clone(), walked);
            }
        }
    }

    fn keep_tree(
        &self,
        tree: &Tree,
        plan: Plan,
        last: Option<Walked>,
        ledger: &mut Ledger,
        findings: &mut Findings,
    ) -> Option<Walked> {
        let top = &*tree.top;
        let look = || {
            let Some(folder) = tree::find(top)?.directory()? else { return Ok(None) };
            let mut is_off = false;
            for path in &tree.kept {
                let Some(file) = &tree::find(path)?.directory()? else { return Ok(None) };
                let entry =
                    Entry { file, facts: &file.metadata()?, path: Path::new(path), aliases: &[] };
                is_off |= adjustment(&entry, &plan, ledger, &Inherited::new())?.is_needed();
            }
            Ok(Some((folder, is_off)))
        };
        let Some((folder, is_off)) =
            findings.check(format_args!("keep the folder {}", Quoted(top)), look())?
        else {
            // It may be on a disk that is not mounted, so the ledger keeps it.
            findings.warn(format_args!(
                "{} is gone, and muster's entries with it; if it returns, they are put right",
                Quoted(top)
            ));
            return None;
        };
        let is_fresh =
            |last: &Walked| !is_off && last.plan == plan && last.at.elapsed() < WALK_INTERVAL;
        if let Some(last) = last.filter(is_fresh) {
            return Some(last);
        }
        let what = plan.describe(&tree.kept);
        let is_change = is_off || settled(ledger, top, &plan) != *ledger;
        let mut left_alone = None;
        let mut walk =
            || self.walk(&folder, tree, &plan, ledger).map(|count| left_alone = Some(count));
        if is_change {
            findings.change(what, walk);
        } else if findings.applies {
            findings.check(what, walk());
        }
        Some(Walked { plan, at: Instant::now(), left_alone: left_alone? })
    }

    fn walk(
        &self,
        folder: &File,
        tree: &Tree,
        plan: &Plan,
        ledger: &mut Ledger,
    ) -> io::Result<usize> {
        let top = &*tree.top;
        let mut widened = ledger.clone();
        widened.declined.retain(|path| !is_within(path, top) || plan.declined.contains(path));
        for (path, grants) in plan.folders.iter() {
            widened.folders.entry(path.clone()).or_default().add(&grants.holders())
        }
        if widened != *ledger {
            tree.walk(folder, |entry, outer| {
                let wanted = plan.at(&entry).holders();
                let own = ledger.at(&entry);
                survey(
                    &entry,
                    wanted.all().filter(|&uid| !own.has(uid)),
                    outer,
                    &mut widened.marked,
                )
            })?;
            ledger.replace(widened, &self.data_dir)?;
        }
        let left_alone = tree.walk(folder, |entry, outer| {
            let adjustment = adjustment(&entry, plan, ledger, outer)?;
            adjustment.make(&entry).map(|()| adjustment.inherited)
        })?;
        ledger.replace(settled(ledger, top, plan), &self.data_dir).map(|()| left_alone)
    }
}

fn adjustment(
    entry: &Entry,
    plan: &Plan,
    ledger: &Ledger,
    outer: &Inherited,
) -> io::Result<Adjustment> {
    Adjustment::of(entry, &plan.at(entry), &ledger.at(entry), &ledger.marked, outer)
}

/// The ledger as it is once all below `top` follows `plan`.
fn settled(ledger: &Ledger, top: &str, plan: &Plan) -> Ledger {
    let mut settled = ledger.clone();
    settled.folders.retain(|path, _| !is_within(path, top));
    settled
        .folders
        .extend(plan.folders.iter().map(|(path, grants)| (path.clone(), grants.holders())));
    settled.declined.retain(|path| !is_within(path, top));
    settled.declined.extend(plan.declined.iter().cloned());
    settled
}
