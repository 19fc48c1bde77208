//! One pass over the host, in the order in which its parts depend on one another.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use muster_client::{Identity, Pool};
use muster_proto::Quoted;
use muster_proto::limits::HOST_ACCOUNTS;
use muster_proto::module::Declaration;

use super::accounts::{self, Account};
use super::compose::Projects;
use super::folders::Folders;
use super::outcome::Outcome;
use super::plan::Scope;
use super::{HostFacts, bounds, directories, people};
use crate::Options;
use crate::config::HostConfig;

pub(super) struct Orders {
    /// The declaration's.
    pub(super) index: u64,
    pub(super) declaration: muster_client::Declaration,
    pub(super) config: Arc<HostConfig>,
    pub(super) identities: Vec<Identity>,
    /// Empty while they are not known.
    pub(super) pools: Vec<Pool>,
}

pub(super) struct Steward {
    data_dir: PathBuf,
    folders: Folders,
    last: Outcome,
    /// As the host last told them.
    tool_accounts: BTreeMap<String, u32>,
}

impl Steward {
    pub(super) fn new(options: &Options) -> Self {
        let data_dir = options.data_dir.clone();
        Self {
            folders: Folders::new(data_dir.clone()),
            data_dir,
            last: Outcome::new(options.apply),
            tool_accounts: BTreeMap::new(),
        }
    }

    /// Has the next pass look at every file.
    pub(super) fn doubt_everything(&mut self) {
        self.folders = Folders::new(self.data_dir.clone());
    }

    pub(super) fn pass(&mut self, orders: &Orders) -> HostFacts {
        let (config, mut outcome) = (&orders.config, Outcome::new(self.last.applies));
        let parsed =
            serde_json::from_str::<Declaration>(&orders.declaration.document).map_err(Into::into);
        let declaration = outcome.check("read the declaration", parsed);
        let admitted =
            declaration.as_ref().filter(|found| bounds::admit(found, &config.roots, &mut outcome));
        let is_asked =
            !config.pools.is_empty() || admitted.is_some_and(|found| !found.resources.is_empty());
        let lacking =
            accounts::keep(&wanted_accounts(orders, admitted, &mut outcome), &mut outcome);
        if outcome.applies || !config.pools.is_empty() {
            people::warn_of_overlap(&orders.pools, &mut outcome);
        }
        match (admitted.zip(lacking), &declaration) {
            (Some((admitted, lacking)), _) => {
                self.keep_modules(admitted.clone(), &lacking, orders, &mut outcome)
            }
            // A right that has ended must not outlast a failure.
            (None, Some(found)) => {
                self.folders.keep(found, orders, Scope::KnownUsers, &mut outcome)
            }
            (None, None) => {}
        }
        let runner = Some(&config.tool_runner).filter(|name| !name.is_empty());
        let runners: BTreeSet<_> =
            orders.declaration.tool_accounts.iter().take(HOST_ACCOUNTS - 1).chain(runner).collect();
        if let Some(accounts) = accounts::of_tools(&runners, &mut outcome) {
            self.tool_accounts = accounts;
        }
        outcome.log_news(&self.last);
        let report = (is_asked || !outcome.is_empty()).then(|| outcome.report(orders.index));
        self.last = outcome;
        HostFacts {
            tool_runner: config.tool_runner.clone(),
            accounts: self.tool_accounts.clone(),
            report,
        }
    }

    /// A module whose account is `lacking` gets no file, right or container, since its number may
    /// be someone else's here.
    fn keep_modules(
        &mut self,
        mut declaration: Declaration,
        lacking: &BTreeSet<u32>,
        orders: &Orders,
        outcome: &mut Outcome,
    ) {
        let projects = Projects::new(&self.data_dir, &orders.config);
        projects.remove_all_but(&declaration, outcome);
        let without_account = declaration
            .identities
            .iter()
            .flatten()
            .filter(|account| lacking.contains(&account.uid));
        let held_up: BTreeSet<String> =
            without_account.map(|account| account.module.clone()).collect();
        declaration.resources.retain(|resource| !held_up.contains(&resource.module));
        let modules = || declaration.resources.chunk_by(|a, b| a.module == b.module);
        let ready: Vec<_> =
            modules().filter(|module| directories::keep(module, &declaration, outcome)).collect();
        self.folders.keep(&declaration, orders, Scope::AllUsers, outcome);
        ready.into_iter().for_each(|module| _ = projects.keep(module, outcome));
    }
}

fn wanted_accounts(
    orders: &Orders,
    declaration: Option<&Declaration>,
    outcome: &mut Outcome,
) -> BTreeSet<Account> {
    let Orders { config, identities, pools, .. } = orders;
    for name in config
        .pools
        .iter()
        .filter(|name| !pools.is_empty() && pools.iter().all(|pool| pool.name != **name))
    {
        outcome.problem(format_args!(
            "accounts: there is no pool {}; see `muster pool list`",
            Quoted(name)
        ));
    }
    let of_pools = identities
        .iter()
        .filter(|identity| !identity.retired && config.pools.contains(&identity.pool));
    let of_modules =
        declaration.iter().flat_map(|declaration| declaration.identities.iter().flatten());
    let all = of_pools
        .map(|identity| (&identity.account, identity.uid))
        .chain(of_modules.map(|own| (&own.name, own.uid)));
    all.map(|(name, number)| Account { number, name: name.clone() }).collect()
}
