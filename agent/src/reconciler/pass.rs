//! One pass over the host, in the order in which its parts depend on one another.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use muster_proto::Quoted;
use muster_proto::limits::HOST_ACCOUNTS;
use muster_proto::module::Declaration;

use super::accounts::{self, Account};
use super::compose::Projects;
use super::findings::Findings;
use super::folders::Folders;
use super::inputs::Inputs;
use super::plan::Scope;
use super::{bounds, directories, people};
use crate::options::Options;
use crate::wanted::HostFacts;

pub(super) struct Reconciler {
    data_dir: PathBuf,
    folders: Folders,
    last: Findings,
    /// The uids of the accounts that run tools, as the host last told them.
    tool_accounts: BTreeMap<String, u32>,
}

impl Reconciler {
    pub(super) fn new(options: &Options) -> Self {
        let data_dir = options.data_dir.clone();
        Self {
            folders: Folders::new(data_dir.clone()),
            data_dir,
            last: Findings::new(options.apply),
            tool_accounts: BTreeMap::new(),
        }
    }

    /// Has the next pass look at every file.
    pub(super) fn forget_walks(&mut self) {
        self.folders = Folders::new(self.data_dir.clone());
    }

    pub(super) fn pass(&mut self, inputs: &Inputs) -> HostFacts {
        let config = &inputs.config;
        let mut findings = Findings::new(self.last.applies);
        let parsed =
            serde_json::from_str::<Declaration>(&inputs.declaration.document).map_err(Into::into);
        let declaration = findings.check("read the declaration", parsed);
        let admitted =
            declaration.as_ref().filter(|found| bounds::admit(found, &config.roots, &mut findings));
        let is_asked =
            !config.pools.is_empty() || admitted.is_some_and(|found| !found.resources.is_empty());
        let lacking =
            accounts::keep(&wanted_accounts(inputs, admitted, &mut findings), &mut findings);
        if findings.applies || !config.pools.is_empty() {
            people::warn_of_overlap(&inputs.pools, &mut findings);
        }
        match (admitted.zip(lacking), &declaration) {
            (Some((admitted, lacking)), _) => {
                self.keep_modules(admitted.clone(), &lacking, inputs, &mut findings)
            }
            // A right that has ended must not outlast a failure.
            (None, Some(found)) => {
                self.folders.keep(found, inputs, Scope::KnownUsers, &mut findings)
            }
            (None, None) => {}
        }
        let runner = Some(&config.tool_runner).filter(|name| !name.is_empty());
        let runners: BTreeSet<_> =
            inputs.declaration.tool_accounts.iter().take(HOST_ACCOUNTS - 1).chain(runner).collect();
        if let Some(accounts) = accounts::of_tools(&runners, &mut findings) {
            self.tool_accounts = accounts;
        }
        findings.log_news(&self.last);
        let report = (is_asked || !findings.is_empty()).then(|| findings.report(inputs.index));
        self.last = findings;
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
        inputs: &Inputs,
        findings: &mut Findings,
    ) {
        let projects = Projects::new(&self.data_dir, &inputs.config);
        projects.remove_all_but(&declaration, findings);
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
            modules().filter(|module| directories::keep(module, &declaration, findings)).collect();
        self.folders.keep(&declaration, inputs, Scope::AllUsers, findings);
        for module in ready {
            projects.keep(module, findings);
        }
    }
}

fn wanted_accounts(
    inputs: &Inputs,
    declaration: Option<&Declaration>,
    findings: &mut Findings,
) -> BTreeSet<Account> {
    let Inputs { config, identities, pools, .. } = inputs;
    for name in config
        .pools
        .iter()
        .filter(|name| !pools.is_empty() && pools.iter().all(|pool| pool.name != **name))
    {
        findings.problem(format_args!(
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
