//! Shared folders that the operator has let muster keep.
//!
//! Folders that lie in one another are kept in one walk, from the outermost.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use muster_proto::Quoted;
use muster_proto::module::path::is_within;
use muster_proto::module::{Declaration, Item, Mode, Through, User};

use super::acl::{ACCESS, Acl, EXECUTE};
use super::bounds::is_allowed;
use super::grants::{Adjustment, Grants, Inherited, survey};
use super::ledger::Ledger;
use super::outcome::Outcome;
use super::tree::{self, Entry};

/// Default entries miss a file that is moved in, or made with a narrow mode.
const WALK_INTERVAL: Duration = Duration::from_secs(3600);

/// By folder.
type Plan = BTreeMap<String, Grants>;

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
        roots: &[String],
        outcome: &mut Outcome,
    ) {
        let Some(mut ledger) =
            outcome.check("read which entries are muster's", Ledger::read(&self.data_dir))
        else {
            return;
        };
        let plan = plan(declaration, outcome);
        let (known, barred): (BTreeSet<_>, _) = plan
            .keys()
            .chain(ledger.folders.keys())
            .cloned()
            .partition(|path| is_allowed(path, roots));
        for path in barred {
            outcome.warn(format_args!(
                "muster's entries stay in {}, which is outside modules.roots now",
                Quoted(&path)
            ));
        }
        let mut walked = std::mem::take(&mut self.walked);
        for top in known
            .iter()
            .filter(|path| !known.iter().any(|outer| outer != *path && is_within(path, outer)))
        {
            let part = plan.iter().filter(|(path, _)| is_within(path, top));
            let part: Plan = part.map(|(path, grants)| (path.clone(), grants.clone())).collect();
            if let Some(walked) =
                self.keep_tree(top, part, walked.remove(top), &mut ledger, outcome)
            {
                if let count @ 1.. = walked.left_alone {
                    outcome.warn(format_args!(
                        "{count} files in {} are left alone, as they have hard links outside",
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
        outcome: &mut Outcome,
    ) -> Option<Walked> {
        let look = || {
            // It may be on a disk that is not mounted, so the ledger keeps it.
            let Some(folder) = tree::find(top)?.directory()? else { return Ok(None) };
            let entry = Entry { file: &folder, facts: &folder.metadata()?, path: Path::new(top) };
            let is_off = adjustment(&entry, &plan, ledger, &Inherited::new())?.is_needed();
            Ok(Some((folder, is_off)))
        };
        let (folder, is_off) =
            outcome.check(format_args!("keep the folder {}", Quoted(top)), look())??;
        let is_fresh =
            |last: &Walked| !is_off && last.plan == plan && last.at.elapsed() < WALK_INTERVAL;
        if let Some(last) = last.filter(is_fresh) {
            return Some(last);
        }
        let (what, is_change) =
            (describe(top, &plan), is_off || settled(ledger, top, &plan) != *ledger);
        let mut left_alone = None;
        let mut walk =
            || self.walk(&folder, top, &plan, ledger).map(|count| left_alone = Some(count));
        if is_change {
            outcome.change(what, walk);
        } else if outcome.applies {
            outcome.check(what, walk());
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
        plan.iter().for_each(|(path, grants)| {
            widened.folders.entry(path.clone()).or_default().add(&grants.holders())
        });
        if widened != *ledger {
            tree::walk(folder, top, &Inherited::new(), |entry, outer| {
                let (wanted, own) = (wanted_at(plan, entry.path).holders(), ledger.at(entry.path));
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

/// The taken folders that exist and have users.
fn plan(declaration: &Declaration, outcome: &mut Outcome) -> Plan {
    let mut plan = Plan::new();
    for resource in &declaration.resources {
        let Item::Access(folder) = &resource.item else { continue };
        for user in
            folder.users.iter().flatten().filter(|user| folder.taken == Some(true) && user.uid > 0)
        {
            plan.entry(folder.path.clone()).or_default().allow(user.uid, user.r#use);
            warn_if_shut_out(user, &folder.path, outcome);
        }
    }
    let with_owner = |(path, grants): (String, Grants)| {
        let owner = || {
            Ok(tree::find(&path)?
                .directory()?
                .ok_or_else(|| io::Error::other("it does not exist"))?
                .metadata()?
                .uid())
        };
        let owner = outcome.check(format_args!("keep the folder {}", Quoted(&path)), owner())?;
        Some((path, grants.for_owner(owner)))
    };
    plan.into_iter().filter_map(with_owner).collect()
}

/// A container reaches a folder through its mount, but a tool must pass through every parent.
fn warn_if_shut_out(user: &User, folder: &str, outcome: &mut Outcome) {
    let is_shut = |parent: &&Path| {
        let look = || {
            let parent = File::open(parent)?;
            let (facts, named) = (
                parent.metadata()?,
                Acl::read(&parent, ACCESS).ok().flatten().and_then(|acl| acl.rights_of(user.uid)),
            );
            io::Result::Ok(
                facts.uid() != user.uid && named.unwrap_or(facts.mode() as u8) & EXECUTE == 0,
            )
        };
        look().unwrap_or(false)
    };
    if user.from == Through::ToolRunner
        && let Some(parent) = Path::new(folder).ancestors().skip(1).find(is_shut)
    {
        let (name, folder) = (Quoted(&user.identity), Quoted(folder));
        outcome.warn(format_args!(
            "{name} cannot reach {folder}, unless one of its groups may enter {parent:?}"
        ));
    }
}

fn wanted_at(plan: &Plan, path: &Path) -> Grants {
    let mut all = Grants::default();
    path.ancestors()
        .filter_map(|folder| plan.get(folder.to_str()?))
        .for_each(|grants| all.add(grants));
    all
}

fn adjustment(
    entry: &Entry,
    plan: &Plan,
    ledger: &Ledger,
    outer: &Inherited,
) -> io::Result<Adjustment> {
    Adjustment::of(
        entry,
        &wanted_at(plan, entry.path),
        &ledger.at(entry.path),
        &ledger.marked,
        outer,
    )
}

/// The ledger as it is once all below `top` follows `plan`.
fn settled(ledger: &Ledger, top: &str, plan: &Plan) -> Ledger {
    let mut settled = ledger.clone();
    settled.folders.retain(|path, _| !is_within(path, top));
    settled.folders.extend(plan.iter().map(|(path, grants)| (path.clone(), grants.holders())));
    settled
}

fn describe(top: &str, plan: &Plan) -> String {
    let of_folder = |(path, grants): (&String, &Grants)| {
        let of_user = |(uid, mode): (&u32, &Mode)| {
            format!("{uid} {}", if *mode == Mode::Read { "read" } else { "write" })
        };
        format!(
            "let {} {}",
            grants.users.iter().map(of_user).collect::<Vec<_>>().join(" and "),
            Quoted(path)
        )
    };
    let released =
        (!plan.contains_key(top)).then(|| format!("remove muster's entries from {}", Quoted(top)));
    released.into_iter().chain(plan.iter().map(of_folder)).collect::<Vec<_>>().join(", ")
}
