//! Accounts, made with the host's own tools.
//!
//! Those tools substitute numbers and still succeed, so the host is asked before and after.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{fmt, io};

use muster_proto::Quoted;
use muster_proto::check::is_account_name;
use muster_proto::module::is_host_account;
use tokio::process::Command;

use super::findings::Findings;
use super::tool;

const TOOL_LIMIT: Duration = Duration::from_secs(60);
const KEYS_AT_ONCE: usize = 512;
/// The numbers that a pool may hold.
const SAFE_NUMBERS: std::ops::Range<u32> = 1000..1 << 31;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Account {
    /// Its uid and its gid.
    pub(super) number: u32,
    pub(super) name: String,
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the account {} as {}", Quoted(&self.name), self.number)
    }
}

/// Entries of `passwd` or of `group`.
#[derive(Default)]
pub(super) struct Database {
    /// The entry's own number, and its gid.
    by_name: BTreeMap<String, (u32, u32)>,
    /// Each entry under both of those.
    by_number: BTreeMap<u32, BTreeSet<String>>,
}

impl Database {
    /// The host's own file, and whatever else answers for one of `keys`, such as a directory service.
    pub(super) fn ask(name: &str, keys: impl IntoIterator<Item = String>) -> io::Result<Self> {
        let mut known = Self::default();
        known.add(&String::from_utf8_lossy(&std::fs::read(format!("/etc/{name}"))?), name);
        let is_known = |key: &String| match key.parse() {
            Ok(number) => known.by_number.contains_key(&number),
            Err(_) => known.by_name.contains_key(key),
        };
        let unknown: Vec<_> = keys.into_iter().filter(|key| !is_known(key)).collect();
        for keys in unknown.chunks(KEYS_AT_ONCE) {
            // 2 means that some were not found.
            known.add(
                &tool::run(Command::new("getent").arg(name).args(keys), &[0, 2], TOOL_LIMIT)?,
                name,
            );
        }
        Ok(known)
    }

    fn add(&mut self, lines: &str, database: &str) {
        for fields in lines.lines().map(|line| line.split(':').collect::<Vec<_>>()) {
            let number = |at: usize| fields.get(at)?.parse::<u32>().ok();
            let Some((own, gid)) = number(2).zip(number(if database == "passwd" { 3 } else { 2 }))
            else {
                continue;
            };
            self.by_name.entry(fields[0].into()).or_insert((own, gid));
            for number in [own, gid] {
                self.by_number.entry(number).or_default().insert(fields[0].into());
            }
        }
    }

    /// Its own number, and its gid.
    pub(super) fn get(&self, name: &str) -> Option<(u32, u32)> {
        self.by_name.get(name).copied()
    }

    /// Whether it has the account; an error if its name or number is in use otherwise.
    fn has(&self, Account { number, name }: &Account, kind: &str) -> Result<bool, String> {
        let own = self.get(name);
        // A person may have been put into the group of an account that exists.
        let conflicts = |other: &&String| {
            *other != name && (own.is_none() || self.get(other).is_some_and(|its| its.0 == *number))
        };
        match (own, self.by_number.get(number).into_iter().flatten().find(conflicts)) {
            (Some((own, gid)), _) if (own, gid) != (*number, *number) => {
                let numbers = if kind == "user" { format!("{own}:{gid}") } else { own.to_string() };
                Err(format!("the host's {kind} of that name is {numbers}"))
            }
            (_, Some(other)) => Err(format!("the host's {kind} {} has that number", Quoted(other))),
            (own, None) => Ok(own.is_some()),
        }
    }
}

struct Host {
    users: Database,
    groups: Database,
}

impl Host {
    fn ask<'a>(accounts: impl Iterator<Item = &'a Account> + Clone) -> io::Result<Self> {
        let keys = accounts
            .filter(|account| account.is_safe())
            .flat_map(|account| [account.name.clone(), account.number.to_string()]);
        Ok(Self {
            users: Database::ask("passwd", keys.clone())?,
            groups: Database::ask("group", keys)?,
        })
    }

    /// Whether it has the user, and whether the group.
    fn has(&self, account: &Account) -> io::Result<(bool, bool)> {
        let clash =
            |cause| io::Error::other(format!("{cause}, and muster changes no account that exists"));
        if !account.is_safe() {
            return Err(io::Error::other("no pool may hold it"));
        }
        Ok((
            self.users.has(account, "user").map_err(clash)?,
            self.groups.has(account, "group").map_err(clash)?,
        ))
    }
}

