//! One pass over the host, in the order in which its parts depend on one another.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use muster_proto::Quoted;
use muster_proto::limits::HOST_ACCOUNTS;
use muster_proto::module::{Declaration, is_module_name};
use tokio::sync::watch;

use super::accounts::{self, Account};
use super::compose_command::DialectProbe;
use super::findings::Findings;
use super::folders::Folders;
use super::inputs::Inputs;
use super::ledger::Ledger;
use super::module::Module;
use super::projects::Projects;
use super::{bounds, directories, people};
use crate::data_dir::NODE_LOST;
use crate::modules::{Kept, Outcome};
use crate::options::Options;
use crate::wanted::HostFacts;

pub(super) struct Reconciler {
    data_dir: PathBuf,
    folders: Folders,
    probe: DialectProbe,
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
            probe: DialectProbe::default(),
            last: Findings::new(options.apply),
            tool_accounts: BTreeMap::new(),
        }
    }

    /// Has the next pass look at every file, and ask Compose for its version.
    pub(super) fn forget_what_was_seen(&mut self) {
        self.probe = DialectProbe::default();
        self.folders = Folders::new(self.data_dir.clone());
    }

    /// There is no outcome if the declaration is unreadable.
    pub(super) fn pass(
        &mut self,
        inputs: &Inputs,
        progress: watch::Sender<Option<Outcome>>,
    ) -> (HostFacts, Option<Outcome>) {
        let config = &inputs.config;
        let mut findings = Findings::new(self.last.applies).with_progress(progress);
        let parsed =
            serde_json::from_str::<Declaration>(&inputs.declaration.document).map_err(Into::into);
        let declaration = findings.check("read the declaration", parsed);
        let refused = declaration.as_ref().map(|all| bounds::refuse(all, config, &mut findings));
        let refused = refused.unwrap_or_default();
        let is_asked = !config.pools.is_empty()
            || declaration.as_ref().is_some_and(|found| !found.resources.is_empty());
        let accounts = wanted_accounts(inputs, declaration.as_ref(), &refused, &mut findings);
        let lacking = accounts::keep(&accounts, &mut findings);
        if findings.applies || !config.pools.is_empty() || !accounts.is_empty() {
            people::check_overlaps(&inputs.pools, &accounts, &config.pools, &mut findings);
        }
        match (&declaration, lacking) {
            (Some(all), _) if !self.keeps_lost_nodes_work(all, inputs, &mut findings) => {
                hold_up_all(all, "this host was another node", &mut findings);
            }
            (Some(all), Some(lacking)) => {
                self.keep_modules(all.clone(), &refused, &lacking, inputs, &mut findings);
            }
            // A right that has ended must not outlast a failure.
            (Some(all), None) => {
                let names = all.resources.iter().map(|own| own.module.clone()).collect();
                self.folders.keep(all, inputs, &names, &mut findings);
                hold_up_all(all, "the host's accounts cannot be read", &mut findings);
            }
            (None, _) => {}
        }
        let outcome = declaration.map(|all| self.outcome(&all, &refused, inputs, &findings));
        let runner = Some(&config.tool_runner).filter(|name| !name.is_empty());
        let runners: BTreeSet<_> =
            inputs.declaration.tool_accounts.iter().take(HOST_ACCOUNTS - 1).chain(runner).collect();
        if let Some(accounts) = accounts::of_tools(&runners, &mut findings) {
            self.tool_accounts = accounts;
        }
        findings.log_news(&self.last);
        let report = (is_asked || !findings.is_empty()).then(|| findings.report(inputs.index));
        self.last = findings;
        let facts = HostFacts {
            tool_runner: config.tool_runner.clone(),
            accounts: self.tool_accounts.clone(),
            report,
        };
        (facts, outcome)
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

    /// A module that is `refused` stays as it is, unless it is to stop. One whose account is `lacking`
    /// gets no file, right or container, since its number may be someone else's here.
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
        let stopped = declaration.modules.iter().flatten().filter(|own| own.stopped);
        for name in stopped.map(|own| &own.module).filter(|name| is_module_name(name)) {
            findings.about(name, |findings| projects.stop(name, findings));
        }
        let accounts = declaration.identities.iter().flatten();
        for account in accounts.filter(|account| lacking.contains(&account.uid)) {
            let cause = findings.problem_with(&format!("account {}", Quoted(&account.name)));
            findings.hold_up(&account.module, cause.unwrap_or("its account is missing".into()));
            declaration.resources.retain(|resource| resource.module != account.module);
        }
        let mut ready = Module::all(&declaration);
        ready.retain(|module| {
            let keep = |findings: &mut _| directories::keep(module, &declaration, inputs, findings);
            !refused.contains(module.name()) && findings.about(module.name(), keep)
        });
        self.folders.keep(&declaration, inputs, refused, findings);
        for module in ready.iter().filter(|module| !module.declared.stopped) {
            findings
                .about(module.name(), |findings| projects.keep(module, &mut self.probe, findings));
        }
    }

    fn outcome(
        &self,
        declaration: &Declaration,
        refused: &BTreeSet<String>,
        inputs: &Inputs,
        findings: &Findings,
    ) -> Outcome {
        let projects = Projects::new(&self.data_dir, inputs);
        let kept = |module: Module| {
            let name = module.name();
            let obstacle = findings.obstacle_of(name);
            let started = match module.containers().next() {
                Some(_) => is_module_name(name).then(|| projects.started(name)).flatten(),
                None => obstacle.is_none().then(|| module.deployment()),
            };
            let unstarted =
                || if refused.contains(name) { Default::default() } else { module.deployment() };
            let is_started = started.is_some();
            let deployment = started.unwrap_or_else(unstarted);
            Kept { declared: module.declared, obstacle, work: None, deployment, is_started }
        };
        let modules = Module::all(declaration).into_iter().map(kept).collect();
        Outcome { index: inputs.index, takes_reports: declaration.modules.is_some(), modules }
    }
}

fn hold_up_all(declaration: &Declaration, cause: &str, findings: &mut Findings) {
    for module in Module::all(declaration) {
        findings.hold_up(module.name(), format_args!("{cause}; see `muster node show`"));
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
