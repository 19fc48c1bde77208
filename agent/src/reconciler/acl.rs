//! POSIX ACLs, in the form in which Linux keeps them as extended attributes.
//!
//! libacl takes only paths for default entries, and so would follow links. It also recomputes the
//! mask, which widens everyone whom the old mask held back.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;

use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;

pub(super) const READ: u8 = 4;
pub(super) const WRITE: u8 = 2;
pub(super) const EXECUTE: u8 = 1;

pub(super) const ACCESS: &str = "system.posix_acl_access";
pub(super) const DEFAULT: &str = "system.posix_acl_default";
const VERSION: [u8; 4] = 2u32.to_le_bytes();
const ATTRIBUTE_BYTES: usize = 8 << 10;

const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHER: u16 = 0x20;
const NOBODY: u32 = u32::MAX;

/// Rights by tag and id, in the order that the kernel requires.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Acl(BTreeMap<(u16, u32), u8>);

/// `None` if the file has no such attribute.
pub(super) fn attribute(file: &File, name: &str) -> io::Result<Option<Vec<u8>>> {
    let mut value = [0; ATTRIBUTE_BYTES];
    match fgetxattr(file, name, &mut value) {
        Ok(length) => Ok(Some(value[..length].into())),
        Err(Errno::NODATA) => Ok(None),
        Err(errno) => Err(explained(errno)),
    }
}

/// `None` removes it.
pub(super) fn set_attribute(file: &File, name: &str, value: Option<&[u8]>) -> io::Result<()> {
    match value {
        Some(value) => fsetxattr(file, name, value, XattrFlags::empty()),
        None => fremovexattr(file, name),
    }
    .map_err(explained)
}

fn explained(errno: Errno) -> io::Error {
    match errno {
        Errno::OPNOTSUPP => io::Error::other("unsupported: its file system has no POSIX ACLs"),
        errno => errno.into(),
    }
}

impl Acl {
    pub(super) fn of_mode(mode: u32) -> Self {
        let entry = |(tag, shift): (u16, u32)| ((tag, NOBODY), (mode >> shift & 7) as u8);
        Self([(OWNER, 6), (OWNING_GROUP, 3), (OTHER, 0)].map(entry).into())
    }

    pub(super) fn read(file: &File, name: &str) -> io::Result<Option<Self>> {
        let Some(bytes) = attribute(file, name)? else { return Ok(None) };
        let entries = bytes
            .strip_prefix(&VERSION)
            .ok_or_else(|| io::Error::other("its ACL is of an unknown version"))?;
        let entry = |&[t0, t1, rights, _, a, b, c, d]: &[u8; 8]| {
            ((u16::from_le_bytes([t0, t1]), u32::from_le_bytes([a, b, c, d])), rights)
        };
        Ok(Some(Self(entries.as_chunks().0.iter().map(entry).collect())))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let entries = self.0.iter().flat_map(|(&(tag, id), &rights)| {
            [&tag.to_le_bytes()[..], &[rights, 0], &id.to_le_bytes()].concat()
        });
        VERSION.into_iter().chain(entries).collect()
    }

    fn unnamed(&self, tag: u16) -> u8 {
        self.0.get(&(tag, NOBODY)).copied().unwrap_or(0)
    }

    fn mask(&self) -> u8 {
        self.0.get(&(MASK, NOBODY)).copied().unwrap_or(self.unnamed(OWNING_GROUP))
    }

    fn masked(&mut self) -> impl Iterator<Item = &mut u8> {
        self.0
            .iter_mut()
            .filter(|((tag, _), _)| matches!(*tag, USER | OWNING_GROUP | GROUP))
            .map(|(_, rights)| rights)
    }

    /// What the user's own entry gives in effect; `None` if there is none.
    pub(super) fn rights_of(&self, uid: u32) -> Option<u8> {
        self.0.get(&(USER, uid)).map(|rights| rights & self.mask())
    }

    pub(super) fn names_anyone(&self) -> bool {
        self.0.keys().any(|(tag, _)| matches!(*tag, USER | GROUP))
    }

    /// Default entries to start from. They override the umask, so they let no stranger write.
    pub(super) fn as_defaults(&self) -> Self {
        let rights = [
            (OWNER, self.unnamed(OWNER)),
            (OWNING_GROUP, self.unnamed(OWNING_GROUP) & self.mask()),
            (OTHER, self.unnamed(OTHER) & !WRITE),
        ];
        Self(rights.map(|(tag, rights)| ((tag, NOBODY), rights)).into())
    }

    /// Gives the user at least `needed` and at most `allowed`. Nobody else's rights change in
    /// effect: what the mask held back is taken out of their entries before it widens.
    pub(super) fn grant(&mut self, uid: u32, needed: u8, allowed: u8) {
        let mask = self.mask();
        for rights in self.masked() {
            *rights &= !(needed & !mask);
        }
        self.0.insert((MASK, NOBODY), mask | needed);
        let rights = self.0.entry((USER, uid)).or_default();
        *rights = *rights & allowed | needed;
    }

    /// Removes the user's entry, or returns it to what it was.
    pub(super) fn revoke(&mut self, uid: u32, former: Option<u8>) {
        let Some(rights) = self.0.remove(&(USER, uid)) else { return };
        self.0.extend(former.map(|former| ((USER, uid), former & rights)));
        let mask = self.mask() & self.masked().fold(0, |all, rights| all | *rights);
        self.0.remove(&(MASK, NOBODY));
        self.0.insert((if self.names_anyone() { MASK } else { OWNING_GROUP }, NOBODY), mask);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Everyone's but user 1's.
    fn in_effect(acl: &Acl) -> Vec<((u16, u32), u8)> {
        let others = acl.0.iter().filter(|(key, _)| **key != (USER, 1) && key.0 != MASK);
        others
            .map(|(&key, &rights)| {
                (key, if matches!(key.0, OWNER | OTHER) { rights } else { rights & acl.mask() })
            })
            .collect()
    }

    proptest! {
        #[test]
        fn a_grant_takes_effect_and_changes_nobody_else_and_nor_does_its_end(
            mode in 0..0o1000u32,
            named in prop::collection::btree_map((prop::sample::select(&[USER, GROUP][..]), 1..3u32), 0..8u8, 0..4),
            mask in 0..8u8,
            needed in 0..8u8,
        ) {
            let mut before = Acl::of_mode(mode);
            before.0.extend((!named.is_empty()).then_some(((MASK, NOBODY), mask)).into_iter().chain(named));
            let (mut acl, former) = (before.clone(), before.rights_of(1));
            let allowed = needed | former.unwrap_or(0);
            acl.grant(1, needed, allowed);
            prop_assert_eq!((acl.rights_of(1), in_effect(&acl)), (Some(allowed), in_effect(&before)));
            let granted = acl.clone();
            acl.grant(1, needed, allowed);
            prop_assert_eq!(&acl, &granted);
            acl.revoke(1, former);
            prop_assert_eq!((acl.rights_of(1), in_effect(&acl)), (former, in_effect(&before)));
            prop_assert!(before.names_anyone() || acl == before);
        }
    }
}