impl Account {
    fn is_safe(&self) -> bool {
        is_account_name(&self.name) && SAFE_NUMBERS.contains(&self.number)
    }

    /// As a system account, which takes no subordinate ids. `useradd` alone would choose another gid.
    fn make(&self, (has_user, has_group): (bool, bool)) -> io::Result<()> {
        let name = &*self.name;
        let number = &*self.number.to_string();
        let run = |program: &str, args: &[&str]| {
            tool::run(Command::new(program).arg("--system").args(args).arg(name), &[0], TOOL_LIMIT)
        };
        if !has_group {
            run("groupadd", &["-g", number])?;
        }
        if !has_user {
            let ceiling = &format!("SYS_UID_MAX={number}");
            run(
                "useradd",
                &[
                    "-K",
                    ceiling,
                    "-u",
                    number,
                    "-g",
                    number,
                    "-M",
                    "-l",
                    "-d",
                    "/nonexistent",
                    "-s",
                    "/usr/sbin/nologin",
                ],
            )?;
        }
        Ok(())
    }
}

/// Returns the numbers that do not belong to their accounts on this host, and will not. `None` if
/// the host does not tell.
pub(super) fn keep(wanted: &BTreeSet<Account>, findings: &mut Findings) -> Option<BTreeSet<u32>> {
    let mut lacking: BTreeSet<u32> = wanted.iter().map(|account| account.number).collect();
    if wanted.is_empty() {
        return Some(lacking);
    }
    let before = findings.check("read the host's accounts", Host::ask(wanted.iter()))?;
    let mut made = Vec::new();
    for account in wanted {
        let what = format!("make {account}");
        match findings.check(&what, before.has(account)) {
            Some((true, true)) => {
                lacking.remove(&account.number);
            }
            Some(parts) if findings.change(&what, || account.make(parts)) => made.push(account),
            _ => {}
        }
    }
    if findings.applies && !made.is_empty() {
        let after = findings.check("read the host's accounts", Host::ask(made.iter().copied()))?;
        let whole = |parts| {
            if parts == (true, true) { Ok(()) } else { Err(io::Error::other("it is missing")) }
        };
        made.retain(|account| {
            findings
                .check(format_args!("verify {account}"), after.has(account).and_then(whole))
                .is_some()
        });
    }
    for account in made.iter() {
        lacking.remove(&account.number);
    }
    Some(lacking)
}

/// The uids of those of `names` that the host has.
pub(super) fn of_tools(
    names: &BTreeSet<&String>,
    findings: &mut Findings,
) -> Option<BTreeMap<String, u32>> {
    let names: Vec<String> =
        names.iter().filter(|name| is_host_account(name)).map(ToString::to_string).collect();
    let users = if names.is_empty() {
        Ok(Database::default())
    } else {
        Database::ask("passwd", names.clone())
    };
    let users = findings.check("read the host's accounts", users)?;
    let with_uid = |name: String| {
        let found = users.get(&name);
        if found.is_none() {
            findings.warn(format_args!(
                "the host has no account {} to run tools, so that gets no rights",
                Quoted(&name)
            ));
        }
        found.map(|(uid, _)| (name, uid))
    };
    Some(names.into_iter().filter_map(with_uid).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_or_a_number_that_is_in_use_is_a_clash() {
        let mut users = Database::default();
        users.add("+::::::\n\nmesh-a:x:50000:50000:::\nmesh-b:x:999:999:::\nann:x:50002:100:::\nbob:x:1001:50003:::\ncy:x:1002:50000:::\n", "passwd");
        let has = |name: &str, number| users.has(&Account { name: name.into(), number }, "user");
        assert_eq!([has("mesh-a", 50000), has("mesh-e", 50004)], [Ok(true), Ok(false)]);
        assert_eq!(has("mesh-b", 50001).unwrap_err(), "the host's user of that name is 999:999");
        assert_eq!(has("mesh-c", 50002).unwrap_err(), "the host's user \"ann\" has that number");
        assert_eq!(has("mesh-d", 50003).unwrap_err(), "the host's user \"bob\" has that number");
    }
}
