//! Who is to have which rights in which shared folders.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use muster_proto::Quoted;
use muster_proto::module::path::is_within;
use muster_proto::module::{Declaration, Item, Mode, Through, User};

use super::acl::{ACCESS, Acl, EXECUTE};
use super::bounds::is_allowed;
use super::findings::Findings;
use super::grants::Grants;
use super::inputs::Inputs;
use super::ledger::{Ledger, around};
use super::tree::{self, Entry};

#[derive(Default, PartialEq)]
pub(super) struct Plan {
    /// The taken ones that exist and have users.
    pub(super) folders: BTreeMap<String, Grants>,
    pub(super) declined: BTreeSet<String>,
}

impl Plan {
    /// A module that is `refused` keeps the users that have entries already, and gets no others.
    pub(super) fn new(
        declaration: &Declaration,
        inputs: &Inputs,
        refused: &BTreeSet<String>,
        ledger: &Ledger,
        findings: &mut Findings,
    ) -> Self {
        let mut folders = BTreeMap::<String, Grants>::new();
        for resource in &declaration.resources {
            let Item::Access(folder) = &resource.item else { continue };
            let is_kept =
                folder.taken == Some(true) && is_allowed(&folder.path, &inputs.config.roots);
            let is_in_scope = |uid| {
                !refused.contains(&resource.module)
                    || ledger.folders.get(&folder.path).is_some_and(|own| own.users.contains(&uid))
            };
            for user in folder
                .users
                .iter()
                .flatten()
                .filter(|user| is_kept && user.uid > 0 && is_in_scope(user.uid))
            {
                folders.entry(folder.path.clone()).or_default().allow(user.uid, user.r#use);
                warn_if_shut_out(user, &folder.path, findings);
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
            let owner =
                findings.check(format_args!("keep the folder {}", Quoted(&path)), owner())?;
            Some((path, grants.for_owner(owner)))
        };
        let declined = inputs.declaration.declined_folders.iter().cloned().collect();
        Self { folders: folders.into_iter().filter_map(with_owner).collect(), declined }
    }

    pub(super) fn within(&self, top: &str) -> Self {
        let folders = self.folders.iter().filter(|(path, _)| is_within(path, top));
        let folders: BTreeMap<_, _> =
            folders.map(|(path, grants)| (path.clone(), grants.clone())).collect();
        let declined =
            self.declined.iter().filter(|path| folders.keys().any(|outer| is_within(path, outer)));
        Self { declined: declined.cloned().collect(), folders }
    }

    pub(super) fn at(&self, entry: &Entry) -> Grants {
        let mut all = Grants::default();
        for grants in around(entry, &self.declined).filter_map(|folder| self.folders.get(folder)) {
            all.add(grants);
        }
        all
    }

    /// As a change to the host, in which `kept` are the outermost folders that have entries.
    pub(super) fn describe(&self, kept: &[String]) -> String {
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
        let released = kept.iter().filter(|path| !self.folders.contains_key(*path));
        released
            .map(|path| format!("remove muster's entries from {}", Quoted(path)))
            .chain(self.folders.iter().map(of_folder))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

/// A container reaches a folder through its mount, but a tool must pass through every parent.
fn warn_if_shut_out(user: &User, folder: &str, findings: &mut Findings) {
    let is_shut = |parent: &&Path| {
        let look = || {
            let parent = File::open(parent)?;
            let facts = parent.metadata()?;
            let named =
                Acl::read(&parent, ACCESS).ok().flatten().and_then(|acl| acl.rights_of(user.uid));
            io::Result::Ok(
                facts.uid() != user.uid && named.unwrap_or(facts.mode() as u8) & EXECUTE == 0,
            )
        };
        look().unwrap_or(false)
    };
    if user.from == Through::ToolRunner
        && let Some(parent) = Path::new(folder).ancestors().skip(1).find(is_shut)
    {
        let name = Quoted(&user.identity);
        let folder = Quoted(folder);
        findings.warn(format_args!(
            "{name} cannot reach {folder}, unless one of its groups may enter {parent:?}"
        ));
    }
}
