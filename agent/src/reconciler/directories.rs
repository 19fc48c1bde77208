//! The modules' own directories.
//!
//! A directory that the agent makes bears a mark, with its module and the uid that it was given. While
//! both still hold, that module's next owner gets it without a question. The mark is on the directory, so
//! it outlasts the agent's own files, and a disk that is mounted in its place does not have it.

use std::ffi::CStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use muster_proto::Quoted;
use muster_proto::module::path::is_within;
use muster_proto::module::{Declaration, Item, is_host_account};
use rustix::fs::{Dir, Mode};

use super::accounts::Database;
use super::acl::{attribute, set_attribute};
use super::answers::Answers;
use super::findings::Findings;
use super::inputs::Inputs;
use super::module::Module;
use super::tree::{self, Found};

const MARK: &str = "trusted.muster.made";

/// A uid and, unless the group is to stay, a gid.
type Owner = (u32, Option<u32>);

/// Returns whether all of the module's are as declared.
pub(super) fn keep(
    module: &Module,
    all: &Declaration,
    inputs: &Inputs,
    findings: &mut Findings,
) -> bool {
    let mut directories: Vec<_> =
        module.directories().map(|directory| (&*directory.path, &directory.owner)).collect();
    // Docker would make these for root.
    let is_missing = |path: &str| matches!(tree::find(path), Ok(Found::Nothing));
    for path in module.mounted() {
        let holder = module
            .directories()
            .filter(|directory| is_within(path, &directory.path))
            .max_by_key(|directory| directory.path.len());
        let Some(holder) = holder else { continue };
        let way = Path::new(path)
            .ancestors()
            .filter_map(Path::to_str)
            .take_while(|step| *step != holder.path);
        directories
            .extend(way.take_while(|step| is_missing(step)).map(|step| (step, &holder.owner)));
    }
    directories.sort();
    directories.dedup();
    let mut is_ready = true;
    for (path, owner) in directories {
        let keeps_owner = module.declared.run_as.is_some();
        let wanted = Wanted { module: module.name(), path, owner: owner.as_deref(), keeps_owner };
        is_ready &= keep_one(wanted, all, &inputs.answers, findings) == Some(true);
    }
    is_ready
}

struct Wanted<'a> {
    module: &'a str,
    path: &'a str,
    owner: Option<&'a str>,
    /// The owner is an account of the host, which gets only the directories that are made for it.
    keeps_owner: bool,
}

fn keep_one(
    Wanted { module, path, owner, keeps_owner }: Wanted,
    all: &Declaration,
    answers: &Answers,
    findings: &mut Findings,
) -> Option<bool> {
    let named = format!(
        "the directory {}{}",
        Quoted(path),
        owner.map(|owner| format!(" for {owner}")).unwrap_or_default()
    );
    let look = || {
        let found = tree::find(path)?.directory()?;
        let facts = found.as_ref().map(File::metadata).transpose()?;
        Ok((owner.map(numbers).transpose()?, found.zip(facts)))
    };
    let (owner, found) = findings.check(format_args!("keep {named}"), look())?;
    let is_as_declared = |(_, facts): &(File, Metadata)| {
        owner
            .is_none_or(|(uid, gid)| facts.uid() == uid && gid.is_none_or(|gid| gid == facts.gid()))
    };
    if !keeps_owner && found.as_ref().is_some_and(is_as_declared) {
        return Some(true);
    }
    // What is declined is mounted read-only. Waiting would leave a container writing there.
    if keeps_owner && found.is_some() && answers.declined_around(path).is_some() {
        return Some(true);
    }
    let is_taken = answers.is_taken(path);
    if let Some(folder) = answers.declined_around(path).or_else(|| untaken_around(path, all))
        && !is_taken
    {
        findings.wait(format_args!("{named} waits until the folder {} is taken", Quoted(folder)));
        return None;
    }
    Some(match (owner, found) {
        (owner, None) => findings.change(format_args!("make {named}"), || {
            let directory =
                tree::make(path, Mode::from_raw_mode(if owner.is_some() { 0o750 } else { 0o755 }))?;
            owner.map_or(Ok(()), |(uid, gid)| fchown(&directory, Some(uid), gid))?;
            mark(&directory, module)
        }),
        (Some(owner), Some((directory, facts))) if !keeps_owner => {
            // An empty directory of root's holds nobody's data. A crash right after making one leaves it so.
            let is_own = made_for(&directory) == Some((module.into(), facts.uid()))
                || (facts.uid() == 0 && is_empty(&directory));
            if !is_own && !is_taken {
                findings.ask(path, module);
                findings.wait(format_args!(
                    "module {module:?} waits for `muster folder take`: {named} belongs to {}:{}, \
                     and would change hands with all that it holds",
                    facts.uid(),
                    facts.gid()
                ));
                return None;
            }
            let mut left_alone = 0;
            let is_done = findings.change(format_args!("hand over {named}"), || {
                left_alone = hand_over(&directory, path, owner, all, answers)?;
                if is_own { mark(&directory, module) } else { Ok(()) }
            });
            if left_alone > 0 {
                findings.warn(format_args!(
                    "in {}, what lies too deep or has hard links outside keeps its owner (entries: {left_alone})",
                    Quoted(path)
                ));
            }
            is_done
        }
        _ => true,
    })
}

