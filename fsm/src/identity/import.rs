//! Adopting, in one step, the accounts that exist on hosts.

use muster_proto::Quoted;
use muster_proto::v1::{
    Account, EnsureIdentityRequest, ImportIdentitiesRequest, ImportIdentitiesResponse, Pool,
};

use super::{Identities, pool};
use crate::step::Step;

impl Identities {
    pub(crate) fn import(
        &mut self,
        request: ImportIdentitiesRequest,
        step: &mut Step,
    ) -> ImportIdentitiesResponse {
        let mut report = ImportIdentitiesResponse::default();
        let safe_next = |pool: &Pool| (pool.name.clone(), self.safe_next(pool, &request.accounts));
        report.safe_next = self.pools.values().map(safe_next).collect();
        report.fenced_pools = self.fenced_pools();

        // On a copy, so that the accounts are checked against one another too.
        let mut trial = self.clone();
        report.applied = step.tentatively(|step| {
            for account in &request.accounts {
                if let Err(cause) = trial.adopt(account, request.force, &mut report, step) {
                    report.conflicts.push(format!("{}: {cause}", describe(account)));
                }
            }
            report.conflicts.is_empty() && !request.dry_run
        });
        if report.applied {
            *self = trial;
        }
        report
    }

    fn adopt(
        &mut self,
        account: &Account,
        force: bool,
        report: &mut ImportIdentitiesResponse,
        step: &mut Step,
    ) -> Result<(), String> {
        let Some(pool) = self.pools.values().find(|pool| pool::holds(pool, account.uid)) else {
            report.ignored += 1;
            if self
                .pools
                .values()
                .any(|pool| !pool.prefix.is_empty() && account.name.starts_with(&pool.prefix))
            {
                report.strays.push(describe(account));
            }
            return Ok(());
        };
        let Some(name) = account.name.strip_prefix(&pool.prefix).filter(|name| !name.is_empty())
        else {
            return Err(format!(
                "the number lies in pool {:?}, whose accounts start with {:?}",
                pool.name, pool.prefix
            ));
        };
        if account.gid != account.uid {
            return Err(format!("its gid is {}, and an identity's is its uid", account.gid));
        }
        let request = EnsureIdentityRequest {
            name: name.into(),
            pool: pool.name.clone(),
            uid: Some(account.uid),
            force,
        };
        match self.get(name) {
            // A retired identity stays retired: its account merely outlived it.
            Some(identity) => super::check_agrees(identity, &request).map(|()| report.known += 1),
            None => {
                self.draft(request).map(|identity| report.adopted.push(self.issue(identity, step)))
            }
        }
        .map_err(|error| error.message().to_owned())
    }

    /// Every number that a host uses counts, whether or not its account can be adopted.
    fn safe_next(&self, pool: &Pool, accounts: &[Account]) -> u32 {
        let on_hosts =
            accounts.iter().flat_map(|a| [a.uid, a.gid]).filter(|&n| pool::holds(pool, n));
        let issued = pool.ranges.iter().filter_map(|range| {
            self.by_uid
                .get_prev(&range.high)
                .map(|(&uid, _)| uid)
                .filter(|&uid| range.contains(uid))
        });
        let first = pool.ranges.first().map_or(0, |range| range.low);
        on_hosts
            .chain(issued)
            .max()
            .map_or(first, |highest| highest.saturating_add(1))
            .max(pool.floor)
    }
}

fn describe(Account { name, uid, origin, .. }: &Account) -> String {
    format!("{origin}: {} with uid {uid}", Quoted(name))
}
