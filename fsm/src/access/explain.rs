//! Why a caller may or may not do a thing.

use muster_proto::v1::{ExplainAccessRequest, Explanation, Reason};
use muster_proto::{Error, Quoted, message, namespace_or_default};

use super::queries::AccessQuery;
use super::rights::disabled;
use super::rights::{Holder, closeness};
use super::{Access, Rights, Subject, Verb, policy_names};
use crate::State;
use crate::log::rule::Kind;
use crate::log::{AuthContext, Rule};

const ACTIONS: [(&str, Kind, Verb); 20] = [
    ("service:read", Kind::Service, Verb::Read),
    ("service:write", Kind::Service, Verb::Write),
    ("service:delete", Kind::Service, Verb::Delete),
    ("service:initialize", Kind::Service, Verb::Initialize),
    ("identity:read", Kind::Identity, Verb::Read),
    ("identity:write", Kind::Identity, Verb::Write),
    ("module:read", Kind::Module, Verb::Read),
    ("module:write", Kind::Module, Verb::Write),
    ("module:initialize", Kind::Module, Verb::Initialize),
    ("key:read", Kind::Key, Verb::Read),
    ("key:write", Kind::Key, Verb::Write),
    ("session:read", Kind::Session, Verb::Read),
    ("session:write", Kind::Session, Verb::Write),
    ("node:read", Kind::Node, Verb::Read),
    ("node:write", Kind::Node, Verb::Write),
    ("node:register", Kind::Node, Verb::Register),
    ("agent:read", Kind::Agent, Verb::Read),
    ("operator:read", Kind::Operator, Verb::Read),
    ("operator:write", Kind::Operator, Verb::Write),
    ("operator:snapshot-save", Kind::Operator, Verb::Save),
];

pub struct ExplainAccess {
    request: ExplainAccessRequest,
    kind: Kind,
    verb: Verb,
    auth_context: AuthContext,
}

impl ExplainAccess {
    pub fn new(
        request: ExplainAccessRequest,
        auth_context: Option<AuthContext>,
    ) -> Result<Self, Error> {
        let auth_context = auth_context.ok_or_else(disabled)?;
        let Some(&(_, kind, verb)) = ACTIONS.iter().find(|(name, ..)| *name == request.action)
        else {
            let known = ACTIONS.map(|(name, ..)| name).join(", ");
            return Err(Reason::Invalid
                .because(format!("action: {} is not one of {known}", Quoted(&request.action))));
        };
        if request.name.is_empty()
            && matches!(kind, Kind::Service | Kind::Identity | Kind::Module | Kind::Key)
        {
            return Err(
                Reason::Invalid.because(format!("name: is required for {}", request.action))
            );
        }
        Ok(Self { request, kind, verb, auth_context })
    }

    fn subject(&self) -> Subject<'_> {
        match self.kind {
            Kind::Service | Kind::Namespace => {
                Subject::Service(namespace_or_default(&self.request.namespace), &self.request.name)
            }
            Kind::Identity => Subject::Identity(&self.request.name),
            Kind::Module => Subject::Module(&self.request.name),
            Kind::Key => Subject::Key(&self.request.name),
            Kind::Session => Subject::Session(&self.request.name),
            Kind::Node => Subject::Nodes,
            Kind::Agent => Subject::Agent,
            Kind::Operator => Subject::Operator,
        }
    }

    fn explain(&self, access: &Access, rights: &Rights) -> Explanation {
        let reasons = match &rights.holder {
            _ if rights.manages() => vec!["a management token may do everything".into()],
            Holder::Expired(_) => vec!["the token has expired".into()],
            Holder::Suspended(_) => vec![rights.denial().to_string()],
            Holder::Node(_) => vec![
                "a node's secret reads services, identities and its declaration, \
                 and writes only that node and its instances"
                    .into(),
            ],
            _ => self
                .matching_rules(rights)
                .into_iter()
                .chain(self.idle_sources(access, rights))
                .collect(),
        };
        message!(Explanation { allowed: rights.may(self.verb, self.subject()), reasons })
    }

    /// The closest first.
    fn matching_rules(&self, rights: &Rights) -> Vec<String> {
        let rules = rights
            .sources
            .iter()
            .flat_map(|source| source.rules.iter().map(move |rule| (source, rule)));
        let mut matches: Vec<_> = rules
            .filter_map(|(source, rule)| Some((closeness(rule, self.subject())?, source, rule)))
            .collect();
        matches.sort_by_key(|(closeness, ..)| std::cmp::Reverse(*closeness));
        if matches.is_empty() {
            return vec!["no rule matches".into()];
        }
        let closest =
            matches.iter().find(|(.., rule)| !rule.only_adds).map(|&(closeness, ..)| closeness);
        let lines = matches.into_iter().map(|(closeness, source, rule)| {
            let effect = match (rule.denies, rule.grants & self.verb as u32 != 0) {
                (_, true) if rule.only_adds => "grants it, unless the closest other rules deny",
                _ if Some(closeness) < closest => "matches less closely, and does not count",
                (true, _) => "denies it, which wins a tie",
                (_, true) => "grants it",
                (_, false) => "does not grant it",
            };
            let line = if rule.line > 0 { format!(", line {}", rule.line) } else { String::new() };
            format!("{}{line}: {} {effect}", source.origin, heading(rule))
        });
        lines.collect()
    }

    /// What the token names, but gets nothing from.
    fn idle_sources(&self, access: &Access, rights: &Rights) -> Vec<String> {
        let Some(stored) = rights.token().and_then(|token| access.tokens.get(&token.accessor_id))
        else {
            return Vec::new();
        };
        let names = policy_names(&stored.token, &access.roles_of(&stored.token));
        let missing = names.into_iter().filter(|name| !access.policies.contains_key(*name));
        let elsewhere = access
            .sources(stored)
            .into_iter()
            .filter(|source| !source.counts_in(&self.auth_context.region));
        let elsewhere = elsewhere.map(|source| {
            format!("{} counts only in {}", source.origin, source.regions.join(", "))
        });
        missing.map(|name| format!("policy {name:?} does not exist")).chain(elsewhere).collect()
    }
}

fn heading(rule: &Rule) -> String {
    let prefix = if rule.is_prefix { "_prefix" } else { "" };
    let Rule { namespace, name, .. } = rule;
    match rule.kind() {
        Kind::Namespace => format!("namespace {namespace:?}"),
        Kind::Service => format!("service{prefix} {name:?} in {namespace:?}"),
        Kind::Identity => format!("identity{prefix} {name:?}"),
        Kind::Module => format!("module{prefix} {name:?}"),
        Kind::Key => format!("key{prefix} {name:?}"),
        Kind::Session => format!("session{prefix} {name:?}"),
        Kind::Node => "node".into(),
        Kind::Agent => "agent".into(),
        Kind::Operator => "operator".into(),
    }
}

impl AccessQuery for ExplainAccess {
    type Answer = Option<Explanation>;

    fn is_allowed(&self, _: &State, rights: &Rights) -> bool {
        let accessor = &self.request.accessor_id;
        accessor.is_empty() || rights.token().is_some_and(|own| own.accessor_id == *accessor)
    }

    fn build_answer(&self, state: &State, rights: &Rights) -> Self::Answer {
        let access = &state.access;
        if self.request.accessor_id.is_empty() {
            return Some(self.explain(access, rights));
        }
        let stored = access.tokens.get(&self.request.accessor_id)?;
        Some(self.explain(access, &access.rights_of(Some(stored), &self.auth_context)))
    }
}
