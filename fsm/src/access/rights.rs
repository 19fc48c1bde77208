//! What one caller may do.

use std::fmt;
use std::sync::Arc;

use muster_proto::v1::{Reason, Token};
use muster_proto::{Error, namespace_or_default};

use crate::Topic;
use crate::glob::by_glob;
use crate::log::Rule;
use crate::log::rule::Kind;

/// The numbers are in the log and in snapshots.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verb {
    Read = 1,
    Write = 2,
    Delete = 4,
    /// A node.
    Register = 8,
    /// A backup.
    Save = 16,
    /// That a namespace exists. Any right in it implies this.
    See = 32,
    /// Act for initializers on what they hold.
    Initialize = 64,
}

impl Verb {
    pub(super) fn bits(verbs: &[Self]) -> u32 {
        verbs.iter().fold(0, |bits, &verb| bits | verb as u32)
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Subject<'a> {
    /// By namespace and name.
    Service(&'a str, &'a str),
    Identity(&'a str),
    Module(&'a str),
    Key(&'a str),
    /// By the name of its node, which may be empty.
    Session(&'a str),
    Nodes,
    Agent,
    Operator,
}

/// The rules of one policy or service identity, shared by all who hold it.
pub(crate) struct Compiled {
    /// Such as `policy "web"`.
    pub(super) origin: String,
    pub(super) regions: Vec<String>,
    pub(super) rules: Vec<Rule>,
}

#[derive(Clone)]
pub(super) enum Holder {
    /// Access control is off.
    Anyone,
    Anonymous,
    Node(Arc<str>),
    Token(Arc<Token>),
    Expired(Arc<Token>),
    /// A global token in a secondary that is cut off.
    Suspended(Arc<Token>),
    /// The secret is nobody's.
    Unknown,
}

#[derive(Clone)]
pub struct Rights {
    pub(super) holder: Holder,
    /// Those that count in this region.
    pub(super) sources: Vec<Arc<Compiled>>,
    /// The primary's index, if the token was resolved at the primary.
    pub(super) primary_index: Option<u64>,
    /// The index in the leader's reset file. It lets anyone repeat the bootstrap that had this index.
    pub(super) bootstrap_reset_index: u64,
}

/// Stands for every name that no rule spells out.
const ANY_OTHER: &str = "\0";

impl Rights {
    /// For when access control is off.
    pub const UNCHECKED: Self = Self::bare(Holder::Anyone);

    pub(super) const fn bare(holder: Holder) -> Self {
        Self { holder, sources: Vec::new(), primary_index: None, bootstrap_reset_index: 0 }
    }

    /// Two callers that have the same one have the same rights at the same index.
    pub fn audience(&self) -> String {
        self.primary_index.map_or_else(|| self.to_string(), |index| format!("{self}@{index}"))
    }

    /// Whether the primary must be asked about them again from time to time.
    pub fn is_from_primary(&self) -> bool {
        self.primary_index.is_some()
    }

    pub fn is_checked(&self) -> bool {
        !matches!(self.holder, Holder::Anyone)
    }

    /// False for a secret that is wrong or has expired, which gets less than no secret does.
    pub fn is_valid(&self) -> bool {
        !matches!(self.holder, Holder::Expired(_) | Holder::Suspended(_) | Holder::Unknown)
    }

    pub fn manages(&self) -> bool {
        !self.is_checked() || self.token().is_some_and(|token| token.management)
    }

    pub(crate) fn token(&self) -> Option<&Token> {
        if let Holder::Token(token) = &self.holder { Some(token) } else { None }
    }

    pub(crate) fn node(&self) -> Option<&str> {
        if let Holder::Node(id) = &self.holder { Some(id) } else { None }
    }

    pub(crate) fn is_node(&self, id: &str) -> bool {
        self.node() == Some(id)
    }

    /// When these rights end by themselves, in Unix milliseconds.
    pub fn expiry_ms(&self) -> Option<u64> {
        self.token().map(|token| token.expiration_time_ms).filter(|&ms| ms > 0)
    }

    /// What is woken when they may have changed.
    pub fn topic(&self) -> Option<Topic> {
        match &self.holder {
            Holder::Anyone => None,
            Holder::Node(id) => Some(Topic::Node(id.clone())),
            _ => Some(Topic::Rights),
        }
    }

    /// Says nothing of what was asked for, so it is the same whether or not that exists.
    pub fn denial(&self) -> Error {
        Reason::Denied.because(match self.holder {
            Holder::Expired(_) => "Permission denied: the token has expired",
            Holder::Suspended(_) => {
                "Permission denied: this region is cut off from the primary, \
                 and takes only local tokens; its log says why"
            }
            _ => "Permission denied",
        })
    }

    pub fn require(&self, is_allowed: bool) -> Result<(), Error> {
        if is_allowed && self.is_valid() { Ok(()) } else { Err(self.denial()) }
    }

    pub fn may(&self, verb: Verb, subject: Subject) -> bool {
        match (&self.holder, subject) {
            (Holder::Node(_), Subject::Service(..) | Subject::Identity(_)) => verb == Verb::Read,
            _ => self.manages() || self.granted(subject) & verb as u32 != 0,
        }
    }

    pub(crate) fn may_read_service(&self, namespace: &str, name: &str) -> bool {
        self.may(Verb::Read, Subject::Service(namespace_or_default(namespace), name))
    }

    pub(crate) fn may_read_node(&self, id: &str) -> bool {
        self.node() == Some(id) || self.may(Verb::Read, Subject::Nodes)
    }

    /// Whether it may list the services of a namespace. Anyone may list `*`, and is shown its part.
    pub(crate) fn may_list(&self, namespace: &str) -> bool {
        namespace == "*" || self.may_some_service(Verb::Read, namespace_or_default(namespace))
    }

    /// The closest rules decide. They add up, unless one of them denies.
    fn granted(&self, subject: Subject) -> u32 {
        let mut closest = None;
        let mut grants = 0;
        let mut denies = false;
        let mut added = 0;
        for rule in self.rules() {
            let closeness = closeness(rule, subject);
            if rule.only_adds {
                added |= closeness.map_or(0, |_| rule.grants);
                continue;
            }
            if closeness > closest {
                closest = closeness;
                grants = 0;
                denies = false;
            }
            if closeness.is_some() && closeness == closest {
                grants |= rule.grants;
                denies = denies || rule.denies;
            }
        }
        if denies { 0 } else { grants | added }
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.sources.iter().flat_map(|source| &source.rules)
    }

    /// About how many rows' work one decision is.
    pub fn cost(&self) -> usize {
        1 + self.sources.iter().map(|source| source.rules.len()).sum::<usize>() / 64
    }

    /// One name of each group that the rules of `kind` tell apart.
    fn samples(&self, kind: Kind) -> impl Iterator<Item = String> {
        let named = self.rules().filter(move |rule| rule.kind() == kind);
        let named = named
            .map(|rule| format!("{}{}", rule.name, if rule.is_prefix { ANY_OTHER } else { "" }));
        [ANY_OTHER.to_owned()].into_iter().chain(named)
    }

    /// Whether there could be a service of the namespace that allows it.
    pub(crate) fn may_some_service(&self, verb: Verb, namespace: &str) -> bool {
        self.samples(Kind::Service).any(|name| self.may(verb, Subject::Service(namespace, &name)))
    }

    pub(crate) fn may_every_service(&self, verb: Verb, namespace: &str) -> bool {
        self.samples(Kind::Service).all(|name| self.may(verb, Subject::Service(namespace, &name)))
    }

    pub fn may_read_in_some_namespace(&self) -> bool {
        let is_reading = |rule: &Rule| {
            matches!(rule.kind(), Kind::Namespace | Kind::Service)
                && rule.grants & Verb::Read as u32 != 0
        };
        self.may_read_service(ANY_OTHER, ANY_OTHER) || self.rules().any(is_reading)
    }

    pub(crate) fn may_read_some_identity(&self) -> bool {
        self.samples(Kind::Identity).any(|name| self.may(Verb::Read, Subject::Identity(&name)))
    }

    pub fn may_read_some_module(&self) -> bool {
        self.samples(Kind::Module).any(|name| self.may(Verb::Read, Subject::Module(&name)))
    }

    /// Whether the caller may `verb` each group of keys under `prefix` that the rules tell apart.
    fn over_keys<'a>(&'a self, verb: Verb, prefix: &'a str) -> impl Iterator<Item = bool> {
        let named = self.samples(Kind::Key).filter(move |key| key.starts_with(prefix));
        let keys = [format!("{prefix}{ANY_OTHER}")].into_iter().chain(named);
        keys.map(move |key| self.may(verb, Subject::Key(&key)))
    }

    pub(crate) fn may_some_key(&self, verb: Verb, prefix: &str) -> bool {
        self.over_keys(verb, prefix).any(|is_allowed| is_allowed)
    }

    pub(crate) fn may_every_key(&self, verb: Verb, prefix: &str) -> bool {
        self.over_keys(verb, prefix).all(|is_allowed| is_allowed)
    }

    pub(crate) fn may_some_session(&self, verb: Verb) -> bool {
        self.samples(Kind::Session).any(|node| self.may(verb, Subject::Session(&node)))
    }

    /// A node reads its modules only as they are assigned to it.
    pub(crate) fn may_read_module_of(&self, module: &str, node_id: &str) -> bool {
        self.node() == Some(node_id) || self.may(Verb::Read, Subject::Module(module))
    }

    pub(crate) fn may_see_namespace(&self, namespace: &str) -> bool {
        self.manages()
            || self
                .samples(Kind::Service)
                .any(|name| self.granted(Subject::Service(namespace, &name)) != 0)
    }
}

impl Rights {
    /// Names the caller without its secret. The state stores and compares these names, so they
    /// never change.
    pub(crate) fn caller_id(&self) -> String {
        match &self.holder {
            Holder::Anyone => "unchecked".into(),
            Holder::Anonymous => "anonymous".into(),
            Holder::Node(id) => format!("node:{id}"),
            Holder::Token(token) | Holder::Expired(token) | Holder::Suspended(token) => {
                token.accessor_id.clone()
            }
            Holder::Unknown => "unknown".into(),
        }
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.caller_id())
    }
}

/// `None` if the rule does not match. The namespace counts first, as in Nomad, and then the name.
pub(super) fn closeness(rule: &Rule, subject: Subject) -> Option<(usize, usize)> {
    let by_name = |name: &str| {
        if rule.is_prefix {
            name.starts_with(&rule.name).then_some(1 + rule.name.len())
        } else {
            (name == rule.name).then_some(usize::MAX)
        }
    };
    // DNS takes names that differ in case for one, so `Vault` must not get past a rule for `vault`.
    let in_any_case = |name: &str| {
        let compared = if rule.is_prefix { name.get(..rule.name.len())? } else { name };
        by_name(&rule.name).filter(|_| compared.eq_ignore_ascii_case(&rule.name))
    };
    match (rule.kind(), subject) {
        (Kind::Namespace, Subject::Service(namespace, _)) => {
            Some((by_glob(&rule.namespace, namespace)?, 0))
        }
        (Kind::Service, Subject::Service(namespace, name)) => in_any_case(name)
            .and_then(|closeness| Some((by_glob(&rule.namespace, namespace)?, closeness))),
        (Kind::Identity, Subject::Identity(name))
        | (Kind::Module, Subject::Module(name))
        | (Kind::Key, Subject::Key(name))
        | (Kind::Session, Subject::Session(name)) => Some((0, by_name(name)?)),
        (Kind::Node, Subject::Nodes)
        | (Kind::Agent, Subject::Agent)
        | (Kind::Operator, Subject::Operator) => Some((0, 0)),
        _ => None,
    }
}

pub(super) fn disabled() -> Error {
    Reason::Invalid.because("ACL support disabled")
}
