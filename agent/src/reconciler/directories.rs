//! The modules' own directories.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use muster_proto::Quoted;
use muster_proto::module::path::is_within;
use muster_proto::module::{Declaration, Declared, Item, OwnDirectory, Volume, is_host_account};
use rustix::fs::Mode;

use super::accounts::Database;
use super::findings::Findings;
use super::tree::{self, Found};

/// A uid and, unless the group is to stay, a gid.
type Owner = (u32, Option<u32>);

/// The host's paths that a module's containers mount.
pub(super) fn mounted(module: &[Declared]) -> impl Iterator<Item = &str> {
    let volumes = module.iter().flat_map(|resource| match &resource.item {
        Item::Container(container) => &container.volumes[..],
        _ => &[],
    });
    volumes.filter_map(|volume| Volume::parse(volume)?.host_path())
}

pub(super) fn of(module: &[Declared]) -> impl Iterator<Item = &OwnDirectory> {
    module.iter().filter_map(|resource| match &resource.item {
        Item::Directory(directory) => Some(directory),
        _ => None,
    })
}

/// Returns whether all of the module's are as declared.
pub(super) fn keep(module: &[Declared], all: &Declaration, findings: &mut Findings) -> bool {
    let mut directories: Vec<_> =
        of(module).map(|directory| (&*directory.path, &directory.owner)).collect();
    // Docker would make these for root.
    let is_missing = |path: &str| matches!(tree::find(path), Ok(Found::Nothing));
    for path in mounted(module) {
        let holder = of(module)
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
    directories
        .into_iter()
        .filter(|(path, owner)| keep_one(path, owner.as_deref(), all, findings) != Some(true))
        .count()
        == 0
}

fn keep_one(
    path: &str,
    owner: Option<&str>,
    all: &Declaration,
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
    if found.as_ref().is_some_and(is_as_declared) {
        return Some(true);
    }
    if let Some(folder) = untaken_around(path, all) {
        findings.warn(format_args!("{named} waits until the folder {} is taken", Quoted(folder)));
        return None;
    }
    Some(match (owner, found) {
        (owner, None) => findings.change(format_args!("make {named}"), || {
            let directory =
                tree::make(path, Mode::from_raw_mode(if owner.is_some() { 0o750 } else { 0o755 }))?;
            owner.map_or(Ok(()), |(uid, gid)| fchown(directory, Some(uid), gid))
        }),
        (Some(owner), Some((directory, _))) => {
            let mut left_alone = 0;
            let is_done = findings.change(format_args!("hand over {named}"), || {
                hand_over(&directory, path, owner, all).map(|count| left_alone = count)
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
/// declared inside it keeps its own owner.
fn hand_over(
    directory: &File,
    path: &str,
    (uid, gid): Owner,
    all: &Declaration,
) -> io::Result<usize> {
    let is_declared = |inner: &Path| {
        all.resources.iter().any(|resource| match &resource.item {
            Item::Directory(other) => inner == Path::new(&other.path),
            Item::Access(folder) => inner == Path::new(&folder.path),
            Item::Container(_) => false,
        })
    };
    let left_alone = tree::walk(directory, path, &false, |entry, &is_below| match is_below {
        true if entry.facts.is_dir() && is_declared(entry.path) => Ok(None),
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
