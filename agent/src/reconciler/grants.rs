//! The entries that one file or directory of a shared folder is to have.
//!
//! An ACL does not say who made an entry. So before a user's first grant, each entry that the
//! operator had made for it is noted in a mark beside the ACL, and the end of the grant restores that.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;

use muster_proto::module::Mode;

use super::acl::{ACCESS, Acl, DEFAULT, EXECUTE, READ, WRITE, attribute, set_attribute};
use super::ledger::Holders;
use super::tree::Entry;

/// An heir that stands for a directory's having default entries at all. It is nobody's uid.
const DEFAULTS: u32 = u32::MAX;
const NO_ENTRY: u8 = 0xff;

#[derive(Default, Clone, PartialEq)]
pub(super) struct Grants {
    pub(super) users: BTreeMap<u32, Mode>,
    /// The folder's owner, who must be able to use what the users make.
    pub(super) heirs: BTreeSet<u32>,
}

impl Grants {
    pub(super) fn for_owner(self, uid: u32) -> Self {
        Self { heirs: [uid, DEFAULTS].into(), ..self }
    }

    /// The widest use counts.
    pub(super) fn allow(&mut self, uid: u32, mode: Mode) {
        let own = self.users.entry(uid).or_default();
        *own = mode.max(*own);
    }

    pub(super) fn add(&mut self, other: &Self) {
        for (&uid, &mode) in other.users.iter() {
            self.allow(uid, mode);
        }
        self.heirs.extend(&other.heirs);
    }

    pub(super) fn holders(&self) -> Holders {
        Holders { users: self.users.keys().copied().collect(), heirs: self.heirs.clone() }
    }
}

/// By uid, the default entries that the operator had made on a directory.
pub(super) type Inherited = BTreeMap<u32, u8>;

/// The access entry and the default entry that the operator had made.
type Former = [Option<u8>; 2];

fn mark_name(uid: u32) -> String {
    format!("trusted.muster.{uid}")
}

fn read(entry: &Entry) -> io::Result<(Acl, Option<Acl>)> {
    let access = Acl::read(entry.file, ACCESS)?.unwrap_or_else(|| Acl::of_mode(entry.facts.mode()));
    Ok((access, if entry.facts.is_dir() { Acl::read(entry.file, DEFAULT)? } else { None }))
}

/// Marks what `newcomers` have already, and adds those who have anything to `marked`.
pub(super) fn survey(
    entry: &Entry,
    newcomers: impl Iterator<Item = u32>,
    outer: &Inherited,
    marked: &mut BTreeSet<u32>,
) -> io::Result<Inherited> {
    let (access, default) = read(entry)?;
    let mut inherited = Inherited::new();
    for uid in newcomers {
        let by_default = default
            .as_ref()
            .and_then(|acl| if uid == DEFAULTS { Some(0) } else { acl.rights_of(uid) });
        let former: Former = [access.rights_of(uid), by_default];
        // A file without a mark counts as made since, with what its directory hands down.
        if former != [None; 2] || outer.contains_key(&uid) {
            set_attribute(
                entry.file,
                &mark_name(uid),
                Some(&former.map(|rights| rights.unwrap_or(NO_ENTRY))),
            )?;
            marked.insert(uid);
        } else if attribute(entry.file, &mark_name(uid)).is_ok_and(|old| old.is_some()) {
            set_attribute(entry.file, &mark_name(uid), None)?;
        }
        inherited.extend(by_default.map(|rights| (uid, rights)));
    }
    Ok(inherited)
}

/// The attributes of one entry that are not as wanted.
pub(super) struct Adjustment {
    attributes: Vec<(&'static str, Option<Acl>)>,
    pub(super) inherited: Inherited,
}

impl Adjustment {
    /// `own` are those whose entries here are the agent's.
    pub(super) fn of(
        entry: &Entry,
        wanted: &Grants,
        own: &Holders,
        marked: &BTreeSet<u32>,
        outer: &Inherited,
    ) -> io::Result<Self> {
        let (old_access, old_default) = read(entry)?;
        let mut access = old_access.clone();
        let mut default = old_default.clone();
        let mut inherited = Inherited::new();
        let is_dir = entry.facts.is_dir();
        let is_program = entry.facts.mode() & 0o100 != 0;
        let mut everyone = wanted.holders();
        everyone.add(own);
        // In order of number, so `DEFAULTS` comes when all others are done.
        for uid in everyone.all() {
            let mark = marked
                .contains(&uid)
                .then(|| attribute(entry.file, &mark_name(uid)))
                .transpose()?
                .flatten();
            let [former, former_default]: Former = match mark.as_deref() {
                Some(&[access, default]) => [access, default]
                    .map(|rights| Some(rights).filter(|&rights| rights != NO_ENTRY)),
                _ => [outer.get(&uid).copied(); 2],
            };
            inherited.extend(former_default.map(|rights| (uid, rights)));
            let widest = wanted
                .users
                .get(&uid)
                .map(|mode| READ | EXECUTE | if *mode == Mode::ReadWrite { WRITE } else { 0 });
            // The folder's owner has a way into what the users have made, and keeps it afterwards.
            let is_bequest = own.heirs.contains(&uid)
                && own.users.contains(&entry.facts.uid())
                && entry.facts.uid() != uid;
            let bequest = (is_bequest && uid != DEFAULTS && wanted.heirs.contains(&uid))
                .then_some(READ | WRITE | EXECUTE);
            match bequest.or(widest) {
                Some(widest) => {
                    let needed = if is_dir || is_program { widest } else { widest & !EXECUTE };
                    access.grant(uid, needed, widest | former.unwrap_or(0));
                }
                None if own.users.contains(&uid) && !is_bequest => access.revoke(uid, former),
                None => {}
            }
            let handed_down =
                if wanted.heirs.contains(&uid) { Some(READ | WRITE | EXECUTE) } else { widest };
            match (uid, handed_down.filter(|_| is_dir)) {
                (DEFAULTS, Some(_)) => {}
                (DEFAULTS, None) => {
                    drop(default.take_if(|acl| former_default.is_none() && !acl.names_anyone()))
                }
                (_, Some(rights)) => default.get_or_insert_with(|| old_access.as_defaults()).grant(
                    uid,
                    rights,
                    rights | former_default.unwrap_or(0),
                ),
                (_, None) => {
                    for acl in default.iter_mut() {
                        acl.revoke(uid, former_default);
                    }
                }
            }
        }
        let changed = [
            (access != old_access).then_some((ACCESS, Some(access))),
            (default != old_default).then_some((DEFAULT, default)),
        ];
        Ok(Self { attributes: changed.into_iter().flatten().collect(), inherited })
    }

    pub(super) fn is_needed(&self) -> bool {
        !self.attributes.is_empty()
    }

    /// Reads back what it wrote, since some file systems accept an ACL and keep another.
    pub(super) fn make(&self, entry: &Entry) -> io::Result<()> {
        for (name, acl) in &self.attributes {
            set_attribute(entry.file, name, acl.as_ref().map(Acl::to_bytes).as_deref())?;
            if acl.as_ref().is_some_and(Acl::names_anyone) && Acl::read(entry.file, name)? != *acl {
                return Err(io::Error::other("unsupported: its file system did not keep the ACL"));
            }
        }
        Ok(())
    }
}
