//! Shared folders that the operator has let muster keep.
//!
//! Folders that lie in one another are kept in one walk, from the outermost.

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
use super::tree::{self, Entry};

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
        for top in known
            .iter()
            .filter(|path| !known.iter().any(|outer| outer != *path && is_within(path, outer)))
        {
            if let Some(walked) =
                self.keep_tree(top, plan.within(top), walked.remove(top), &mut ledger, findings)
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
        top: &str,
        plan: Plan,
        last: Option<Walked>,
        ledger: &mut Ledger,
        findings: &mut Findings,
    ) -> Option<Walked> {
        let look = || {
            let Some(folder) = tree::find(top)?.directory()? else { return Ok(None) };
            let entry = Entry {
                file: &folder,
                facts: &folder.metadata()?,
                path: Path::new(top),
                aliases: &[],
            };
            let is_off = adjustment(&entry, &plan, ledger, &Inherited::new())?.is_needed();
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
        let what = plan.describe(top);
        let is_change = is_off || settled(ledger, top, &plan) != *ledger;
        let mut left_alone = None;
        let mut walk =
            || self.walk(&folder, top, &plan, ledger).map(|count| left_alone = Some(count));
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
        top: &str,
        plan: &Plan,
        ledger: &mut Ledger,
    ) -> io::Result<usize> {
        let mut widened = ledger.clone();
        widened.declined.retain(|path| !is_within(path, top) || plan.declined.contains(path));
        for (path, grants) in plan.folders.iter() {
            widened.folders.entry(path.clone()).or_default().add(&grants.holders())
        }
        if widened != *ledger {
            tree::walk(folder, top, &Inherited::new(), |entry, outer| {
                let wanted = plan.at(&entry).holders();
                let own = ledger.at(&entry);
                survey(
                    &entry,
                    wanted.all().filter(|&uid| !own.has(uid)),
                    outer,
                    &mut widened.marked,
                )
                .map(Some)
            })?;
            ledger.replace(widened, &self.data_dir)?;
        }
        let left_alone = tree::walk(folder, top, &Inherited::new(), |entry, outer| {
            let adjustment = adjustment(&entry, plan, ledger, outer)?;
            adjustment.make(&entry).map(|()| Some(adjustment.inherited))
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
