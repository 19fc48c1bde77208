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
use super::ledger::Ledger;
use super::{bounds, directories, people};
use crate::data_dir::NODE_LOST;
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
        let refused = declaration.as_ref().map(|all| bounds::refuse(all, config, &mut findings));
        let refused = refused.unwrap_or_default();
        let is_asked = !config.pools.is_empty()
            || declaration.as_ref().is_some_and(|found| !found.resources.is_empty());
        let accounts = wanted_accounts(inputs, declaration.as_ref(), &refused, &mut findings);
        let lacking = accounts::keep(&accounts, &mut findings);
        if findings.applies || !config.pools.is_empty() {
            people::warn_of_overlap(&inputs.pools, &mut findings);
        }
        let declaration =
            declaration.filter(|found| self.keeps_lost_nodes_work(found, inputs, &mut findings));
        match (declaration, lacking) {
            (Some(declaration), Some(lacking)) => {
                self.keep_modules(declaration, &refused, &lacking, inputs, &mut findings);
            }
            // A right that has ended must not outlast a failure.
            (Some(declaration), None) => {
                let all = declaration.resources.iter().map(|own| own.module.clone()).collect();
                self.folders.keep(&declaration, inputs, &all, &mut findings);
            }
            (None, _) => {}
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

    /// False while the agent has lost its node, and the new one lacks a module or a folder of it.
    fn keeps_lost_nodes_work(
        &self,
        declaration: &Declaration,
        inputs: &Inputs,
        findings: &mut Findings,
    ) -> bool {
        let marker = self.data_dir.join(NODE_LOST);
        if !marker.exists() {
            return true;
        }
        let modules = Projects::new(&self.data_dir, inputs).all_but(declaration);
        let folders = Ledger::read(&self.data_dir).unwrap_or_default().folders.into_keys();
        let folders: Vec<String> = folders.filter(|path| !inputs.answers.has(path)).collect();
        if modules.is_empty() && folders.is_empty() {
            if findings.applies {
                findings.check(format_args!("remove {marker:?}"), std::fs::remove_file(&marker));
            }
            return true;
        }
        findings.problem(format_args!(
            "this host was another node, and stays as it is until this node has the same modules \
             and folders; to give those up instead, delete {marker:?}"
        ));
        for module in modules {
            findings.problem(format_args!("module {} is to be assigned again", Quoted(&module)));
        }
        for path in folders {
            findings.problem(format_args!("folder {} is to be taken again", Quoted(&path)));
        }
        false
    }

    /// A module that is `refused` stays as it is. One whose account is `lacking` gets no file, right or
    /// container, since its number may be someone else's here.
    fn keep_modules(
        &mut self,
        mut declaration: Declaration,
        refused: &BTreeSet<String>,
        lacking: &BTreeSet<u32>,
        inputs: &Inputs,
        findings: &mut Findings,
    ) {
        let projects = Projects::new(&self.data_dir, inputs);
        projects.remove_all_but(&declaration, findings);
        let without_account = declaration
            .identities
            .iter()
            .flatten()
            .filter(|account| lacking.contains(&account.uid));
        let held_up: BTreeSet<String> =
            without_account.map(|account| account.module.clone()).collect();
        declaration.resources.retain(|resource| !held_up.contains(&resource.module));
        let modules = declaration.resources.chunk_by(|a, b| a.module == b.module);
        let ready: Vec<_> = modules
            .filter(|module| !refused.contains(&module[0].module))
            .filter(|module| directories::keep(module, &declaration, inputs, findings))
            .collect();
        self.folders.keep(&declaration, inputs, refused, findings);
        for module in ready {
            projects.keep(module, findings);
        }
    }
}

fn wanted_accounts(
    inputs: &Inputs,
    declaration: Option<&Declaration>,
    refused: &BTreeSet<String>,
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
    let of_modules = of_modules.filter(|account| !refused.contains(&account.module));
    let all = of_pools
        .map(|identity| (&identity.account, identity.uid))
        .chain(of_modules.map(|own| (&own.name, own.uid)));
    all.map(|(name, number)| Account { number, name: name.clone() }).collect()
}