pub(super) fn mark(directory: &File, module: &str) -> io::Result<()> {
    let text = format!("{module} {}", directory.metadata()?.uid());
    // On a file system that has no such attributes, the operator is asked instead.
    let _ = set_attribute(directory, MARK, Some(text.as_bytes()));
    Ok(())
}

/// The module and the uid in the directory's mark.
pub(super) fn made_for(directory: &File) -> Option<(String, u32)> {
    let text = String::from_utf8(attribute(directory, MARK).ok()??).ok()?;
    let (module, uid) = text.split_once(' ')?;
    Some((module.into(), uid.parse().ok()?))
}

pub(super) fn is_empty(directory: &File) -> bool {
    let is_dot = |name: &CStr| name == c"." || name == c"..";
    Dir::read_from(directory).is_ok_and(|mut entries| {
        entries.all(|entry| entry.is_ok_and(|entry| is_dot(entry.file_name())))
    })
}

/// A shared folder is the operator's, whatever another resource says of the same place.
fn untaken_around<'a>(path: &str, all: &'a Declaration) -> Option<&'a str> {
    all.resources.iter().find_map(|resource| match &resource.item {
        Item::Access(folder) if folder.taken != Some(true) && is_within(path, &folder.path) => {
            Some(&*folder.path)
        }
        _ => None,
    })
}

/// The directory itself comes last, so that a change which broke off is taken up again. What is
/// declared or declined inside it keeps its own owner.
pub(super) fn hand_over(
    directory: &File,
    path: &str,
    (uid, gid): Owner,
    all: &Declaration,
    answers: &Answers,
) -> io::Result<usize> {
    let declined: Vec<&Path> = answers.declined_below(path).map(Path::new).collect();
    let is_declared = |inner: &Path| {
        all.resources.iter().any(|resource| match &resource.item {
            Item::Directory(other) => inner == Path::new(&other.path),
            Item::Access(folder) => inner == Path::new(&folder.path),
            Item::Container(_) => false,
        })
    };
    let left_alone = tree::walk(directory, path, &false, |entry, &is_below| match is_below {
        true if entry.facts.is_dir() && is_declared(entry.path) => Ok(None),
        true if entry.paths().any(|own| declined.iter().any(|no| own.starts_with(no))) => Ok(None),
        true => fchown(entry.file, Some(uid), gid).map(|()| Some(true)),
        false => Ok(Some(true)),
    })?;
    fchown(directory, Some(uid), gid).map(|()| left_alone)
}

fn numbers(owner: &str) -> io::Result<Owner> {
    let number = |database: &str, name: &str| match name.parse::<u32>() {
        Ok(number) => Ok(number),
        Err(_) => Database::ask(database, is_host_account(name).then(|| name.to_owned()))?
            .get(name)
            .map(|(number, _)| number)
            .ok_or_else(|| {
                io::Error::other(format!("the host's {database} has no {}", Quoted(name)))
            }),
    };
    let (user, group) =
        owner.split_once(':').map_or((owner, None), |(user, group)| (user, Some(group)));
    Ok((number("passwd", user)?, group.map(|group| number("group", group)).transpose()?))
}
